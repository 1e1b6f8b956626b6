"""The grid world of the paper's section 4.1."""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs.arguments import number
from tail_dist.errors import InputError

SIZE = 8
GOAL = (SIZE - 1, SIZE - 1)
CELLS = np.array([(x, y) for x in range(SIZE) for y in range(SIZE)], dtype=np.float64)
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""Left, right, up and down. y grows downwards."""


class Grid(gym.Env):
    """Walk from (0, 0) to (7, 7), at a reward of -1 a step. The observation is (x, y).

    With probability `slip`, a uniformly random action takes the chosen one's place.
    """

    def __init__(self, slip: float = 0.0) -> None:
        self.slip = number(slip, "slip")
        if not 0 <= self.slip <= 1:
            raise InputError(f"slip is a probability, from 0 to 1, not {slip}.")
        self.observation_space = gym.spaces.Box(0, SIZE - 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._cell = (0, 0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = (0, 0)
        return np.array(self._cell, dtype=np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise InputError(f"The grid's actions are 0 to {len(MOVES) - 1}, not {action}.")
        if self.slip and self.np_random.random() < self.slip:
            action = int(self.np_random.integers(len(MOVES)))
        x, y = self._cell[0] + MOVES[action][0], self._cell[1] + MOVES[action][1]
        if 0 <= x < SIZE and 0 <= y < SIZE:
            self._cell = (x, y)
        return np.array(self._cell, dtype=np.float32), -1.0, self._cell == GOAL, False, {}
