"""A driver with an exported patch applied, to try the patch before anyone edits the real one."""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions.base import DistortObservation, robot_of
from tail_dist.envs.spaces import mapped_action_space, widest_space
from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, Chain
from tail_dist.maps.patch import read_patch


class PatchDriver(DistortObservation):
    """Make the changes that the patch.yaml at `path` lists."""

    def __init__(self, env: gym.Env, path: str) -> None:
        super().__init__(env, path=path)
        patch = read_patch(str(path))
        affine, wrap = patch.observation_map()
        if affine.weight.shape[1] != self.size:
            raise InputError(
                f"The patch is for {affine.weight.shape[1]} channels, but there are {self.size}."
            )
        if patch.missing:
            self.outer = ObservationLayout.vector(affine.outputs, "float64")
            self.observation_space = widest_space(self.outer)
        back = np.linalg.pinv(affine.weight)
        self.forward, self.backward = Chain([affine, wrap]), AffineMap(back, -back @ affine.bias)
        self._motors = patch.action_map()
        self.undo = self._motors and self._motors.inverse()
        if self._motors is not None:
            mapped_action_space(env.action_space, self._motors)
        self._echo, self._units = np.arange(0), np.zeros(0)
        if patch.feed_back:
            robot = robot_of(env.unwrapped)
            self._echo = robot.channels_of("last_action")
            self._units = robot.scales[self._echo]
        self.forget()

    def forget(self) -> None:
        self._chosen: Any = 0

    def step(self, action: Any) -> Any:
        self._chosen = np.array(action)
        return super().step(action if self._motors is None else self._motors(action))

    def sense(self, channels: np.ndarray) -> np.ndarray:
        shown = self.forward(channels)
        if self._echo.size:
            shown[self._echo] = self._units * self._chosen
        return shown
