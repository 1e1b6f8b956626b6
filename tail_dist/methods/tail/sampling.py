"""Lines 1 and 4 of Algorithm 1: episodes from both domains, in batches that fit the budget."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import LoopSettings
from tail_dist.methods.tail.exploration import actions_taken, exploring
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest

WANTED_ITERATIONS = 150
"""A small budget gets fewer episodes a batch, so that the map still takes this many steps."""
LEAST_ITERATIONS = 50
"""A smaller one gets shorter episodes too, which loses their later states."""
LEAST_EPISODES = 4
LEAST_LENGTH = 10
LEAST_STEPS = 2 * LEAST_EPISODES
"""For each policy: a first look and one iteration, with episodes of one step."""
SOURCE_BATCHES = 8
"""A live source is sampled once, for this many batches."""
DETOUR = 4
"""Where the source's episodes all end, the target's get this many times as long."""


Sides = tuple[list[Episode], list[Episode]]
"""Episodes of the source, and those to compare with them."""


class Sampler:
    """Each policy is a group of its own, compared with its own episodes in the source."""

    source: list[list[Episode]]
    """By group."""

    def __init__(self, problem: Problem, settings: LoopSettings, steps: int) -> None:
        self._problem, self._settings = problem, settings
        self._rng = np.random.default_rng(problem.seed)
        self._budget = min(steps, problem.target.steps_left())
        self._reserved = problem.target.steps_left() - self._budget
        self._policies = max(len(problem.policies), 1)
        self._length = min(problem.horizon, settings.max_length)
        self._source_count = max(settings.episodes // self._policies, 2)
        # The policy acts alone at first, to show the range that random actions must keep to.
        self._explore, self.actions = 0.0, problem.source.actions
        first = [each for pool in self._source_episodes(self._source_count) for each in pool]
        self._explore, self.actions = settings.explore, actions_taken(first, self.actions)
        if all(episode.terminated for episode in first):
            longest = DETOUR * max(episode.steps for episode in first)
        else:
            longest = max(episode.steps for episode in first)
        self._length = min(self._length, longest)
        self._planned = min(self._budget, problem.first_cap - self._reserved) // self._policies
        self._plan()
        more = self._source_episodes(SOURCE_BATCHES * self._source_count)
        self.source = [[episode.head(self._length) for episode in pool] for pool in more]

    @property
    def exhausted(self) -> bool:
        return self._affordable() < 2

    @property
    def share_left(self) -> float:
        return self._steps_left() / self._budget

    def first_look(self, undo: UndoMap, learned: Policy | None) -> list[Episode]:
        return self._problem.target.collect(self._target_requests(undo, learned, self._count))

    def draw(self, undo: UndoMap, learned: Policy | None) -> list[Sides]:
        """For each group, source episodes, and new target episodes of its policy behind `undo`."""
        target = self._problem.target.collect(self._target_requests(undo, learned, self._count))
        count = len(target) // self._policies
        return [
            (choose(pool, self._source_count, self._rng), target[at * count : (at + 1) * count])
            for at, pool in enumerate(self.source)
        ]

    def draw_alike(self, group: int) -> Sides:
        """As `draw` would give them behind a perfect map, but with the source on both sides."""
        pool = self.source[group]
        return choose(pool, self._source_count, self._rng), choose(pool, self._count, self._rng)

    def settle(self) -> None:
        """Wait for any episodes that are still being collected."""

    def state_dict(self) -> dict[str, Any]:
        return dict(self._rng.bit_generator.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state

    def _steps_left(self) -> int:
        return self._problem.target.steps_left() - self._reserved

    def _plan(self) -> None:
        """Give up episodes first, and then length, until a batch fits its share of the budget."""
        steps = self._planned
        count = max(steps // (WANTED_ITERATIONS * self._length), LEAST_EPISODES)
        self._count = min(count, self._source_count)
        fitting = max(steps // (LEAST_ITERATIONS * self._count), LEAST_LENGTH)
        self._length = min(self._length, fitting, steps // LEAST_STEPS)

    def _affordable(self) -> int:
        return self._steps_left() // (self._length * self._policies)

    def _source_episodes(self, count: int) -> list[Sequence[Episode]]:
        source = self._problem.source
        if source.recorded:
            return [[episode for episode in source.recorded if episode.steps]] * self._policies
        drives = [Drive(policy, deterministic=False) for policy in range(self._policies)]
        return [source.collect(self._requests(drive, count)) for drive in drives]

    def _target_requests(
        self, undo: UndoMap, learned: Policy | None, count: int
    ) -> list[EpisodeRequest]:
        """`count` for each policy, or as many as the budget still has."""
        count = min(count, self._affordable())
        policies: Sequence[int | Policy] = range(self._policies) if learned is None else [learned]
        drives = [Drive(policy, undo, deterministic=False) for policy in policies]
        return [request for drive in drives for request in self._requests(drive, count)]

    def _requests(self, drive: Drive, count: int) -> list[EpisodeRequest]:
        behaviours = (
            exploring(drive, self._explore, self.actions, self._length, self._rng)
            for _ in range(count)
        )
        return [EpisodeRequest.draw(each, self._length, self._rng) for each in behaviours]


def choose(episodes: Sequence[Episode], count: int, rng: np.random.Generator) -> list[Episode]:
    """`count` of the episodes, or all of them if there are no more."""
    return [episodes[at] for at in rng.permutation(len(episodes))[:count]]
