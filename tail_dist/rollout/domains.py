"""The source and the target as domains: recorded, or live within a step budget."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.rollout.requests import EpisodeRequest
from tail_dist.rollout.runner import Role, Runner, batches


class Pool(Protocol):
    """Runs batches of requests, in this process or on actors."""

    role: Role
    observations: ObservationLayout
    actions: ActionSpec

    def run(self, work: Sequence[Sequence[EpisodeRequest]]) -> Iterator[list[Episode]]:
        """Each batch's episodes, in order, as they arrive."""
        ...


class LocalPool:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.role, self.observations, self.actions = (
            runner.role,
            runner.observations,
            runner.actions,
        )

    def run(self, work: Sequence[Sequence[EpisodeRequest]]) -> Iterator[list[Episode]]:
        return map(self.runner.run, work)


class LiveDomain:
    """A domain that takes real steps, and never more than `budget` of them."""

    recorded: Sequence[Episode] = ()

    def __init__(self, pool: Pool, budget: int = sys.maxsize, rewards: bool = True) -> None:
        self.pool, self.budget, self.rewards = pool, budget, rewards
        self.observations, self.actions = pool.observations, pool.actions
        self.steps = 0

    def steps_left(self) -> int:
        return self.budget - self.steps

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        asked = sum(request.max_steps for request in requests)
        if asked > self.steps_left():
            raise RuntimeError(f"Asked for {asked} steps with {self.steps_left()} left.")
        episodes = []
        for batch in self.pool.run(batches(requests, self.pool.role)):
            self.steps += sum(episode.steps for episode in batch)
            episodes += batch
        return episodes if self.rewards else [episode.without_rewards() for episode in episodes]


@dataclass(frozen=True)
class RecordedDomain:
    observations: ObservationLayout
    actions: ActionSpec
    recorded: Sequence[Episode]

    def steps_left(self) -> int:
        return 0

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        raise InputError("This method needs a live environment, but was given a recording.")
