"""Running requested episodes in real environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from itertools import groupby
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError, TailDistError
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.spaces import action_spec, observation_layout
from tail_dist.stopping import STEP_SECONDS, stop_if_signalled, undisturbed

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


def batches(requests: Sequence[EpisodeRequest], role: Role) -> list[list[EpisodeRequest]]:
    """Split requests into the units that `Runner.run` takes.

    A policy's rounding depends on its batch, so the split never depends on the number of workers.
    """

    def kind(request: EpisodeRequest) -> tuple[Any, ...]:
        drive = request.behaviour
        return (drive.policy, drive.deterministic) if isinstance(drive, Drive) else ()

    runs = [list(run) for _, run in groupby(requests, kind)]
    return [run[at : at + role.lanes] for run in runs for at in range(0, len(run), role.lanes)]


class Runner:
    """Owns a domain's environments, of which it uses only the spaces, reset, step and close."""

    def __init__(
        self, make_env: Callable[[], gym.Env], role: Role, policies: Sequence[Policy] = ()
    ) -> None:
        self.role = role
        self.policies = policies
        self.before_moving: Callable[[], None] = stop_if_signalled
        """Called before each reset and step, which it may prevent by raising."""
        self.is_in_step = False
        """After an error: whether the environment may have taken a step that is in no episode."""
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
        self.action_space = self._envs[0].action_space

    def run(self, batch: Sequence[EpisodeRequest]) -> list[Episode]:
        """One episode for each request of one of `batches`."""
        lanes = self._lanes = []
        self.is_in_step = False
        with undisturbed(STEP_SECONDS):
            driven = isinstance(batch[0].behaviour, Drive)
            envs = self._environments(len(batch) if driven else 1)
            for at in range(0, len(batch), len(envs)):
                for env, request in zip(envs, batch[at:], strict=False):
                    lanes.append(_Lane(self, env, request))
                if driven:
                    self._drive(lanes[at:])
                else:
                    lanes[at].play_script()
        return self.latest_episodes()

    def latest_episodes(self) -> list[Episode]:
        """Those of the last `run`, as far as they got."""
        return [lane.episode() for lane in self._lanes]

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
            env = self._make_env()
        if not all(hasattr(env, name) for name in ("observation_space", "action_space", "step")):
            raise InputError(
                f"The {self.role.name.lower()}'s factory returned {type(env).__name__}, "
                "not a Gymnasium environment."
            )
        return env

    def _environments(self, count: int) -> list[gym.Env]:
        while len(self._envs) < count and self._can_open_more:
            env = self._open()
            # `lambda: env` gives the same simulator each time, which cannot run two episodes.
            first = self._envs[0]
            self._can_open_more = getattr(env, "unwrapped", env) is not getattr(
                first, "unwrapped", first
            )
            if self._can_open_more:
                self._envs.append(env)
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
            for row in running:
                lanes[row].step(lanes[row].sent(actions[row]))
                seen[row] = lanes[row].seen()


class _Lane:
    """One episode in progress."""

    def __init__(self, runner: Runner, env: gym.Env, request: EpisodeRequest) -> None:
        self.runner, self.env, self.request = runner, env, request
        self.rng = np.random.default_rng([request.seed, runner.role])
        undo = request.behaviour.undo if isinstance(request.behaviour, Drive) else None
        self.running = None if undo is None else undo.start()
        self.actions: list[np.ndarray] = []
        self.rewards: list[float] = []
        self.terminated = self.truncated = False
        runner.before_moving()
        with runner.blamed("in reset"):
            start = env.reset(seed=len(Role) * request.seed + runner.role)
        if not (isinstance(start, tuple | list) and len(start) == 2):
            raise InputError(
                f"The {runner.role.name.lower()}'s reset must return (observation, info). {OLD_GYM}"
            )
        self.observations = [self._checked(start[0], step=0)]

    @property
    def drive(self) -> Drive:
        assert isinstance(self.request.behaviour, Drive)
        return self.request.behaviour

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated or len(self.actions) >= self.request.max_steps

    def play_script(self) -> None:
        assert isinstance(self.request.behaviour, Script)
        for action in self.request.behaviour.actions:
            if self.done:
                break
            self.step(action)

    def seen(self) -> np.ndarray:
        """The latest observation as the policy gets it."""
        drive, channels = self.drive, self.observations[-1]
        if self.running is not None:
            channels = self.running.observation(channels)
        if drive.sensor_noise is not None:
            channels = channels + drive.sensor_noise * self.rng.standard_normal(len(channels))
        return np.asarray(channels, dtype=np.float64)

    def sent(self, action: np.ndarray) -> np.ndarray:
        """The policy's action as the environment gets it."""
        if self.running is None:
            return self._noisy(action)
        if self.running.undo.has_memory:
            # The map must remember the action that took effect.
            return self.running.action(self._noisy(action))
        return self._noisy(self.running.action(action))

    def _noisy(self, action: np.ndarray) -> np.ndarray:
        drive, spec = self.drive, self.runner.actions
        if not drive.action_noise:
            return action
        if spec.is_discrete:
            return spec.sample(self.rng, 1)[0] if self.rng.random() < drive.action_noise else action
        noise = drive.action_noise * spec.radius * self.rng.standard_normal(spec.size)
        return np.clip(action + noise, spec.low, spec.high)

    def step(self, action: Any) -> None:
        space = self.runner.action_space
        if self.runner.actions.is_discrete:
            action = sent = int(action)
        else:
            action = np.array(action, dtype=space.dtype).ravel()
            # A copy, since some environments clip their action in place.
            sent = action.reshape(space.shape).copy()
        step = len(self.actions) + 1
        self.runner.before_moving()
        self.runner.is_in_step = True
        with self.runner.blamed(f"at step {step}"):
            observation, reward, *endings, _ = self.env.step(sent)
        if len(endings) != 2:
            raise InputError(
                f"The {self.runner.role.name.lower()}'s step must return (observation, reward, "
                f"terminated, truncated, info), but gave {len(endings) + 3} values. {OLD_GYM}"
            )
        self.observations.append(self._checked(observation, step))
        self.actions.append(action)
        self.rewards.append(np.nan if reward is None else cast(float, reward))
        self.terminated, self.truncated = map(bool, endings)
        self.runner.is_in_step = False

    def _checked(self, observation: Any, step: int) -> np.ndarray:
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
        observations = np.stack(self.observations[: steps + 1])
        rewards = np.array(self.rewards, dtype=np.float64).reshape(steps)
        return Episode(observations, actions, rewards, self.terminated, self.truncated)
