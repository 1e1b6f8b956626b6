"""Running requested episodes in real environments."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from functools import cached_property, partial
from itertools import cycle, groupby, islice
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.batched import Batched, as_gymnasium
from tail_dist.rollout.final_steps import final_observation
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.spaces import action_spec, observation_layout
from tail_dist.stopping import STEP_SECONDS, stop_if_signalled, undisturbed

STEPS_OUT, FIRST_STEPS = 5, 20
"""An episode is cut after so many steps outside its envelope, but never within its first few."""
OLD_GYM = "An environment for the old Gym needs Gymnasium's API, which the package shimmy adds."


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
        self._lanes: list[_Lane] = []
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

    def _drive(self, lanes: Sequence["_Lane"]) -> None:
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

    def _play(self, lanes: Sequence["_Lane"]) -> None:
        while actions := {row: lane.scripted() for row, lane in enumerate(lanes) if not lane.done}:
            self._step(lanes, actions)

    def _start(self, requests: Sequence[EpisodeRequest]) -> None:
        seeds = [len(Role) * request.seed + self.role for request in requests]
        if self.width > 1:
            self.before_moving()
            with self.blamed("in reset"):
                starts = self._batched.reset_all(list(islice(cycle(seeds), self.width)))
            self._lanes += map(partial(_Lane, self), requests, starts)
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
            self._lanes.append(_Lane(self, request, start[0]))

    def _step(self, lanes: Sequence["_Lane"], actions: dict[int, Any]) -> None:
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

    def _moved(self, step: Callable[[Any], Any], action: Any, lane: "_Lane") -> Any:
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


class _Lane:
    """One episode in progress."""

    def __init__(self, runner: Runner, request: EpisodeRequest, start: Any) -> None:
        self.runner, self.request = runner, request
        undo = request.behaviour.undo if isinstance(request.behaviour, Drive) else None
        self.running = None if undo is None else undo.start()
        self.most_steps = request.max_steps
        if isinstance(request.behaviour, Script):
            self.most_steps = min(self.most_steps, len(request.behaviour.actions))
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.terminated = self.truncated = False
        self._steps_out = 0
        self.unseen_steps = 0
        """1 if the last step is left out, because the simulator did not show where it led."""
        self.observations = [self._checked(start, step=0)]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.request.seed, self.runner.role])

    @property
    def drive(self) -> Drive:
        assert isinstance(self.request.behaviour, Drive)
        return self.request.behaviour

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated or len(self.actions) >= self.most_steps

    def scripted(self) -> np.ndarray:
        """The script's next action."""
        script = cast(Script, self.request.behaviour)
        action = script.actions[len(self.actions)]
        return (
            action if script.feedback is None else action + script.feedback @ self.observations[-1]
        )

    def seen(self) -> np.ndarray:
        """The latest observation as the policy gets it."""
        drive, channels = self.drive, self.observations[-1]
        if self.running is not None:
            channels = self.running.observation(channels)
        if drive.envelope is not None:
            is_out = ((channels < drive.envelope[0]) | (channels > drive.envelope[1])).any()
            self._steps_out = self._steps_out + 1 if is_out else 0
            self.truncated |= self._steps_out >= STEPS_OUT and len(self.actions) >= FIRST_STEPS
        if drive.sensor_noise is not None:
            channels = channels + drive.sensor_noise * self.rng.standard_normal(len(channels))
        return np.asarray(channels, dtype=np.float64)

    def sent(self, action: np.ndarray) -> np.ndarray:
        """The policy's action as the environment gets it."""
        drive, spec = self.drive, self.drive.limits or self.runner.actions
        action = drive.overrides.get(len(self.actions), action)
        if drive.action_noise and spec.is_discrete:
            if self.rng.random() < drive.action_noise:
                action = spec.sample(self.rng, 1)[0]
        elif drive.action_noise:
            noise = drive.action_noise * spec.radius * self.rng.standard_normal(spec.size)
            action = spec.clip(action + noise)
        elif drive.limits is not None:
            action = spec.clip(action)
        return action if self.running is None else self.running.action(action)

    def prepared(self, action: Any) -> Any:
        """The action in the space's own shape and type. `record` then adds it to the episode."""
        if self.runner.actions.is_discrete:
            self._action: Any = int(action)
            return self._action
        space, spec = self.runner.action_space, self.runner.actions
        if spec.whole:
            action = np.rint(action).clip(spec.low, spec.high)
        self._action = np.array(action, dtype=space.dtype).reshape(space.shape)
        # A copy, since some environments clip their action in place.
        return self._action.copy()

    def record(self, step: Any) -> None:
        if not isinstance(step, tuple | list) or len(step) != 5:
            raise InputError(
                f"The {self.runner.role.name.lower()}'s step must return (observation, reward, "
                f"terminated, truncated, info), not {step!r:.80}. {OLD_GYM}"
            )
        observation, reward, terminated, truncated, info = step
        is_lost = False
        if (terminated or truncated) and observation is not None:
            layout = self.runner.observations
            observation = final_observation(layout, self.observations, observation, info)
            is_lost = observation is None
        if is_lost:
            self.unseen_steps = 1
            if self.rewards and reward is not None:
                self.rewards[-1] = self.rewards[-1] + reward  # So that the return is whole.
        else:
            self.observations.append(self._checked(observation, len(self.observations)))
            self.actions.append(self._action)
            self.rewards.append(np.nan if reward is None else reward)
        self.terminated, self.truncated = bool(terminated), bool(truncated)

    def _checked(self, observation: Any, step: int) -> np.ndarray:
        if type(observation) is np.ndarray and observation.shape == self.runner.vector_shape:
            # The usual case, at a fifth of the cost: a search replays millions of steps.
            channels = observation.astype(np.float64)
            if math.isfinite(channels.dot(channels)):
                return channels
        name, layout = self.runner.role.name.lower(), self.runner.observations
        try:
            channels = layout.flatten(observation).reshape(layout.size)
        except ValueError as error:
            raise InputError(
                f"The {name}'s observation at step {step} does not fit its space. {error}"
            ) from error
        if not np.isfinite(channels).all():
            bad = np.flatnonzero(~np.isfinite(channels)).tolist()
            raise InputError(
                f"The {name}'s observation at step {step} is NaN or infinite in channels {bad}."
            )
        stored = channels.astype(layout.stored_dtype, copy=False)
        if stored.dtype.kind != "f" and not np.array_equal(stored, channels):
            raise InputError(
                f"The {name}'s frame at step {step} holds values from {channels.min():g} to "
                f"{channels.max():g}, which its space's {stored.dtype} cannot. Correct the space."
            )
        return stored

    def episode(self) -> Episode:
        # Ctrl-C may come between a step's three appends.
        spec, steps = self.runner.actions, len(self.rewards)
        actions = (
            np.array(self.actions[:steps], dtype=np.int64)
            if spec.is_discrete
            else np.array(self.actions[:steps], dtype=np.float64).reshape(-1, spec.size)
        )
        observations = np.array(self.observations[: steps + 1])
        rewards = np.array(self.rewards, dtype=np.float64).reshape(steps)
        return Episode(observations, actions, rewards, self.terminated, self.truncated)
