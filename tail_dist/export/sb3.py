"""An undo map in Stable-Baselines3."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from tail_dist.envs.spaces import sent_actions
from tail_dist.envs.undo import source_spaces
from tail_dist.maps import UndoMap


class VecUndoDistortion(VecEnvWrapper):
    """Show the source's observations and take its actions. VecNormalize goes outside this.

    Pass the model's `observation_space` wherever the library compares bounds, as `load` does.
    """

    def __init__(
        self, venv: VecEnv, undo: UndoMap, observation_space: gym.Space | None = None
    ) -> None:
        spaces = source_spaces(undo, venv.observation_space, venv.action_space, observation_space)
        super().__init__(venv, *spaces)
        self.undo, self._running = undo, undo.start()

    def reset(self) -> Any:
        self._running = self.undo.start()
        return self._running(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(sent_actions(self._running, actions, self.action_space))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for lane, info in enumerate(infos):
            if "terminal_observation" in info:
                info["terminal_observation"] = self._running.branch(lane)(
                    info["terminal_observation"]
                )
        self._running.restart(np.flatnonzero(dones))
        return self._running(observations), rewards, dones, infos
