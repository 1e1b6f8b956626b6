"""How often the check on resuming refuses a noisy target, when it has changed and when not.

    TAIL_DIST_POLICIES=FOLDER python -m benchmarks.resuming

The targets ignore their seeds, and their sensors have noise of 5% of each channel's deviation.
A run holds six probes and three episodes of the policy.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions import distort
from tail_dist.job.resuming import ResumeRefused, TargetCheck
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

POLICIES = {
    "CartPole-v1": "ppo-CartPole-v1.zip",
    "Pendulum-v1": "sac-Pendulum-v1.zip",
    "LunarLander-v3": "ppo-LunarLander-v2.zip",
    "Hopper-v5": "ppo-Hopper-v3.zip",
    "HalfCheetah-v5": "sac-HalfCheetah-v3.zip",
}
RUNS, NOISE, CAP = 20, 0.05, 10_000


class Unrepeatable(gym.Wrapper):
    def __init__(self, env, rng):
        super().__init__(env)
        self.rng = rng

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=int(self.rng.integers(2**31)))


def changes(size: int, rng: np.random.Generator) -> dict[str, list[dict]]:
    pair = rng.choice(size, 2, replace=False).tolist()
    return {
        "none": [],
        "rewired": [{"kind": "wiring", "seed": int(rng.integers(1000))}],
        "two swapped": [{"kind": "permute", "channels": pair}],
        "one negated": [{"kind": "sign", "channels": pair[:1]}],
    }


def refusals(task: str, file: Path) -> dict[str, list[tuple[bool, int]]]:
    """For each change: whether each run was refused, and the steps that the check took."""
    rng, plain = np.random.default_rng(0), Runner(partial(gym.make, task), Role.TARGET)
    plain.policies = [load_policy(file, plain.observations, plain.actions)]
    seen = [plain.run([EpisodeRequest(Drive(), 100, seed)])[0].observations for seed in range(5)]
    noise = {"kind": "noise", "deviation": NOISE * np.concatenate(seen).std(axis=0)}

    def domain(folder: str, change: list[dict]) -> LiveDomain:
        env = Unrepeatable(distort(gym.make(task), [noise, *change]), rng)
        runner = Runner(lambda: env, Role.TARGET, plain.policies)
        spaces = runner.observations, runner.actions
        ledger = StoredLedger(Path(folder), *spaces, plain.policies, spaces[0].size, CAP, str)
        return LiveDomain(LocalPool(runner), CAP, ledger=ledger)

    results: dict[str, list[tuple[bool, int]]] = {}
    for _ in range(RUNS):
        behaviours = [*(Script(plain.actions.sample(rng, 25)) for _ in range(6)), *[Drive()] * 3]
        requests = [EpisodeRequest.draw(each, 100, rng) for each in behaviours]
        for name, change in changes(plain.observations.size, rng).items():
            with tempfile.TemporaryDirectory() as folder:
                domain(folder, []).collect(requests)
                resumed = domain(folder, change)
                resumed.collect(requests)
                before, is_refused = resumed.steps, False
                try:
                    TargetCheck()(resumed, resumed.ledger)
                except ResumeRefused:
                    is_refused = True
                results.setdefault(name, []).append((is_refused, resumed.steps - before))
    return results


if __name__ == "__main__":
    for task, name in POLICIES.items():
        found = refusals(task, Path(os.environ["TAIL_DIST_POLICIES"], name))
        counts = ", ".join(f"{change} {sum(r for r, _ in runs)}" for change, runs in found.items())
        steps = np.mean([steps for _, steps in found["none"]])
        print(f"{task}: refused of {RUNS}: {counts}. An unchanged target took {steps:.0f} steps.")
