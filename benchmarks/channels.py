"""Wiring on tasks with many channels: what is found, and how time and memory grow.

    python -m benchmarks.channels [TASK ...] [--seeds N]

Each task runs in a fresh process with nothing cached. Its policy is a fixed random linear one.
"""

import argparse
import multiprocessing
import resource
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import FlattenObservation, FrameStackObservation

from benchmarks.repair.tasks import Bench
from tail_dist.envs.distortions import distort, truth

STEPS = 5000
OFTEN = 0.01
"""The share of the target's steps in which a channel must leave its rest to move often."""
JOINTS_ALONE = {
    f"include_{part}_in_observation": False
    for part in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")
}
TASKS = {
    "Hopper": partial(gym.make, "Hopper-v5"),
    "Ant-joints": partial(gym.make, "Ant-v5", include_cfrc_ext_in_observation=False),
    "Humanoid-joints": partial(gym.make, "Humanoid-v5", **JOINTS_ALONE),
    "Ant": partial(gym.make, "Ant-v5"),
    "Humanoid-speeds": partial(
        gym.make, "Humanoid-v5", **JOINTS_ALONE | {"include_cvel_in_observation": True}
    ),
    "Humanoid": partial(gym.make, "Humanoid-v5"),
    "Humanoid-history": lambda: FlattenObservation(
        FrameStackObservation(gym.make("Humanoid-v5"), 3)
    ),
}


def measure(task: str, seeds: int) -> None:
    torch.set_num_threads(1)
    with closing(TASKS[task]()) as env:
        (size,), actions = env.observation_space.shape, env.action_space
    weights = np.random.default_rng(0).normal(size=(size, *actions.shape)) / np.sqrt(size)
    with tempfile.TemporaryDirectory() as cache:
        bench = Bench(TASKS[task], lambda x: actions.high * np.tanh(x @ weights), 0, Path(cache))
        for seed in range(seeds):
            print(f"| {task} | {size} | {seed} | {_one_seed(bench, seed)} |", flush=True)


def _one_seed(bench: Bench, seed: int) -> str:
    def make_target() -> gym.Env:
        return distort(bench.make_source(), [{"kind": "wiring", "seed": seed}])

    outcome, row = bench.adapt(make_target, STEPS, seed)
    with closing(make_target()) as env:
        true = truth(env)
    found = outcome.undo.transform.as_affine().weight
    partners = np.abs(true.undo.transform.as_affine().weight).argmax(axis=1)
    share = np.array(row["steps_off_rest"])[partners] / row["target_steps"]
    # Humanoid has channels that are exact copies of each other, and either one is right.
    feeding = np.sign(found @ true.forward.as_affine().weight)
    states = np.concatenate([each.observations for each in bench.run(bench.make_source, None, 3)])
    is_right = (feeding == np.eye(len(found))).all(axis=1)
    is_right |= states.any(axis=0) & np.isclose(states @ feeding.T, states).all(axis=0)
    is_disclosed = np.isin(np.arange(len(found)), row["undetermined"])
    groups = share >= OFTEN, (share > 0) & (share < OFTEN)
    cells = [
        *(f"{is_right[group].sum()} of {group.sum()}" for group in groups),
        np.sum(~is_right & found.any(axis=1) & ~is_disclosed),
        row["verdict"],
        f"{row['seconds']:.0f} s",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB",
    ]
    return " | ".join(map(str, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=2, help="the first one learns the source")
    options = parser.parse_args()
    if not set(options.tasks) <= set(TASKS):
        parser.error(f"the tasks are {', '.join(TASKS)}")
    print(
        "| task | channels | seed | right, of those that move often | right, of the rare "
        "| wrong and not disclosed | verdict | CPU time | peak memory |\n" + "| --- " * 9 + "|",
        flush=True,
    )
    for task in options.tasks or TASKS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(measure, (task, options.seeds))


if __name__ == "__main__":
    main()
