"""How time and memory grow from a log of 100,000 steps to one of a million.

    python benchmarks/recordings.py [--formats csv parquet npz minari]

Each measurement runs in a fresh process. Time is CPU time, and memory is the growth of the peak
resident set, both counted from after the imports, so that no fixed cost flatters the ratio.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.episodes.recordings import Recording, read_recording, write_recording

SUFFIXES = {"csv": ".csv", "parquet": ".parquet", "npz": ".npz", "minari": ""}
SIZES = (100_000, 1_000_000)
CHANNELS, ACTIONS, EPISODE_STEPS = 17, 6, 500
SPEC = ActionSpec(low=(-1.0,) * ACTIONS, high=(1.0,) * ACTIONS)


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


def measure_reading(path: Path, small: Path) -> tuple[float, float]:
    """Seconds and megabytes. Reading `small` first loads the format's library."""
    read_recording(small)
    memory, start = resident_megabytes("VmRSS"), time.process_time()
    read_recording(path)
    return time.process_time() - start, resident_megabytes("VmHWM") - memory


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def print_row(name: str, short: np.ndarray, long: np.ndarray) -> None:
    seconds, megabytes = long / short
    print(
        f"| {name} | {short[0]:.3f} s | {long[0]:.2f} s | {seconds:.1f}× "
        f"| {short[1]:.0f} MB | {long[1]:.0f} MB | {megabytes:.1f}× |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="*", choices=SUFFIXES, default=list(SUFFIXES))
    parser.add_argument("--repeats", type=int, default=3, help="their mean is reported")
    options = parser.parse_args()

    print("| | 100,000 steps | a million | time | 100,000 steps | a million | memory |")
    print("| --- " * 7 + "|")
    for name in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"log-{at}{SUFFIXES[name]}") for at in range(3)]
            for path, steps in zip(paths, (EPISODE_STEPS, *SIZES), strict=True):
                write_recording(path, simulate(steps, seed=0))
            costs = [
                [in_fresh_process(measure_reading, path, paths[0]) for path in paths[1:]]
                for _ in range(options.repeats)
            ]
            print_row(f"reading {name}", *np.mean(costs, axis=0))


if __name__ == "__main__":
    main()
