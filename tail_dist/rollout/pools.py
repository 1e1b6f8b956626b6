"""What runs a domain's episodes: this process here, or actors in `cluster`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import gymnasium as gym

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import TailDistError
from tail_dist.rollout.requests import EpisodeRequest
from tail_dist.rollout.runner import Role, Runner

Environments = Mapping[str, tuple[Callable[[], gym.Env], Role]]
"""Each environment's factory and role, by name."""
Work = Sequence[Sequence[EpisodeRequest]]
"""Batches that one worker runs in turn."""


class WorkerLost(TailDistError):
    """A worker died or hung, and has been replaced."""


@dataclass
class Delivery:
    """What came of some work. After an error, the last episode may be unfinished."""

    episodes: list[Episode] = field(default_factory=list)
    lost: int = 0
    """The most steps that may have been taken besides the episodes' own."""
    error: BaseException | None = None


class Pool(Protocol):
    role: Role
    observations: ObservationLayout
    actions: ActionSpec
    width: int
    """How many episodes its simulator runs at once."""

    @property
    def size(self) -> int:
        """How many tickets may be out at once."""
        ...

    def submit(self, ticket: int, work: Work) -> None: ...

    def wait(self) -> tuple[int, Delivery]:
        """The next ticket to come back."""
        ...

    def recall(self) -> dict[int, Delivery]:
        """Stop the work that is out, and give what can be saved of it."""
        ...


def steps_of(work: Work) -> int:
    return sum(request.max_steps for batch in work for request in batch)


def deliver(runner: Runner, work: Work) -> Delivery:
    delivery = Delivery()
    for batch in work:
        try:
            delivery.episodes += runner.run(batch)
        except BaseException as error:
            delivery.episodes += runner.latest_episodes()
            delivery.error = error
        delivery.lost += runner.unseen_steps()
        if delivery.error is not None:
            break
    return delivery


class LocalPool:
    size = 1

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.role, self.width = runner.role, runner.width
        self.observations, self.actions = runner.observations, runner.actions
        self._waiting: dict[int, Work] = {}

    def submit(self, ticket: int, work: Work) -> None:
        self._waiting[ticket] = work

    def wait(self) -> tuple[int, Delivery]:
        ticket, work = self._waiting.popitem()
        return ticket, deliver(self._runner, work)

    def recall(self) -> dict[int, Delivery]:
        unstarted, self._waiting = self._waiting, {}
        return {ticket: Delivery() for ticket in unstarted}
