"""The learner actor. A method runs whole inside it, and the driver serves its calls.

The driver owns the budget, the episodes and the checkpoints, so the learner needs no disk in
common with it, and nothing is lost when it dies.
"""

import importlib
import pickle
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import ray
from ray.exceptions import RayActorError

from tail_dist.cluster.embedded import usable_cpus
from tail_dist.cluster.parcels import Parcel
from tail_dist.cluster.placement import Placement
from tail_dist.cluster.rollouts import portable
from tail_dist.cluster.threads import best_device, threads_limited
from tail_dist.cluster.waiting import awaited
from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import TailDistError
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.rollout.requests import Domain, EpisodeRequest

Method = Callable[[Problem], Outcome]
MOST_ATTEMPTS = 4


@dataclass(frozen=True)
class _Call:
    """`problem.<part>.<method>(*arguments)`, for the driver to carry out."""

    part: str
    method: str
    arguments: tuple[Any, ...]

    @property
    def wants_reply(self) -> bool:
        return self.part != "reporter"


@dataclass(frozen=True)
class _Side:
    """What the learner knows of a domain without asking."""

    observations: ObservationLayout
    actions: ActionSpec
    recorded: Sequence[Episode]


class _Driver:
    """The driver as the method's thread sees it: its reporter, and its checkpoints."""

    def __init__(self) -> None:
        self.calls: queue.Queue[bytes] = queue.Queue()
        self.replies: queue.Queue[bytes] = queue.Queue()
        self.left: dict[str, tuple[int, int]] = {}
        """Each domain's steps and falls."""
        self._unanswered: deque[list[Any]] = deque()

    def call(self, part: str, method: str, *arguments: Any) -> Any:
        return self.send(part, method, *arguments)()

    def send(self, part: str, method: str, *arguments: Any) -> Callable[[], Any]:
        """The function waits for the reply. Replies come in the order of their calls."""
        call, answer = _Call(part, method, arguments), list[Any]()
        self.calls.put(cloudpickle.dumps(call))
        if not call.wants_reply:
            return lambda: None
        self._unanswered.append(answer)

        def wait() -> Any:
            while not answer:
                value, self.left = pickle.loads(self.replies.get())
                self._unanswered.popleft().append(value)
            if isinstance(answer[0], TailDistError):
                raise answer[0]
            return answer[0]

        return wait

    def phase(self, name: str) -> None:
        self.call("reporter", "phase", name)

    def metrics(self, values: Mapping[str, float], undo: UndoMap | None = None) -> None:
        self.call("reporter", "metrics", {name: float(values[name]) for name in values}, undo)

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.call("checkpoints", "load", name)

    def save(self, name: str, state: Mapping[str, np.ndarray]) -> None:
        self.call("checkpoints", "save", name, dict(state))


class _RemoteDomain:
    def __init__(self, driver: _Driver, part: str, side: _Side) -> None:
        self._driver, self._part = driver, part
        self.observations, self.actions = side.observations, side.actions
        self.recorded = side.recorded

    def steps_left(self) -> int:
        return self._driver.left[self._part][0]

    def falls_left(self) -> int:
        return self._driver.left[self._part][1]

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        return self.submit(requests)()

    def submit(self, requests: Sequence[EpisodeRequest]) -> Callable[[], list[Episode]]:
        return self._driver.send(self._part, "collect", list(requests))


class LearnerActor:
    def __init__(self, threads: int, gpus: float) -> None:
        self._threads, self._driver = min(threads, usable_cpus()), _Driver()
        # The import takes seconds, which pass while the driver checks the target.
        with threads_limited(self._threads):
            importlib.import_module("tail_dist.methods.run")
        self._device = best_device(gpus, self._driver.phase)

    def start(self, parcel: Parcel, recordings: bytes) -> None:
        threading.Thread(target=self._learn, args=(parcel, recordings), daemon=True).start()

    def exchange(self, replies: list[bytes]) -> list[bytes]:
        """Hand the method the replies to its last calls, and give its next ones."""
        for reply in replies:
            self._driver.replies.put(reply)
        calls = [self._driver.calls.get()]
        while not self._driver.calls.empty():
            calls.append(self._driver.calls.get())
        return calls

    def _learn(self, parcel: Parcel, recordings: bytes) -> None:
        driver = self._driver
        try:
            method, problem, driver.left = parcel.open()
            sides = pickle.loads(recordings)
            domains: dict[str, Any] = {
                part: _RemoteDomain(driver, part, side) for part, side in sides.items()
            }
            problem = replace(
                problem, **domains, reporter=driver, checkpoints=driver, device=self._device
            )
            with threads_limited(self._threads):
                driver.calls.put(cloudpickle.dumps(method(problem)))
        except BaseException as error:
            driver.calls.put(pickle.dumps(portable(error)))


class LearnerClient:
    """The driver's end."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.actor = self._start()

    def learn(self, method: Method, make_problem: Callable[[], Problem]) -> Outcome:
        """If the learner dies, a new one gets a new problem, which replays the episodes."""
        for _ in range(MOST_ATTEMPTS):
            problem = make_problem()
            try:
                return self._serve(method, problem)
            except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
                cause = str(error).strip().splitlines()[-1]
                problem.reporter.phase("Replacing the learner, which died")
                self.close()
                self._placement = self._placement.for_replacements
                self.actor = self._start()
        raise TailDistError(f"The learner died {MOST_ATTEMPTS} times. {cause}")

    def close(self) -> None:
        ray.kill(self.actor)

    def _start(self) -> Any:
        actor = ray.remote(LearnerActor).options(**self._placement.learner_options())
        return actor.remote(self._placement.learner_threads, self._placement.learner["GPU"])

    def _serve(self, method: Method, problem: Problem) -> Outcome:
        domains: dict[str, Domain] = {"source": problem.source, "target": problem.target}

        def left() -> dict[str, tuple[int, int]]:
            return {part: (each.steps_left(), each.falls_left()) for part, each in domains.items()}

        served: dict[str, Any] = dict.fromkeys([*domains, "reporter", "checkpoints"])
        parcel = Parcel((method, replace(problem, **served), left()))
        sides = {
            part: _Side(domain.observations, domain.actions, domain.recorded)
            for part, domain in domains.items()
        }
        self._placement.wait_for(
            self.actor.start.remote(parcel, pickle.dumps(sides)), "the learner"
        )
        replies: list[bytes] = []
        while True:
            calls, replies = awaited(self.actor.exchange.remote(replies)), []
            for call in map(pickle.loads, calls):
                if isinstance(call, Outcome):
                    return call
                if isinstance(call, BaseException):
                    raise call
                try:
                    value = getattr(getattr(problem, call.part), call.method)(*call.arguments)
                except TailDistError as error:
                    if not call.wants_reply:
                        raise
                    # The method may catch it, as it could with no Ray.
                    value = error
                if call.wants_reply:
                    replies.append(pickle.dumps((value, left())))
