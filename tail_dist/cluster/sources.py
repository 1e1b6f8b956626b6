"""The source's actors. There may be one for each core, however few robots there are."""

import math
import time
from typing import Any

import ray
from ray.exceptions import RayError

from tail_dist.cluster.embedded import usable_cpus
from tail_dist.cluster.placement import LEAST, Placement
from tail_dist.cluster.rollouts import ActorPool, RolloutActors
from tail_dist.rollout.pools import Delivery, Environments, Work

STARTING_SECONDS = 2
"""About what an actor takes to start. More are started after each such wait for the source."""
GROWTH = 4
BYTES_AN_ACTOR = 2**30


class SourceActors(RolloutActors):
    """The first takes turns with the learner, and so reserves no core and always finds room.

    The others get work once they have opened the source. Nothing waits for them, and an episode
    is the same on any of them.
    """

    def __init__(self, environments: Environments, placement: Placement, count: int | None) -> None:
        """With no `count`, their number grows with the work, up to the cluster's free cores."""
        self._wanted, self._may_grow = count or 1, count is None
        self._started, self._waited = 1, 0.0
        self._joining: dict[ray.ObjectRef, Any] = {}
        super().__init__(environments, placement, 1)

    @property
    def size(self) -> int:
        for answer in ray.wait(list(self._joining), timeout=0)[0] if self._joining else ():
            self._join(self._joining.pop(answer), answer)
        return len(self.actors)

    def pool(self, name: str) -> ActorPool:
        pool = super().pool(name)
        # A batched simulator is large, and spreads its episodes itself.
        self._may_grow &= pool.width == 1
        return pool

    def submit(self, ticket: int, name: str, work: Work) -> None:
        # Not sooner: the learner and the target's actors have the first choice of cores.
        if self._may_grow and self._waited > STARTING_SECONDS and not self._joining:
            self._wanted, self._waited = min(GROWTH * self._started, self._room()), 0.0
        if self._wanted > self._started:
            self._add(self._wanted - self._started, name)
        super().submit(ticket, name, work)

    def wait(self) -> tuple[int, Delivery]:
        began = time.monotonic()
        delivered = super().wait()
        self._waited += time.monotonic() - began
        return delivered

    def close(self) -> None:
        for actor in self._joining.values():
            ray.kill(actor)
        super().close()

    def _options(self, slot: int, cpus: float = 0) -> dict[str, Any]:
        return self._placement.source_options(slot, cpus)

    def _add(self, count: int, name: str) -> None:
        share = min(ray.available_resources().get("CPU", 0) / count, 1)
        for slot in range(self._started, self._started + count):
            actor = self._start(self._options(slot, math.floor(share / LEAST) * LEAST))
            self._joining[actor.spaces.remote(name)] = actor
        self._started += count

    def _join(self, actor: Any, answer: ray.ObjectRef) -> None:
        """One whose node cannot open the source is left out."""
        try:
            has_opened = not isinstance(ray.get(answer), BaseException)
        except RayError:
            has_opened = False
        if has_opened:
            self.actors.append(actor)
        else:
            ray.kill(actor)

    def _room(self) -> int:
        """The cores that are free or ours, as far as memory allows."""
        free, ours = ray.available_resources(), self._placement.bundles
        cores = free.get("CPU", 0) + sum(each["CPU"] for each in ours) + self._started - 1
        if sum(node["Alive"] for node in ray.nodes()) == 1:
            cores = min(cores, usable_cpus())
        return int(min(cores, free.get("memory", 0) / BYTES_AN_ACTOR))
