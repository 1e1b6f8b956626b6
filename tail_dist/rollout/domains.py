"""The source and the target as domains: recorded, or live within a step budget."""

import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.rollout.ledger import Cost, Ledger
from tail_dist.rollout.pools import Pool, WorkerLost
from tail_dist.rollout.requests import Domain, EpisodeRequest, Script
from tail_dist.rollout.runner import batches
from tail_dist.stopping import STEP_SECONDS, stop_if_signalled, undisturbed

# Quick episodes travel together, since each call has a cost. A lost worker loses them together.
TICKET_SECONDS = 0.01, 0.2
TICKET_SHARE_OF_BUDGET = 0.02
MOST_LOSSES = 3
"""How often one episode may cost a worker before the environment is held to be the cause."""

Observer = Callable[[Sequence[EpisodeRequest], Sequence[Episode]], None]
Approver = Callable[[EpisodeRequest, Cost], bool]
"""Whether an episode may start, given what has been spent. After a no, none does."""


class LiveDomain(Domain):
    """A domain that takes real steps: at most `budget`, and none after `max_falls` falls."""

    recorded: Sequence[Episode] = ()

    def __init__(
        self,
        pool: Pool,
        budget: int = sys.maxsize,
        rewards: bool = True,
        ledger: Ledger | None = None,
        observer: Observer | None = None,
        max_falls: int | None = None,
        approve: Approver | None = None,
    ) -> None:
        """`observer` sees what each `collect` gives, rewards and all."""
        self.pool, self.budget, self.rewards = pool, budget, rewards
        self.observations, self.actions = pool.observations, pool.actions
        self.ledger, self._observer = ledger or Ledger(), observer
        self.max_falls, self._approve = sys.maxsize if max_falls is None else max_falls, approve
        self.before_fresh: Callable[[], None] = lambda: None
        """Called before `collect` takes an episode that the ledger does not have."""
        self._is_refused = False
        self._handed = 0
        self._steps_per_second = 0.0

    @property
    def steps(self) -> int:
        return self.ledger.spent.steps

    def steps_left(self) -> int:
        is_over = self._is_refused or not self.falls_left()
        return 0 if is_over else max(self.budget - self.ledger.position, 0)

    def falls_left(self) -> int:
        return max(self.max_falls - self.ledger.falls_so_far, 0)

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        asked = sum(request.max_steps for request in requests)
        # Asking for steps that a fault took is no mistake: those episodes come back shorter.
        if asked > self.budget - self._handed:
            raise RuntimeError(f"Asked for {asked} steps with {self.steps_left()} left.")
        replayed = [self.ledger.replay(request) for request in requests]
        missing = [request for request, old in zip(requests, replayed, strict=True) if old is None]
        if missing:
            self.before_fresh()
        fresh = iter(self.take(missing) if missing else ())
        episodes = [old or next(fresh) for old in replayed]
        self._handed += sum(episode.steps for episode in episodes)
        if self._observer is not None:
            self._observer(requests, episodes)
        return episodes if self.rewards else [episode.without_rewards() for episode in episodes]

    @undisturbed(STEP_SECONDS)
    def take(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        """Fresh episodes, whatever the ledger holds."""
        units = [_Batch(batch) for batch in batches(requests, self.pool.role, self.pool.width)]
        queue = _Queue(units)
        out: dict[int, tuple[list[_Batch], float]] = {}
        try:
            while True:
                # Work that is out may hand back steps, so wait for it before shortening any.
                workers = self.pool.size
                while queue.batches and len(out) < workers and (self._fits(queue) or not out):
                    if (sending := self._send(queue, workers)) is None:
                        break
                    out[sending[0]] = sending[1], time.monotonic()
                if not out:
                    break
                ticket, delivery = self.pool.wait()
                with undisturbed():
                    self.ledger.settle(ticket, delivery)
                work, sent = out.pop(ticket)
                if isinstance(delivery.error, WorkerLost):
                    self._retry(queue, work, delivery.error)
                elif delivery.error is not None:
                    raise delivery.error
                else:
                    episodes = iter(delivery.episodes)
                    for batch in work:
                        batch.episodes = list(islice(episodes, len(batch.requests)))
                    steps = sum(batch.steps for batch in work)
                    self._steps_per_second = steps / max(time.monotonic() - sent, 1e-6)
        finally:
            with undisturbed():
                for ticket, delivery in self.pool.recall().items():
                    self.ledger.settle(ticket, delivery)
            self.ledger.position = self.steps
        return [each for batch in units for each in batch.episodes or self._unstarted(batch)]

    def _unstarted(self, batch: "_Batch") -> list[Episode]:
        blank = np.zeros((1, self.observations.size), self.observations.stored_dtype)
        nothing = self.actions.sample(np.random.default_rng(0), 0)
        return [Episode(blank, nothing, np.empty(0))] * len(batch.requests)

    def _fits(self, queue: "_Queue") -> bool:
        return queue.steps <= self.budget - self.steps

    def _send(self, queue: "_Queue", workers: int) -> tuple[int, list["_Batch"]] | None:
        """None if no episode may start now."""
        stop_if_signalled()
        # Any episode may end in a fall, those that are out included.
        count = self.max_falls - self.ledger.spent.falls
        if count <= 0 or self._is_refused:
            return None
        room, wanted = self.budget - self.steps, max(queue.steps, 1)
        # Tickets shrink towards the end, so that the workers finish together.
        least, most = (seconds * self._steps_per_second for seconds in TICKET_SECONDS)
        share = min(max(queue.steps / workers, least), queue.all_steps / workers)
        work = queue.take(
            min(share, most, TICKET_SHARE_OF_BUDGET * self.budget), 1 if self._approve else count
        )
        granted = [
            [_granted(request, min(room, wanted), wanted) for request in batch.requests]
            for batch in work
        ]
        if self._approve and not self._approve(granted[0][0], self.ledger.spent):
            self._is_refused = True
            return None
        steps = [request.max_steps for batch in granted for request in batch]
        ticket = self.ledger.reserve([each for batch in work for each in batch.requests], steps)
        self.pool.submit(ticket, granted)
        return ticket, work

    def _retry(self, queue: "_Queue", work: list["_Batch"], loss: WorkerLost) -> None:
        self._steps_per_second = 0.0
        for batch in reversed(work):
            batch.losses += 1
            if batch.losses == MOST_LOSSES:
                raise InputError(
                    f"The {self.pool.role.name.lower()} environment lost its rollout actor "
                    f"{MOST_LOSSES} times on the same episode. {loss}"
                )
            queue.put_back(batch)


def _granted(request: EpisodeRequest, room: int, wanted: int) -> EpisodeRequest:
    """The request, cut to its share of the steps that remain, which may be none."""
    steps = request.max_steps * room // wanted
    if isinstance(request.behaviour, Script):
        steps = min(steps, len(request.behaviour.actions))
    return request if steps == request.max_steps else replace(request, max_steps=steps)


class _Batch:
    def __init__(self, requests: Sequence[EpisodeRequest]) -> None:
        self.requests = requests
        self.steps = sum(request.max_steps for request in requests)
        self.episodes: list[Episode] = []
        self.losses = 0


class _Queue:
    """The batches that are still to be sent."""

    def __init__(self, waiting: Sequence[_Batch]) -> None:
        self.batches = deque(waiting)
        self.steps = self.all_steps = sum(batch.steps for batch in waiting)

    def take(self, most_steps: float, most_batches: int) -> list[_Batch]:
        """One batch, and as many more as stay within both limits."""
        taken = [self.batches.popleft()]
        steps = taken[0].steps
        while (
            self.batches
            and len(taken) < most_batches
            and steps + self.batches[0].steps <= most_steps
        ):
            taken.append(self.batches.popleft())
            steps += taken[-1].steps
        self.steps -= steps
        return taken

    def put_back(self, batch: _Batch) -> None:
        self.batches.appendleft(batch)
        self.steps += batch.steps


@dataclass
class RecordedDomain(Domain):
    observations: ObservationLayout
    actions: ActionSpec
    recorded: Sequence[Episode]

    def steps_left(self) -> int:
        return 0

    def falls_left(self) -> int:
        return 0

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        raise InputError("This method needs a live environment, but was given a recording.")
