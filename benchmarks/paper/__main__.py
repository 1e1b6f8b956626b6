"""Reproduce the paper: python -m benchmarks.paper [EXPERIMENT ...]

Each finished run is kept, so a command that was stopped goes on where it was. Delete the results
folder after changing a method. Ray starts only to train a source policy that is not yet cached.
"""

import argparse
import os
import sys
from pathlib import Path

import torch

from benchmarks.paper import ablation, figures, tables
from benchmarks.paper.cases import EXPERIMENTS, PRETRAINED
from benchmarks.paper.running import result_of
from benchmarks.paper.sources import Sources

RESULTS = Path(__file__).parents[1] / "results"
NAMES = ("regimes", *EXPERIMENTS, "figures", "ablation")
NO_POLICIES = "Left out: name the folder that holds the public policies with --policies."


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXPERIMENT", help=", ".join(NAMES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", help="only the rows of this method")
    parser.add_argument("--results", type=Path, default=RESULTS / "paper")
    parser.add_argument("--cache", type=Path, default=RESULTS / "cache", help="trained policies")
    parser.add_argument("--images", type=Path, default=RESULTS / "paper", help="for the figures")
    parser.add_argument(
        "--policies",
        type=Path,
        default=os.environ.get("TAIL_DIST_POLICIES"),
        help="the folder of public policies, for the experiments cartpole, wiring and ablation",
    )
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no experiment {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be 1 or more")
    torch.set_num_threads(1)
    sources = Sources(arguments.cache.resolve(), arguments.policies)
    for name in arguments.names or NAMES:
        print(f"\n## {name}\n\n{_report(name, sources, arguments)}", flush=True)


def _report(name: str, sources: Sources, arguments: argparse.Namespace) -> str:
    if name == "regimes":
        return tables.regimes_table(sources)
    if name == "figures":
        paths = figures.draw(sources, arguments.results, arguments.seeds, arguments.images)
        return "\n".join(map(str, paths))
    if name == "ablation":
        if sources.pretrained is None:
            return NO_POLICIES
        return str(ablation.draw(sources, arguments.results, arguments.seeds, arguments.images))
    rows = {}
    for row, cases in EXPERIMENTS[name].rows.items():
        if cases[0].task in PRETRAINED and sources.pretrained is None:
            return NO_POLICIES
        if arguments.method in (None, cases[0].method):
            print(f"{name}: {row}", file=sys.stderr, flush=True)
            rows[row] = [
                result_of(case, seed, sources, arguments.results)
                for case in cases
                for seed in range(arguments.seeds)
            ]
    return tables.experiment_table(EXPERIMENTS[name], rows)


if __name__ == "__main__":
    main()
