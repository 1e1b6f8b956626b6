"""python -m benchmarks.robots ROBOTS [--robot h1] [--fault single] [--seed 0] [--mode log]

Each finished run is kept, so a command that was stopped goes on where it was. Delete the runs'
JSON files after changing a method. The tables come last.
"""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.robots import report
from benchmarks.robots.cases import Case, save
from benchmarks.robots.faults import GROUP_OF, GROUPS
from benchmarks.robots.robots import ROBOTS, Zoo

RESULTS = Path(__file__).parents[1] / "results"
MODES = {"single": ["log"], "healthy": ["log", "live"]}
"""The other groups are live."""
SEEDS, HEALTHY_SEEDS = 5, 17
"""With three robots and two modes, there are 102 healthy runs."""


def cases(options: argparse.Namespace) -> Iterator[Case]:
    """Seed by seed, so that a run that is cut short has something of everything."""
    robots = options.robot or [name for name in ROBOTS if name != "pup"]
    robots = [name for name in robots if options.policies or not isinstance(ROBOTS[name], Zoo)]
    for seed, (fault, group), robot in product(
        options.seed or range(HEALTHY_SEEDS), GROUP_OF.items(), robots
    ):
        is_chosen = not options.fault or {fault, group} & set(options.fault)
        if is_chosen and (options.seed or seed < SEEDS or group == "healthy"):
            for mode in options.mode or MODES.get(group, ["live"]):
                if (case := Case(robot, fault, mode, seed)).applies:
                    yield case


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.robots", description=__doc__)
    parser.add_argument("robots", type=Path, help="the folder of the robots' scenes and policies")
    parser.add_argument("--policies", type=Path, help="the Zoo's, for Hopper and HalfCheetah")
    parser.add_argument("--robot", nargs="+", choices=ROBOTS, help="by default, all but pup")
    parser.add_argument("--fault", nargs="+", choices=[*GROUPS, *GROUP_OF], help="or a group")
    parser.add_argument("--seed", nargs="+", type=int)
    parser.add_argument("--mode", nargs="+", choices=("log", "live"))
    parser.add_argument("--episodes", type=int, default=20, help="behind each return")
    parser.add_argument("--results", type=Path, default=RESULTS / "robots")
    parser.add_argument("--cache", type=Path, help="without one, times include studying the source")
    parser.add_argument("--report", action="store_true", help="run nothing, and print the tables")
    options = parser.parse_args(argv)
    if not options.policies and any(isinstance(ROBOTS[name], Zoo) for name in options.robot or ()):
        parser.error("Hopper and HalfCheetah need --policies")

    multiprocessing.set_forkserver_preload(["benchmarks.robots.cases", "torch"])
    for case in () if options.report else cases(options):
        if (path := options.results / f"{case.name}.json").exists():
            continue
        folder = options.policies if isinstance(ROBOTS[case.robot], Zoo) else options.robots
        arguments = folder, options.results, options.episodes, options.cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            row = fresh.submit(case.run, *arguments).result()
        save(path, row)
        print(report.line(row), flush=True)
    report.write(options.results)


if __name__ == "__main__":
    main()
