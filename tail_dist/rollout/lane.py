"""One episode in progress: what is sent at each step, and what is kept of the answer."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.rollout.final_steps import final_observation
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

if TYPE_CHECKING:
    from tail_dist.rollout.runner import Runner

STEPS_OUT, FIRST_STEPS = 5, 20
"""An episode is cut after so many steps outside its envelope, but never within its first few."""
OLD_GYM = "An environment for the old Gym needs Gymnasium's API, which the package shimmy adds."


class Lane:
    def __init__(self, runner: "Runner", request: EpisodeRequest, start: Any) -> None:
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
