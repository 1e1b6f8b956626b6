"""python -m benchmarks.repair POLICIES [SUITE ...]

Each finished run is kept, so a command that was stopped goes on where it was. Delete the results
folder after changing a method. With no suite, every one runs, and then the report.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path

import torch

from benchmarks.repair import report
from benchmarks.repair.cells import BUDGETS, DISTORTIONS, METHODS, Cell, applies, budget_of
from benchmarks.repair.hopeless import CASES, Hopeless
from benchmarks.repair.logs import LOGGED_TASKS, LOGS, Logged
from benchmarks.repair.memory import LOSSES, Lost
from benchmarks.repair.tasks import TASKS, Bench

RESULTS = Path(__file__).parents[1] / "results"
SUITES = ("main", "hopeless", "memory", "logs", "baselines", "curve")


def cases(suite: str, task: str, seeds: list[int]) -> Iterator[Cell | Hopeless | Lost | Logged]:
    distortions = [name for name in DISTORTIONS if applies(task, name)]
    if suite == "hopeless":
        yield from (case for case in CASES if case.task == task)
    elif suite == "memory":
        for loss, seed in product(LOSSES.get(task, ()), seeds):
            yield Lost(task, loss, seed)
    elif suite == "logs":
        for log, seed in product(LOGS * (task in LOGGED_TASKS), seeds):
            yield Logged(task, log, seed)
    elif suite == "curve":
        for name, steps, seed in product(("wiring", "dense"), BUDGETS, seeds):
            yield Cell(task, name, seed, "auto", steps)
    else:
        methods = METHODS[:1] if suite == "main" else METHODS[1:]
        for method, seed, name in product(methods, seeds, distortions):
            yield Cell(task, name, seed, method, budget_of(name))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.repair", description=__doc__)
    parser.add_argument("policies", type=Path, help="the folder of the Zoo's policies")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join((*SUITES, "report")))
    parser.add_argument("--task", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--distortion", nargs="+", choices=DISTORTIONS)
    parser.add_argument("--method", nargs="+", choices=METHODS)
    parser.add_argument("--steps", nargs="+", type=int, choices=BUDGETS)
    parser.add_argument("--results", type=Path, default=RESULTS / "repair")
    parser.add_argument("--cache", type=Path, default=RESULTS / "cache")
    options = parser.parse_args(argv)
    suites = options.suites or [*SUITES, "report"]
    if unknown := set(suites) - {*SUITES, "report"}:
        parser.error(f"unknown suite: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    options.results.mkdir(parents=True, exist_ok=True)
    filters = {name: getattr(options, name) for name in ("distortion", "method", "steps")}

    for task in options.task:
        bench = None
        for suite in (suite for suite in suites if suite != "report"):
            for case in cases(suite, task, options.seed):
                key = asdict(case)
                path = options.results / ("-".join(map(str, key.values())) + ".json")
                if path.exists() or any(
                    only and key.get(by) not in only for by, only in filters.items()
                ):
                    continue
                bench = bench or Bench.of(TASKS[task], options.policies, options.cache)
                row = key | case.run(bench)
                path.with_suffix(".part").write_text(json.dumps(row))
                path.with_suffix(".part").replace(path)
                print(report.line(row), flush=True)
    if "report" in suites:
        report.write(options.results)


if __name__ == "__main__":
    main()
