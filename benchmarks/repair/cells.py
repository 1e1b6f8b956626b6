"""The distortions that a map can undo, and the methods compared on them."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np

from benchmarks.repair.tasks import TASKS, Bench, MakeEnv
from tail_dist.envs.distortions import Truth, distort, truth
from tail_dist.maps import AffineMap, ChannelMap, UndoMap
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

DISTORTIONS = ("wiring", "dense", "noisy", "heavier", "joints")
METHODS = ("auto", "tail", "coral", "none")
BUDGETS = (50, 250, 500, 1000, 2000, 5000)
BASELINE_EPISODES = 20


def budget_of(distortion: str) -> int:
    return 2000 if distortion == "wiring" else 5000


def applies(task: str, distortion: str) -> bool:
    """Only MuJoCo has link masses, and a pendulum's one action has no other order."""
    if distortion == "heavier":
        return TASKS[task].has_masses
    return not (distortion == "joints" and task.endswith("Pendulum"))


@dataclass(frozen=True)
class Cell:
    task: str
    distortion: str
    seed: int
    method: str
    steps: int

    def run(self, bench: Bench) -> dict[str, object]:
        physics = {
            "noisy": [{"kind": "noise", "deviation": (0.02 * bench.states.std(axis=0)).tolist()}],
            "heavier": [{"kind": "mass", "factor": 1.1}],
        }.get(self.distortion, [])
        kind = ("dense", "wiring")[self.seed % 2] if physics else self.distortion

        def make_target():
            return distort(bench.make_source(), [*physics, {"kind": kind, "seed": self.seed}])

        with closing(make_target()) as env:
            true = truth(env)
        undo, row = None, {}
        if self.method == "coral":
            undo = coral(bench, make_target, self.steps, self.seed)
        elif self.method != "none":
            outcome, row = bench.adapt(make_target, self.steps, self.seed, self.method)
            undo = outcome.undo
        row["recovery"] = bench.recovery(make_target, undo, physics, self._episodes)
        if undo is not None:
            row["map_error"] = bench.map_error(undo, true)
        if self.method == "auto" and self.distortion == "wiring":
            row["miswired"] = miswired(undo, true, np.array(row["steps_off_rest"]) > 0).tolist()
        return row

    @property
    def _episodes(self) -> int:
        if self.method != "auto":
            return BASELINE_EPISODES
        task = TASKS[self.task]
        return task.episodes if self.steps == budget_of(self.distortion) else task.curve_episodes


def miswired(undo: UndoMap, true: Truth, moved: np.ndarray) -> np.ndarray:
    """Source channels that moved in the target, and have the wrong partner or sign."""
    rows = np.flatnonzero(true.undo.transform.as_affine().weight @ moved)
    if not isinstance(undo.transform, ChannelMap):
        return rows
    found, right = (np.sign(each.transform.as_affine().weight) for each in (undo, true.undo))
    return rows[(found != right).any(axis=1)[rows]]


def coral(bench: Bench, make_target: MakeEnv, steps: int, seed: int) -> UndoMap:
    """Match the mean and covariance of observations under random actions."""
    rng = np.random.default_rng(seed)

    def moments(make_env: MakeEnv, role: Role, power: float) -> tuple[np.ndarray, np.ndarray]:
        with closing(Runner(make_env, role)) as runner:
            domain, seen = LiveDomain(LocalPool(runner), steps), []
            while length := min(bench.horizon, domain.steps_left()):
                request = EpisodeRequest.draw(
                    Script(domain.actions.sample(rng, length)), length, rng
                )
                seen.append(domain.collect([request])[0].observations)
        table = np.concatenate(seen)
        variances, axes = np.linalg.eigh(np.cov(table.T))
        return table.mean(axis=0), axes * variances.clip(1e-10) ** power @ axes.T

    source_mean, colour = moments(bench.make_source, Role.SOURCE, 0.5)
    target_mean, whiten = moments(make_target, Role.TARGET, -0.5)
    layout, weight = bench.observations, colour @ whiten
    return UndoMap(AffineMap(weight, source_mean - weight @ target_mean), layout, layout)
