"""Line 4 of Algorithm 1, when earlier target episodes stay in use."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import LoopSettings
from tail_dist.methods.tail.sampling import (
    LEAST_EPISODES,
    LEAST_STEPS,
    Sampler,
    Sides,
    choose,
)
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import EpisodeRequest, Script

WANTED_EPISODES = 300
"""A small budget gets shorter episodes, so that there are this many."""
LEAST_LENGTH = 20
COLLECTING_ITERATIONS = 100
"""A small budget is spread over this many, so that later maps get to act too."""


class ReusingSampler(Sampler):
    """Draws each batch from all the target's episodes so far, in one group.

    Other maps chose those episodes' actions, so μ's own episodes are not their like. Each is
    compared with its replay instead: the same actions, sent to the source. A recorded source
    cannot be sent any, and serves as it is.

    While the learner works on one batch, the target runs new episodes and the source replays the
    ones before. They join at the next draw however soon they came, so timing changes no result.
    """

    def __init__(self, problem: Problem, settings: LoopSettings, steps: int) -> None:
        super().__init__(problem, settings, steps)
        self._replays: list[Episode] = []
        self._target: list[Episode] = []
        self._collecting: Callable[[], list[Episode]] = list
        self._replaying: Callable[[], Sides] = _no_episodes
        self.source = [[episode for pool in self.source for episode in pool]]
        spending = COLLECTING_ITERATIONS * fmean(episode.steps for episode in self.source[0])
        self._count = min(max(int(self._planned / spending), 1), self._source_count)
        if problem.target.recorded:
            log = [episode.head(self._length) for episode in problem.target.recorded]
            self._keep(self._replay(log)())
            self.source = [self._replays or self.source[0]]

    @property
    def exhausted(self) -> bool:
        return False

    @property
    def share_left(self) -> float:
        """Learning goes on after the last target step, so the budget does not slow it."""
        return 1.0

    def first_look(self, undo: UndoMap, learned: Policy | None) -> list[Episode]:
        count = min(self._source_count, max(self._affordable() // 4, LEAST_EPISODES))
        self._order(undo, learned, count)
        self.settle()
        return list(self._target)

    def draw(self, undo: UndoMap, learned: Policy | None) -> list[Sides]:
        self._advance()
        self._order(undo, learned, self._count)
        rows = self._rng.permutation(len(self._target))[: self._settings.batch]
        target = [self._target[row] for row in rows]
        if self._problem.source.recorded:
            return [(choose(self.source[0], self._settings.batch, self._rng), target)]
        return [([self._replays[row] for row in rows], target)]

    def draw_alike(self, group: int) -> Sides:
        if self._problem.source.recorded:
            return super().draw_alike(group)
        return self._replay(choose(self.source[0], self._settings.batch, self._rng))()

    def settle(self) -> None:
        self._advance()
        self._advance()

    def state_dict(self) -> dict[str, Any]:
        self._keep(self._replaying())
        self._replaying, newest = _no_episodes, self._collecting()
        lists = [_packed(episodes) for episodes in (self._replays, self._target, newest)]
        return {"rng": super().state_dict(), "episodes": lists}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["rng"])
        self._replays, self._target, newest = map(_unpacked, state["episodes"])
        self._collecting = lambda: newest

    def _plan(self) -> None:
        if not self._problem.target.recorded:
            fitting = max(self._planned // WANTED_EPISODES, LEAST_LENGTH)
            self._length = min(self._length, fitting, self._planned // LEAST_STEPS)

    def _order(self, undo: UndoMap, learned: Policy | None, count: int) -> None:
        if requests := self._target_requests(undo, learned, count):
            self._collecting = self._problem.target.submit(requests)

    def _advance(self) -> None:
        """Keep the episodes that have their replays, and have the newest ones replayed."""
        self._keep(self._replaying())
        self._replaying, self._collecting = self._replay(self._collecting()), list

    def _keep(self, sides: Sides) -> None:
        self._replays += sides[0]
        self._target += sides[1]

    def _replay(self, episodes: Sequence[Episode]) -> Callable[[], Sides]:
        """Sends the episodes' actions to the source. The function waits for both sides."""
        sent = [episode for episode in episodes if episode.steps]
        if self._problem.source.recorded or not sent:
            return lambda: ([], sent)
        replays = self._problem.source.submit(
            [EpisodeRequest.draw(Script(each.actions), each.steps, self._rng) for each in sent]
        )

        def sides() -> Sides:
            # A replay cannot outlast its episode, so the episode may not outlast its replay.
            found = replays()
            return found, [each.head(own.steps) for each, own in zip(sent, found, strict=True)]

        return sides


def _no_episodes() -> Sides:
    return [], []


def _packed(episodes: Sequence[Episode]) -> list[Any]:
    if not episodes:
        return []
    arrays = zip(*((each.observations, each.actions) for each in episodes), strict=True)
    joined = [torch.from_numpy(np.concatenate(parts)) for parts in arrays]
    return [*joined, [each.steps for each in episodes]]


def _unpacked(packed: Sequence[Any]) -> list[Episode]:
    if not packed:
        return []
    observations, actions, steps = packed
    parts = zip(observations.split([each + 1 for each in steps]), actions.split(steps), strict=True)
    return [Episode(seen.numpy(), taken.numpy()) for seen, taken in parts]
