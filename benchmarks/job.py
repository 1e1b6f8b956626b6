"""How long a whole job takes. All but `cold` go by the clock, and need an idle machine.

python -m benchmarks.job cold POLICIES --against CHECKOUT  # CPU time beside another checkout's
python -m benchmarks.job cheetah POLICIES   # examples/halfcheetah.yaml, by the command line
python -m benchmarks.job black-box POLICIES # the same through `tail_dist.adapt`
python -m benchmarks.job grid               # `auto` against `tail`
"""

import argparse
import json
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

import tail_dist
from benchmarks.paper import cases
from benchmarks.paper.running import World
from benchmarks.paper.sources import Sources
from benchmarks.processes import ROOT, cost_of
from benchmarks.repair.tasks import TASKS, Bench
from tail_dist.envs.distortions import distort
from tail_dist.envs.grid import CELLS
from tail_dist.methods.problem import Problem, SilentReporter
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import MethodSettings
from tail_dist.rollout.runner import Role

CACHE = ROOT / "benchmarks" / "results" / "cache"
CHEETAH = TASKS["HalfCheetah"]
SEEDS = range(5)
SOLVED = 0.1
WAYS = {
    "The command, with Ray and MLflow": ("-m", "tail_dist", "adapt", "run.yaml"),
    "The command, with neither": (
        "-m",
        "tail_dist",
        "adapt",
        "run.yaml",
        "workers=0",
        "tracking=false",
    ),
    "The Python call, with neither": ("call.py",),
}
TARGET = """
import gymnasium as gym
from tail_dist.envs.distortions import distort

def make():
    return distort(gym.make({id!r}), [{{"kind": {kind!r}, "seed": {seed}}}])
"""
CALL = "import tail_dist\ntail_dist.adapt(**{!r}, workers=0, tracking=False)\n"


def cold(policies: Path, against: Path, task: str, kind: str, seeds: list[int]) -> None:
    """A black-box target, with nothing cached. Both checkouts must have run once, to compile."""
    print("| | seed | there | here | ratio | verdicts |\n" + "| --- " * 6 + "|")
    for (way, words), seed in product(WAYS.items(), seeds):
        config = {
            "policy": str(policies.resolve() / TASKS[task].policy),
            "source": TASKS[task].id,
            "target": "target.py:make",
            "seed": seed,
            "cache": False,
            "out": "run",
        }
        seconds, verdicts = [], []
        for checkout in (against, ROOT):
            with tempfile.TemporaryDirectory() as name:
                folder, target = (
                    Path(name),
                    TARGET.format(id=config["source"], kind=kind, seed=seed),
                )
                (folder / "target.py").write_text(target)
                (folder / "run.yaml").write_text(json.dumps(config))
                (folder / "call.py").write_text(CALL.format(config))
                seconds.append(cost_of(words, folder, checkout).cpu)
                verdicts.append(json.loads((folder / "run/result.json").read_text())["verdict"])
        theirs, ours = seconds
        print(
            f"| {way} | {seed} | {theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f}× "
            f"| {', '.join(verdicts)} |",
            flush=True,
        )


def cheetah(policies: Path) -> None:
    """The first seed learns the source, and the others find it in the cache."""
    runs, phases = {}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in SEEDS:
            settings = {
                "policy": policies.resolve() / CHEETAH.policy,
                "target.distortions.seed": seed,
                "seed": seed,
                "cache": folder / "cache",
                "out": folder / str(seed),
                "progress": "false",
            }
            command = ["-m", "tail_dist", "adapt"]
            command += [str(ROOT / "examples/halfcheetah.yaml")]
            command += [f"{key}={value}" for key, value in settings.items()]
            _, seconds, gigabytes = cost_of(command, folder)
            result = json.loads((settings["out"] / "result.json").read_text())
            runs[seed] = {key: result[key] for key in ("verdict", "target_steps")}
            runs[seed] |= {
                "recovery": result["score"]["recovery"],
                "largest process, GB": gigabytes,
            }
            rest = seconds - sum(result["seconds"].values())
            phases[seed] = result["seconds"] | {"Imports and shutting down": rest, "Total": seconds}
    print(pd.DataFrame.from_dict(runs, orient="index").round(3).to_string())
    table = pd.DataFrame(phases).fillna(0)
    print(pd.DataFrame({"first": table[0], "cached": table.iloc[:, 1:].mean(axis=1)}).round(1))


def mixed_cheetah(seed: int) -> gym.Env:
    return distort(gym.make(CHEETAH.id), [{"kind": "dense", "seed": seed}])


def black_box(policies: Path) -> None:
    bench = Bench.of(CHEETAH, policies, CACHE)
    for seed in SEEDS:
        target = partial(mixed_cheetah, seed)
        with tempfile.TemporaryDirectory() as out:
            settings = {"out": out, "cache": CACHE, "tracking": False, "progress": False}
            policy = policies / CHEETAH.policy
            result = tail_dist.adapt(policy, CHEETAH.id, target, seed=seed, **settings)
        recovery = bench.recovery(target, result.undo)
        print(
            f"seed {seed}: {result.verdict}, {result.target_steps} steps, recovery {recovery:.3f}"
        )


class Solved(Exception):
    pass


class StopWhenSolved(SilentReporter):
    def __init__(self, world: World) -> None:
        self.world = world

    def metrics(self, values, undo=None) -> None:
        if undo is not None and self.world.error(undo, CELLS) < SOLVED:
            raise Solved


def seconds_to_solve(case: cases.Case, seed: int) -> float:
    """With nothing cached but the policy. Infinite if the error never falls far enough."""
    world = World(case, seed, Sources(CACHE, None))
    source = world.domain(world.make_source, Role.SOURCE)
    target = world.domain(world.make_target, Role.TARGET, side_by_side=True, budget=case.budget)
    problem = Problem(world.policies, source, target, world.horizon, seed, StopWhenSolved(world))
    start = time.perf_counter()
    try:
        run_method(problem, MethodSettings(case.method))
    except Solved:
        return time.perf_counter() - start
    return np.inf


def grid() -> None:
    torch.set_num_threads(1)
    auto, tail = cases.auto(cases.HIGH), cases.tail(cases.HIGH)
    seconds_to_solve(auto, 0)  # Loads the compiled kernel, which is start-up.
    quick, slow = ([seconds_to_solve(case, seed) for seed in SEEDS] for case in (auto, tail))
    print(f"auto {np.round(quick, 2)} s\ntail {np.round(slow, 1)} s")
    print(f"medians: {np.median(slow) / np.median(quick):.0f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("cheetah", "black-box"):
        commands.add_parser(name).add_argument("policies", type=Path)
    commands.add_parser("grid")
    compared = commands.add_parser("cold")
    compared.add_argument("policies", type=Path)
    compared.add_argument("--against", type=Path, required=True)
    public = [name for name, task in TASKS.items() if task.policy]
    compared.add_argument("--task", choices=public, default="Hopper")
    compared.add_argument("--kind", choices=("wiring", "dense"), default="wiring")
    compared.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = vars(parser.parse_args())
    runs = {"cold": cold, "cheetah": cheetah, "black-box": black_box, "grid": grid}
    runs[arguments.pop("command")](**arguments)


if __name__ == "__main__":
    main()
