"""The grid world as a camera sees it, with a random start and a goal that is known by colour."""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs.grid import MOVES, SIZE
from tail_dist.errors import InputError

CELL = 4
"""Pixels along a cell's side. A wall one cell thick surrounds the grid."""
WALL, FLOOR, AGENT = (120, 110, 100), (20, 20, 30), (150, 220, 255)
SQUARES = {"green": (40, 200, 60), "red": (200, 40, 40)}


class ColourGrid(gym.Env):
    """Walk to the square of the `goal`'s colour, at a reward of -1 a step. The other is a decoy.

    With `dense`, the reward is instead 1 for a step towards the goal, and -1 for any other.
    """

    def __init__(self, goal: str = "green", dense: bool = False) -> None:
        if goal not in SQUARES:
            raise InputError(f"goal must be {' or '.join(SQUARES)}, not {goal!r}.")
        self.goal, self.dense = goal, dense
        side = (SIZE + 2) * CELL
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._empty = np.full((side, side, 3), WALL, dtype=np.uint8)
        self._empty[CELL:-CELL, CELL:-CELL] = FLOOR
        self._cell = (0, 0)
        self._squares: dict[str, tuple[int, int]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.choice(SIZE**2, 1 + len(SQUARES), replace=False).tolist()
        self._cell, *squares = (divmod(place, SIZE) for place in places)
        self._squares = dict(zip(SQUARES, squares, strict=True))
        return self._frame(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(MOVES):
            raise InputError(f"The grid's actions are 0 to {len(MOVES) - 1}, not {action}.")
        before = self._distance()
        x, y = self._cell[0] + MOVES[action][0], self._cell[1] + MOVES[action][1]
        if 0 <= x < SIZE and 0 <= y < SIZE:
            self._cell = (x, y)
        reward = 1.0 if self.dense and self._distance() < before else -1.0
        return self._frame(), reward, self._distance() == 0, False, {}

    def _distance(self) -> int:
        (x, y), (goal_x, goal_y) = self._cell, self._squares[self.goal]
        return abs(x - goal_x) + abs(y - goal_y)

    def _frame(self) -> np.ndarray:
        frame = self._empty.copy()
        squares = [(cell, SQUARES[name]) for name, cell in self._squares.items()]
        for (x, y), colour in (*squares, (self._cell, AGENT)):
            frame[CELL * (y + 1) : CELL * (y + 2), CELL * (x + 1) : CELL * (x + 2)] = colour
        return frame
