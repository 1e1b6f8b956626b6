"""How time and memory grow from a log of 100,000 steps to one of a million.

    python -m benchmarks.recordings [csv parquet npz minari adapt]

Each measurement runs in a fresh process. Time is CPU time, and memory is the growth of the peak
resident set, both counted from after the imports, so that no fixed cost flatters the ratio.
"""

import argparse
import importlib
import multiprocessing
import re
import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import tail_dist
from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.episodes.recordings import Recording, read_recording, write_recording

SUFFIXES = {"csv": ".csv", "parquet": ".parquet", "npz": ".npz", "minari": ""}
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


def reading_costs(folder: Path, suffix: str, repeats: int) -> np.ndarray:
    """(sizes, 3), as from `usage`."""
    small, *paths = (folder / f"log-{at}{suffix}" for at in range(3))
    for path, steps in zip([small, *paths], (EPISODE_STEPS, *SIZES), strict=True):
        write_recording(path, simulate(steps, seed=0))
    costs = [[in_fresh_process(measure_reading, p, small) for p in paths] for _ in range(repeats)]
    return np.median(costs, axis=0)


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
    cases = [*SUFFIXES, "adapt"]
    parser.add_argument("cases", nargs="*", default=cases, help=f"any of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=3, help="of each reading, for a median")
    options = parser.parse_args()
    if not set(options.cases) <= set(cases):
        parser.error(f"the cases are {', '.join(cases)}")

    print("| | 100,000 steps | a million | time | user time | 100,000 steps | a million | memory |")
    print("| --- " * 8 + "|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case == "adapt":
                print_row("adapting from two Parquet logs", *adapting_costs(Path(folder)))
            else:
                costs = reading_costs(Path(folder), SUFFIXES[case], options.repeats)
                print_row(f"reading {case}", *costs)


if __name__ == "__main__":
    main()
