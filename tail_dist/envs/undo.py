"""Wrappers that make a target environment look like the source."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from tail_dist.envs.spaces import chosen_action_space, sent_actions, widest_space
from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.rollout.spaces import observation_layout


class UndoDistortion(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Show the source's observations, and take the source's actions.

    The declared observation space has the source's shape and no bounds. Pass the source's own as
    `observation_space` for a library that compares bounds, as Stable-Baselines3's `load` does.
    """

    def __init__(
        self, env: gym.Env, undo: UndoMap, observation_space: gym.Space | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, undo=undo, observation_space=observation_space
        )
        gym.Wrapper.__init__(self, env)
        self.undo, self._running = undo, undo.start()
        self.observation_space, self.action_space = source_spaces(
            undo, env.observation_space, env.action_space, observation_space
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._running = self.undo.start()
        return self._running(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        action = sent_actions(self._running, action, self.action_space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._running(observation), reward, terminated, truncated, info


class VectorUndoDistortion(gym.vector.VectorWrapper):
    """`UndoDistortion` for a vector environment, with one call of the map for the whole batch."""

    def __init__(
        self, env: gym.vector.VectorEnv, undo: UndoMap, observation_space: gym.Space | None = None
    ) -> None:
        super().__init__(env)
        self.undo, self._running = undo, undo.start()
        self._undone = np.zeros((env.num_envs, undo.source.size))
        self._restarting = np.zeros(env.num_envs, dtype=bool)
        self.single_observation_space, self.single_action_space = source_spaces(
            undo, env.single_observation_space, env.single_action_space, observation_space
        )
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # Read first, since Gymnasium takes the mask out of the options.
        lanes = (options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool))
        first: tuple[Any, dict[str, Any]] = super().reset(seed=seed, options=options)
        # The other lanes show their latest observation again, which the map has already had.
        fresh = self.undo.start()
        self._undone[lanes] = fresh.observation(self.undo.target.flatten(first[0]))[lanes]
        if self.undo.program.size and fresh.memory is not None and self._running.memory is not None:
            fresh.memory[~lanes] = self._running.memory[~lanes]
        self._running, self._restarting[lanes] = fresh, False
        return self.undo.source.unflatten(self._undone), first[1]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        running = self._running
        step: tuple[Any, ...] = self.env.step(
            sent_actions(running, actions, self.single_action_space)
        )
        observations, rewards, terminated, truncated, info = step
        ended = np.logical_or(terminated, truncated)
        if "final_obs" in info:
            # With same-step autoreset, an episode's last observation travels in the info.
            info = {**info, "final_obs": info["final_obs"].copy()}
            for lane in np.flatnonzero(info["_final_obs"]):
                info["final_obs"][lane] = running.branch(lane)(info["final_obs"][lane])
        mode = AutoresetMode(self.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        running.restart(ended if mode is AutoresetMode.SAME_STEP else self._restarting)
        self._restarting = ended & (mode is AutoresetMode.NEXT_STEP)
        self._undone = np.array(running.observation(self.undo.target.flatten(observations)))
        return self.undo.source.unflatten(self._undone), rewards, terminated, truncated, info


def source_spaces(
    undo: UndoMap, observations: gym.Space, actions: gym.Space, declared: gym.Space | None
) -> tuple[gym.Space, gym.Space]:
    sides = [("takes", undo.target, "the environment gives", observations)]
    if declared is not None:
        sides.append(("gives", undo.source, "observation_space is", declared))
    for verb, layout, other, space in sides:
        shapes = {field.path: field.shape for field in observation_layout(space).fields}
        if any(shapes.get(field.path) != field.shape for field in layout.fields):
            raise InputError(f"The map {verb} {widest_space(layout)}, but {other} {space}.")
    actions = chosen_action_space(actions, undo)
    return widest_space(undo.source) if declared is None else declared, actions
