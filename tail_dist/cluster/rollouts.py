"""Rollout actors: thin shells round `Runner`, replaced when they die or hang."""

import pickle
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import cloudpickle
import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError

from tail_dist.cluster.parcels import Parcel
from tail_dist.cluster.placement import Placement
from tail_dist.cluster.threads import threads_limited
from tail_dist.cluster.waiting import awaited, first_ready
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError, TailDistError
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.pools import Delivery, Environments, Work, WorkerLost, deliver, steps_of
from tail_dist.rollout.runner import Role, Runner
from tail_dist.stopping import (
    STEP_SECONDS,
    StopFile,
    stop_file,
    stop_if_signalled,
    stopped_with,
    undisturbed,
)

CLOSING_SECONDS = 15


class RolloutActor:
    """Opens each environment when it is first used. Results travel as bytes, to stay writable."""

    def __init__(self, environments: Parcel, threads: int, driver: StopFile | None) -> None:
        self._driver, self._context = driver, ray.get_runtime_context()
        self._environments, self._stack = cache(environments.open), ExitStack()
        self._stack.enter_context(threads_limited(threads))
        self._runners: dict[str, Runner] = {}
        self._policies: Sequence[Policy] | InputError = ()
        self._latest = -1, b""

    def ready(self) -> None:
        pass

    def use_policies(self, policies: Parcel) -> None:
        """Nobody waits for this call, so an error is kept for the next `run`."""
        try:
            self._policies = policies.open()
        except InputError as error:
            self._policies = error

    def spaces(self, name: str) -> Any:
        try:
            runner = self._runner(name)
        except InputError as error:
            return portable(error)
        return runner.observations, runner.actions, runner.width

    def run(self, number: int, name: str, work: bytes) -> bytes:
        with suppress(KeyboardInterrupt), stopped_with(self._driver), undisturbed(STEP_SECONDS):
            delivery = self._deliver(name, pickle.loads(work))
            if delivery.error is not None:
                delivery.error = portable(delivery.error)
            self._latest = number, pickle.dumps(delivery)
        return self.salvage(number)

    def salvage(self, number: int) -> bytes:
        """What a cancelled call came to. Ray drops its result."""
        return self._latest[1] if self._latest[0] == number else pickle.dumps(Delivery())

    def close(self) -> None:
        self._stack.close()

    def _stop_if_recalled(self) -> None:
        stop_if_signalled()
        if self._context.is_canceled():
            raise KeyboardInterrupt

    def _deliver(self, name: str, work: Work) -> Delivery:
        if isinstance(self._policies, InputError):
            return Delivery(error=self._policies)
        try:
            runner = self._runner(name)
        except InputError as error:
            return Delivery(error=error)
        runner.policies = self._policies
        return deliver(runner, work)

    def _runner(self, name: str) -> Runner:
        if name not in self._runners:
            self._runners[name] = Runner(*self._environments()[name])
            self._runners[name].before_moving = self._stop_if_recalled
            self._stack.callback(self._runners[name].close)
        return self._runners[name]


def portable(error: BaseException) -> BaseException:
    """An error that any process can unpickle, with the traceback of one that is a surprise."""
    if isinstance(error, TailDistError):
        return (InputError if isinstance(error, InputError) else TailDistError)(str(error))
    return RuntimeError("An actor failed:\n" + "".join(traceback.format_exception(error)))


@dataclass
class _Call:
    ticket: int
    number: int
    slot: int
    steps: int
    deadline: float


class RolloutActors:
    def __init__(self, environments: Environments, placement: Placement, count: int) -> None:
        self._environments, self._placement = environments, placement
        self._rollout_seconds = placement.settings.rollout_seconds
        self._parcel = ray.put(Parcel(dict(environments)))
        self._policies = ray.put(Parcel([]))
        self.actors = [self._start(self._options(slot)) for slot in range(count)]
        self._unproven = set(range(count))
        self._calls: dict[ray.ObjectRef, _Call] = {}
        self._count = 0

    @property
    def size(self) -> int:
        return len(self.actors)

    def use_policies(self, policies: Sequence[Policy]) -> None:
        self._policies = ray.put(Parcel(list(policies)))
        for actor in self.actors:
            actor.use_policies.remote(self._policies)

    def pool(self, name: str) -> "ActorPool":
        for attempt in (1, 2):
            try:
                answer = self._ready(0).spaces.remote(name)
                spaces = awaited(answer, self._rollout_seconds)
                break
            except (RayActorError, GetTimeoutError) as error:
                if attempt == 2:
                    raise InputError(
                        f"The {name} environment hangs, or kills its process, when it is created."
                    ) from error
                self._replace(0)
        if isinstance(spaces, BaseException):
            raise spaces
        return ActorPool(self, name, self._environments[name][1], *spaces)

    def submit(self, ticket: int, name: str, work: Work) -> None:
        busy = {call.slot for call in self._calls.values()}
        # In turn, so that a lone request does not always fall to the same actor.
        slots = [(self._count + step) % len(self.actors) for step in range(len(self.actors))]
        slot = next(slot for slot in slots if slot not in busy)
        self._count += 1
        answer = self._ready(slot).run.remote(self._count, name, cloudpickle.dumps(work))
        deadline = time.monotonic() + self._rollout_seconds * max(map(len, work))
        self._calls[answer] = _Call(ticket, self._count, slot, steps_of(work), deadline)

    def wait(self) -> tuple[int, Delivery]:
        oldest = next(iter(self._calls))
        patience = max(self._calls[oldest].deadline - time.monotonic(), 0)
        done = first_ready(list(self._calls), patience)
        answer = oldest if done is None else done
        cause = f"It took over cluster.rollout_seconds ({self._rollout_seconds:g})."
        if done is not None:
            try:
                delivery = pickle.loads(ray.get(answer))
                return self._calls.pop(answer).ticket, delivery
            except RayError as error:
                cause = f"It died: {str(error).strip().splitlines()[-1]}"
        call = self._calls.pop(answer)
        self._replace(call.slot)
        return call.ticket, Delivery(lost=call.steps, error=WorkerLost(cause))

    def recall(self) -> dict[int, Delivery]:
        calls, self._calls = self._calls, {}
        for answer in calls:
            ray.cancel(answer)
        deliveries = {}
        deadline = time.monotonic() + CLOSING_SECONDS
        for call in calls.values():
            answer = self.actors[call.slot].salvage.remote(call.number)
            # Where nothing comes back, the ticket's whole reservation stands.
            with suppress(RayError):
                patience = max(deadline - time.monotonic(), 0.1)
                deliveries[call.ticket] = pickle.loads(ray.get(answer, timeout=patience))
        return deliveries

    @undisturbed()
    def close(self) -> None:
        opened = [actor for slot, actor in enumerate(self.actors) if slot not in self._unproven]
        try:
            closing = [actor.close.remote() for actor in opened]
            ray.wait(closing, num_returns=max(len(closing), 1), timeout=CLOSING_SECONDS)
        finally:
            for actor in self.actors:
                ray.kill(actor)

    def _options(self, slot: int) -> dict[str, Any]:
        return self._placement.worker_options(slot)

    def _start(self, options: dict[str, Any]) -> Any:
        actor = (
            ray.remote(RolloutActor)
            .options(**options)
            .remote(self._parcel, self._placement.worker_threads, stop_file())
        )
        actor.use_policies.remote(self._policies)
        return actor

    def _replace(self, slot: int) -> None:
        # The old one must be gone first: it may hold the only robot.
        ray.kill(self.actors[slot])
        with suppress(RayError):
            ray.get(self.actors[slot].ready.remote(), timeout=CLOSING_SECONDS)
        self._placement = self._placement.for_replacements
        self.actors[slot] = self._start(self._options(slot))
        self._unproven.add(slot)

    def _ready(self, slot: int) -> Any:
        """The slot's actor, once it has started. If it died meanwhile, its next call says so."""
        if slot in self._unproven:
            with suppress(RayActorError):
                self._placement.wait_for(self.actors[slot].ready.remote(), "a rollout actor")
            self._unproven.remove(slot)
        return self.actors[slot]


class ActorPool:
    """One of the actors' environments. Pools share their actors, so one collects at a time."""

    def __init__(
        self,
        actors: RolloutActors,
        name: str,
        role: Role,
        observations: ObservationLayout,
        actions: ActionSpec,
        width: int,
    ) -> None:
        self._actors, self._name = actors, name
        self.role, self.observations, self.actions = role, observations, actions
        self.width = width

    @property
    def size(self) -> int:
        return self._actors.size

    def submit(self, ticket: int, work: Work) -> None:
        self._actors.submit(ticket, self._name, work)

    def wait(self) -> tuple[int, Delivery]:
        return self._actors.wait()

    def recall(self) -> dict[int, Delivery]:
        return self._actors.recall()
