"""Running requested episodes in real environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from functools import partial
from itertools import cycle, groupby, islice
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.batched import Batched, as_gymnasium
from tail_dist.rollout.lane import OLD_GYM, Lane
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.spaces import action_spec, observation_layout
from tail_dist.stopping import STEP_SECONDS, stop_if_signalled, undisturbed


class Role(IntEnum):
    """Whose episodes these are. No two roles share a reset seed."""

    SOURCE = 0
    TARGET = 1
    SCORER = 2

    @property
    def lanes(self) -> int:
        """Environments that share one policy call. A target may be the only robot there is."""
        return 1 if self is Role.TARGET else 16


def batches(
    requests: Sequence[EpisodeRequest], role: Role, width: int = 1
) -> Iterator[list[EpisodeRequest]]:
    """Split requests into the units that `Runner.run` takes.

    A policy's rounding depends on its batch, and so may a batched simulator's resets. So the split
    never depends on the number of workers.
    """

    def kind(request: EpisodeRequest) -> tuple[Any, ...]:
        drive = request.behaviour
        return (drive.policy, drive.deterministic) if isinstance(drive, Drive) else ()

    for driven, alike in groupby(requests, kind):
        run, size = list(alike), role.lanes if driven and width == 1 else width
        yield from (run[at : at + size] for at in range(0, len(run), size))


class Runner:
    """Owns a domain's environments, of which it uses only the spaces, reset, step and close."""

    def __init__(
        self, make_env: Callable[[], gym.Env], role: Role, policies: Sequence[Policy] = ()
    ) -> None:
        self.role = role
        self.policies = policies
        self.before_moving: Callable[[], None] = stop_if_signalled
        """Called before each reset and step, which it may prevent by raising."""
        self._is_in_step = False
        self._make_env = make_env
        self._envs: list[gym.Env] = []
        self._can_open_more = True
        self._lanes: list[Lane] = []
        try:
            with undisturbed(STEP_SECONDS):
                self._envs.append(self._open())
            self.observations = observation_layout(self._envs[0].observation_space)
            self.actions = action_spec(self._envs[0].action_space)
        except BaseException:
            self.close()
            raise
        shape = self.observations.fields[0].shape
        self.vector_shape = shape if len(shape) == 1 and not self.observations.is_dict else None
        first = self._envs[0]
        self.action_space = first.action_space
        self.width = first.width if isinstance(first, Batched) and role is not Role.TARGET else 1
        """How many episodes its simulator runs at once. A target runs one."""

    @property
    def environment(self) -> gym.Env:
        return self._envs[0]

    def run(self, batch: Sequence[EpisodeRequest]) -> list[Episode]:
        """One episode for each request of one of `batches`."""
        lanes = self._lanes = []
        self._is_in_step = False
        with undisturbed(STEP_SECONDS):
            driven = isinstance(batch[0].behaviour, Drive)
            count = len(self._environments(len(batch) if driven else 1)) * self.width
            for at in range(0, len(batch), count):
                self._start(batch[at : at + count])
                (self._drive if driven else self._play)(lanes[at:])
        return self.latest_episodes()

    def latest_episodes(self) -> list[Episode]:
        """Those of the last `run`, as far as they got."""
        return [lane.episode() for lane in self._lanes]

    def unseen_steps(self) -> int:
        """The steps that the last `run` took, or after an error may have, and no episode holds."""
        return self._is_in_step + sum(lane.unseen_steps for lane in self._lanes)

    def close(self) -> None:
        with undisturbed(), ExitStack() as stack:
            while self._envs:
                stack.callback(self._envs.pop().close)

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        """Name the environment as the cause of whatever it raises."""
        try:
            yield
        except TailDistError:
            raise
        except Exception as error:
            raise InputError(
                f"The {self.role.name.lower()} environment raised {type(error).__name__} "
                f"{doing}: {error}"
            ) from error

    def _open(self) -> gym.Env:
        with self.blamed("when it was created"):
            env = as_gymnasium(self._make_env())
        if not all(hasattr(env, name) for name in ("observation_space", "action_space", "step")):
            raise InputError(
                f"The {self.role.name.lower()}'s factory returned {type(env).__name__}, "
                "not a Gymnasium environment. Shimmy wraps dm_env's and the old Gym's."
            )
        return env

    def _environments(self, count: int) -> list[gym.Env]:
        """Up to `count`, as far as the simulator allows."""
        while len(self._envs) < count and self._can_open_more:
            first = getattr(self._envs[0], "unwrapped", self._envs[0])
            self._can_open_more = False
            if isinstance(first, Batched):
                break
            # Some simulators allow one instance a process, and `lambda: env` has only one.
            with suppress(InputError):
                env = self._open()
                if getattr(env, "unwrapped", env) is not first:
                    self._envs.append(env)
                    self._can_open_more = True
        return self._envs[:count]

    def _drive(self, lanes: Sequence[Lane]) -> None:
        drive = lanes[0].drive
        policy = self.policies[drive.policy] if isinstance(drive.policy, int) else drive.policy
        rng = None if drive.deterministic else lanes[0].rng
        state = None
        # Finished lanes keep their row, so that a recurrent state stays aligned.
        seen = np.stack([lane.seen() for lane in lanes])
        while running := [row for row, lane in enumerate(lanes) if not lane.done]:
            actions, state = policy.act(seen, state, rng)
            if not np.isfinite(actions[running]).all():
                raise InputError("The policy gave a NaN or infinite action.")
            self._step(lanes, {row: lanes[row].sent(actions[row]) for row in running})
            for row in running:
                seen[row] = lanes[row].seen()

    def _play(self, lanes: Sequence[Lane]) -> None:
        while actions := {row: lane.scripted() for row, lane in enumerate(lanes) if not lane.done}:
            self._step(lanes, actions)

    def _start(self, requests: Sequence[EpisodeRequest]) -> None:
        seeds = [len(Role) * request.seed + self.role for request in requests]
        if self.width > 1:
            self.before_moving()
            with self.blamed("in reset"):
                starts = self._batched.reset_all(list(islice(cycle(seeds), self.width)))
            self._lanes += map(partial(Lane, self), requests, starts)
            return
        for env, request, seed in zip(self._envs, requests, seeds, strict=False):
            self.before_moving()
            with self.blamed("in reset"):
                start = env.reset(seed=seed)
            if not (isinstance(start, tuple | list) and len(start) == 2):
                raise InputError(
                    f"The {self.role.name.lower()}'s reset must return (observation, info). "
                    f"{OLD_GYM}"
                )
            self._lanes.append(Lane(self, request, start[0]))

    def _step(self, lanes: Sequence[Lane], actions: dict[int, Any]) -> None:
        """One step for each of these rows."""
        if self.width > 1:
            sent = {row: lanes[row].prepared(action) for row, action in actions.items()}
            # The copies that have no episode must step too.
            idle = next(iter(sent.values()))
            every = np.array([sent.get(row, idle) for row in range(self.width)])
            steps = self._moved(self._batched.step_all, every, lanes[min(sent)])
            for row in sent:
                lanes[row].record(steps[row])
            self._is_in_step = False
            return
        for row, action in actions.items():
            lane = lanes[row]
            lane.record(self._moved(self._envs[row].step, lane.prepared(action), lane))
            self._is_in_step = False

    def _moved(self, step: Callable[[Any], Any], action: Any, lane: Lane) -> Any:
        self.before_moving()
        self._is_in_step = True
        try:
            return step(action)
        except Exception:
            with self.blamed(f"at step {len(lane.actions) + 1}"):
                raise

    @property
    def _batched(self) -> Batched:
        return cast(Batched, self._envs[0])
