"""Wrappers that make a target environment look like the source."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from tail_dist.envs.spaces import map_actions, mapped_action_space, widest_space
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
        self.undo = undo
        self.observation_space, self.action_space = source_spaces(
            undo, env.observation_space, env.action_space, observation_space
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.undo(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.undo.action_map is not None:
            action = map_actions(self.undo.action_map, action, self.action_space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.undo(observation), reward, terminated, truncated, info


class VectorUndoDistortion(gym.vector.VectorWrapper):
    """`UndoDistortion` for a vector environment, with one call of the map for the whole batch."""

    def __init__(
        self, env: gym.vector.VectorEnv, undo: UndoMap, observation_space: gym.Space | None = None
    ) -> None:
        super().__init__(env)
        self.undo = undo
        self.single_observation_space, self.single_action_space = source_spaces(
            undo, env.single_observation_space, env.single_action_space, observation_space
        )
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        first: tuple[Any, dict[str, Any]] = super().reset(seed=seed, options=options)
        return self.undo(first[0]), first[1]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self.undo.action_map is not None:
            actions = map_actions(self.undo.action_map, actions, self.single_action_space)
        step: tuple[Any, ...] = self.env.step(actions)
        observations, rewards, terminated, truncated, info = step
        if "final_obs" in info:
            # With same-step autoreset, an episode's last observation travels in the info.
            info = {**info, "final_obs": info["final_obs"].copy()}
            for lane in np.flatnonzero(info["_final_obs"]):
                info["final_obs"][lane] = self.undo(info["final_obs"][lane])
        return self.undo(observations), rewards, terminated, truncated, info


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
    if undo.action_map is not None:
        actions = mapped_action_space(actions, undo.action_map.inverse())
    return widest_space(undo.source) if declared is None else declared, actions
