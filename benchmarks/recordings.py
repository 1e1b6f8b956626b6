"""How time and memory grow with ten times as long a log.

    python -m benchmarks.recordings [csv parquet …] [--against CHECKOUT]

Each measurement runs in a fresh process. Time is CPU time, and memory is the growth of the peak
resident set, both counted from after the imports, so that no fixed cost flatters the ratio.
"""

import argparse
import importlib
import multiprocessing
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import tail_dist
from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.episodes.recordings import Recording, read_recording, write_recording

SIZES = (100_000, 1_000_000)
CHANNELS, ACTIONS, EPISODE_STEPS = 17, 6, 500
SPEC = ActionSpec(low=(-1.0,) * ACTIONS, high=(1.0,) * ACTIONS)
ORDER = np.random.default_rng(0).permutation(CHANNELS)


def simulate(steps: int, seed: int) -> Recording:
    """Random actions in a damped nonlinear system with HalfCheetah's sizes."""
    system, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    coupling = 0.9 * np.linalg.qr(system.normal(size=(CHANNELS, CHANNELS)))[0]
    gain = 0.2 * system.normal(size=(ACTIONS, CHANNELS))
    count = steps // EPISODE_STEPS
    actions = rng.uniform(-1, 1, (count, EPISODE_STEPS, ACTIONS))
    states = 0.02 * rng.standard_normal((count, EPISODE_STEPS + 1, CHANNELS))
    for step in range(EPISODE_STEPS):
        states[:, step + 1] += np.tanh(states[:, step] @ coupling) + actions[:, step] @ gain
    episodes = [Episode(*arrays, truncated=True) for arrays in zip(states, actions, strict=True)]
    return Recording(episodes, ObservationLayout.vector(CHANNELS), SPEC)


def own(suffix: str, path: Path, log: Recording) -> Path:
    write_recording(path.with_suffix(suffix), log)
    return path.with_suffix(suffix)


def rows_of(log: Recording) -> tuple[np.ndarray, np.ndarray]:
    """The observations and the actions, as one long run."""
    seen = np.concatenate([episode.observations[:-1] for episode in log.episodes])
    return seen, np.concatenate([episode.actions for episode in log.episodes])


def streams(path: Path, log: Recording) -> Path:
    """Two CSV files with a list in each cell, the observations' at twice the rate."""
    path.mkdir()
    seen, sent = rows_of(log)
    for name, values, rate in (("obs", seen.repeat(2, axis=0), 100), ("action", sent, 50)):
        columns = {"time": np.arange(len(values)) / rate, name: values.round(6).tolist()}
        pd.DataFrame(columns).to_csv(path / f"{name}.csv", index=False)
    return path


def d4rl(path: Path, log: Recording) -> Path:
    with h5py.File(path.with_suffix(".hdf5"), "w") as file:
        file["observations"], file["actions"] = rows_of(log)
        file["timeouts"] = np.arange(1, log.steps + 1) % EPISODE_STEPS == 0
    return path.with_suffix(".hdf5")


def robomimic(path: Path, log: Recording) -> Path:
    with h5py.File(path.with_suffix(".hdf5"), "w") as file:
        for number, episode in enumerate(log.episodes):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = episode.actions
            demo["obs/all"], demo["next_obs/all"] = (
                episode.observations[:-1],
                episode.observations[1:],
            )
    return path.with_suffix(".hdf5")


def bag(kind: str, path: Path, log: Recording) -> Path:
    """Two topics, the observations' at twice the rate."""
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("float64[] data", name := "own/msg/Values"))
    if kind == "ros1":
        writer, serialize = rosbag1.Writer(path := path.with_suffix(".bag")), store.serialize_ros1
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        serialize = store.serialize_cdr
    with writer:
        obs, action = (
            writer.add_connection(each, name, typestore=store) for each in ("/obs", "/action")
        )
        for step, (seen, sent) in enumerate(zip(*rows_of(log), strict=True)):
            for topic, delay, values in ((obs, 0, seen), (action, 1, sent), (obs, 10, seen)):
                message = serialize(store.types[name](values), name)
                writer.write(topic, (20 * step + delay) * 10**6, message)
    return path


WRITERS = {
    **{name: partial(own, f".{name}") for name in ("csv", "parquet", "npz")},
    "minari": partial(own, ""),
    "d4rl": d4rl,
    "robomimic": robomimic,
    "streams": streams,
    **{kind: partial(bag, kind) for kind in ("ros1", "sqlite3", "mcap")},
}
SHORTER = ("streams", "ros1", "sqlite3", "mcap")
"""These have three rows or messages a step, and a fifth of the steps."""


def resident_megabytes(key: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{key}:\s*(\d+)", status)[0]) / 1000


def usage(memory_key: str) -> np.ndarray:
    """CPU seconds, those of them outside the kernel, and megabytes."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return np.array([used.ru_utime + used.ru_stime, used.ru_utime, resident_megabytes(memory_key)])


def measure_reading(path: Path, small: Path) -> np.ndarray:
    """Reading `small` first loads the format's library."""
    read_recording(small)
    start = usage("VmRSS")
    read_recording(path)
    return usage("VmHWM") - start


def hold_still(observations: np.ndarray) -> np.ndarray:
    return np.zeros((len(observations), ACTIONS))


def measure_adapting(source: Path, target: Path, small: Path) -> np.ndarray:
    """From two files to a run folder, with nothing cached."""
    read_recording(small)
    importlib.import_module("tail_dist.job.adaptation")
    options = {"workers": 0, "cache": False, "tracking": False, "progress": False}
    start = usage("VmRSS")
    result = tail_dist.adapt(hold_still, source, target, out=target.with_suffix(""), **options)
    cost = usage("VmHWM") - start
    states = simulate(EPISODE_STEPS, seed=2).episodes[0].observations
    error = (result.undo(states[:, ORDER]) - states).std() / states.std()
    if error > 0.1:
        raise RuntimeError(f"The map is wrong, by {error:.2f} deviations.")
    return cost


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def print_row(name: str, short: np.ndarray, long: np.ndarray) -> None:
    seconds, user_seconds, megabytes = long / short
    print(
        f"| {name} | {short[0]:.3f} s | {long[0]:.2f} s | {seconds:.1f}× | {user_seconds:.1f}× "
        f"| {short[2]:.0f} MB | {long[2]:.0f} MB | {megabytes:.1f}× |",
        flush=True,
    )


def reading_costs(folder: Path, case: str, repeats: int) -> np.ndarray:
    """(sizes, 3), as from `usage`."""
    sizes = EPISODE_STEPS, *(steps // 5 if case in SHORTER else steps for steps in SIZES)
    small, *paths = (WRITERS[case](folder / f"log-{n}", simulate(n, seed=0)) for n in sizes)
    costs = [[in_fresh_process(measure_reading, p, small) for p in paths] for _ in range(repeats)]
    return np.median(costs, axis=0)


def csv_speed_up(folder: Path, checkout: Path, repeats: int) -> str:
    """The CPU time of another checkout over this one's, for the long CSV in `folder`."""
    code = (
        "import sys, time; from tail_dist.episodes.recordings import read_recording as read;"
        "read(sys.argv[1]); start = time.process_time(); read(sys.argv[2]);"
        "print(time.process_time() - start)"
    )
    logs = [folder / f"log-{steps}.csv" for steps in (EPISODE_STEPS, SIZES[-1])]
    roots = checkout, Path(__file__).parents[1]
    command = [sys.executable, "-c", code, *logs]
    runs = [
        [float(subprocess.check_output(command, cwd=at)) for at in roots] for _ in range(repeats)
    ]
    theirs, ours = np.median(runs, axis=0)
    return f"A million CSV rows: {theirs:.1f} s there, {ours:.1f} s here, {theirs / ours:.1f}×"


def adapting_costs(folder: Path) -> np.ndarray:
    """(sizes, 3) for a source log and a target log of each size. The target's is permuted."""
    write_recording(small := folder / "small.parquet", simulate(EPISODE_STEPS, seed=0))
    costs = []
    for steps in SIZES:
        source, target = (folder / f"{side}-{steps}.parquet" for side in ("source", "target"))
        write_recording(source, simulate(steps, seed=0))
        log = simulate(steps, seed=1)
        episodes = [
            replace(each, observations=each.observations[:, ORDER]) for each in log.episodes
        ]
        write_recording(target, replace(log, episodes=episodes))
        costs.append(in_fresh_process(measure_adapting, source, target, small))
    return np.array(costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = [*WRITERS, "adapt"]
    parser.add_argument("cases", nargs="*", default=cases, help=f"any of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=3, help="of each reading, for a median")
    parser.add_argument("--against", type=Path, help="a checkout to compare the CSV reader with")
    options = parser.parse_args()
    if not set(options.cases) <= set(cases):
        parser.error(f"the cases are {', '.join(cases)}")

    print("| | short | long | time | user time | short | long | memory |")
    print("| --- " * 8 + "|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case == "adapt":
                print_row("adapting from two Parquet logs", *adapting_costs(Path(folder)))
            else:
                costs = reading_costs(Path(folder), case, options.repeats)
                print_row(f"reading {case}", *costs)
            if case == "csv" and options.against:
                print(csv_speed_up(Path(folder), options.against, options.repeats))


if __name__ == "__main__":
    main()
