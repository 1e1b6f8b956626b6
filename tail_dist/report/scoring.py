"""Scoring an experiment, in which the target's rewards and the true distortion are known.

The scorer's episodes have their own reset seeds, cost no budget, and never reach a method.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions import Truth, healthy, truth
from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.horizon import find_horizon
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Domain, Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

PATHS = 64
PATH_STEPS = 10_000
"""The most episodes, and about the most steps, behind one panel of paths."""


@dataclass(frozen=True)
class Score:
    """Returns are means over the same resets."""

    recovery: float
    """(adapted − random) / (reference − random), or NaN if the policy is no better than random."""
    map_error: float
    """The root mean square of u(T(s)) − s over the source's states, in channel deviations."""
    undo_error: float
    """The paper's measure: the mean of |u(T(s)) − s|² over the source's states.

    Both are NaN where what the target shows depends on more than the present observation."""
    adapted: float
    naive: float
    """With no map, or NaN where the policy cannot take the target's observations."""
    reference: float
    """Behind the exact inverse, or else with a sound driver on the target's physics."""
    random: float
    source: float
    adapted_steps: float
    naive_steps: float
    source_steps: float
    """Mean episode lengths."""

    def metrics(self) -> dict[str, float]:
        returns = ("adapted", "naive", "reference", "random")
        errors = {name: getattr(self, name) for name in ("recovery", "map_error", "undo_error")}
        return errors | {f"return/{name}": getattr(self, name) for name in returns}


def mean_return(episodes: Sequence[Episode]) -> float:
    return float(
        np.mean([np.nan if each.rewards is None else each.rewards.sum() for each in episodes])
    )


def mean_steps(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.steps for episode in episodes]))


def mapped(episodes: Sequence[Episode], undo: UndoMap) -> list[Episode]:
    return [replace(each, observations=undo.mapped(each)) for each in episodes]


Maker = Callable[[], gym.Env]


def true_map(make_target: Maker, make_source: Maker) -> Truth:
    """The truth about a target that `distort` made."""
    with closing(make_target()) as target, closing(make_source()) as source:
        return truth(target, source)


def open_healthy(make_target: Maker, make_source: Maker) -> gym.Env:
    """The target's physics behind a sound driver."""
    with closing(make_source()) as source:
        return healthy(make_target(), source)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores any number of maps, and runs the baselines once. All domains have Role.SCORER."""

    source: Domain
    target: Domain
    truth: Truth
    horizon: int
    episodes: int = 20
    policy: int | Policy = 0
    healthy: Domain | None = None
    """From `open_healthy`. It is needed unless `truth.is_reference`."""
    _runs: dict[UndoMap | None, list[Episode]] = field(default_factory=dict, init=False)

    def score(self, undo: UndoMap) -> Score:
        adapted, random = mean_return(self.in_target(undo)), self._random_return
        reference = self._reference_return
        can_act = self.source.observations.size == self.target.observations.size
        naive = self.in_target(None) if can_act else []
        return Score(
            (adapted - random) / (reference - random) if reference > random else np.nan,
            **self.errors(undo),
            adapted=adapted,
            naive=mean_return(naive) if naive else np.nan,
            reference=reference,
            random=random,
            source=mean_return(self.in_source),
            adapted_steps=mean_steps(self.in_target(undo)),
            naive_steps=mean_steps(naive) if naive else np.nan,
            source_steps=mean_steps(self.in_source),
        )

    def errors(self, undo: UndoMap) -> dict[str, float]:
        """The map's two errors. They need no further steps."""
        if not self.truth.instant:
            return {"map_error": np.nan, "undo_error": np.nan}
        states, shown, deviation = self._states
        misses = (self._followed(undo) if undo.program.size else undo.transform(shown)) - states
        return {
            "map_error": float(np.sqrt(np.mean((misses / deviation) ** 2))),
            "undo_error": float(np.mean(np.sum(misses**2, axis=1))),
        }

    def _followed(self, undo: UndoMap) -> np.ndarray:
        """The source's episodes as the target shows them, undone a step at a time."""
        undone = []
        for episode in self.in_source:
            running, (first, *later) = undo.start(), self.truth.forward(episode.observations)
            undone.append(running.observation(first))
            for chosen, shown in zip(episode.actions, later, strict=True):
                running.action(chosen)
                undone.append(running.observation(shown))
        return np.stack(undone)

    def sampled_paths(self, undo: UndoMap) -> dict[str, list[Episode]]:
        """The stochastic policy in the source, naive and adapted, as the states really were."""
        count = int(np.clip(PATH_STEPS // self.horizon, 1, PATHS))

        def sample(domain: Domain, behind: UndoMap | None) -> list[Episode]:
            drive = Drive(self.policy, behind, deterministic=False)
            return domain.collect([EpisodeRequest(drive, self.horizon, n) for n in range(count)])

        def real(episodes: list[Episode]) -> list[Episode]:
            return mapped(episodes, self.truth.undo)

        return {
            "Source": sample(self.source, None),
            "Target, naive": real(sample(self.target, None)),
            "Target, adapted": real(sample(self.target, undo)),
        }

    @cached_property
    def in_source(self) -> list[Episode]:
        return self._drive(self.source, None)

    def in_target(self, undo: UndoMap | None) -> list[Episode]:
        if undo not in self._runs:
            self._runs[undo] = self._drive(self.target, undo)
        return self._runs[undo]

    @cached_property
    def _states(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states = np.concatenate([episode.observations for episode in self.in_source])
        deviation = states.std(axis=0)
        return states, self.truth.forward(states), np.where(deviation > 1e-8, deviation, 1)

    @cached_property
    def _reference_return(self) -> float:
        if self.truth.is_reference:
            return mean_return(self.in_target(self.truth.undo))
        assert self.healthy is not None
        return mean_return(self._drive(self.healthy, None))

    @cached_property
    def _random_return(self) -> float:
        rng = np.random.default_rng(0)
        requests = [
            EpisodeRequest(
                Script(self.target.actions.sample(rng, self.horizon)), self.horizon, seed
            )
            for seed in range(self.episodes)
        ]
        return mean_return(self.target.collect(requests))

    def _drive(self, domain: Domain, undo: UndoMap | None) -> list[Episode]:
        drive = Drive(self.policy, undo)
        return domain.collect(
            [EpisodeRequest(drive, self.horizon, seed) for seed in range(self.episodes)]
        )


def score(
    undo: UndoMap,
    policy: Policy,
    make_source: Maker,
    make_target: Maker,
    episodes: int = 20,
    horizon: int | None = None,
) -> Score:
    """Score a map in this process. The target must come from `distort`."""
    makers = make_source, make_target, partial(open_healthy, make_target, make_source)
    with ExitStack() as stack:
        runners = [
            stack.enter_context(closing(Runner(make, Role.SCORER, [policy]))) for make in makers
        ]
        source, target, sound = (LiveDomain(LocalPool(runner)) for runner in runners)
        known, horizon = true_map(make_target, make_source), horizon or find_horizon(runners[0])
        return Scorer(source, target, known, horizon, episodes, healthy=sound).score(undo)
