"""The binary tree of the paper's Figure 1."""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.errors import InputError

LEFT, RIGHT = 0, 1
BEST_PATH = (RIGHT, LEFT, RIGHT)
INVERTED_LABELS = ({"kind": "sign"}, {"kind": "offset", "amount": 1})
"""The distortion of Figure 1."""


class Tree(gym.Env):
    """Descend three levels, seeing only each node's label. One leaf of the eight pays 1.

    The root and left children are labelled 0, right children 1. The rule "right at 0, left at 1"
    therefore reaches the best leaf.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self._path: tuple[int, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._path = ()
        return np.zeros(1, dtype=np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in (LEFT, RIGHT):
            raise InputError(f"The tree's actions are 0 (left) and 1 (right), not {action}.")
        self._path += (int(action),)
        at_leaf = len(self._path) >= len(BEST_PATH)
        label = np.array([action], dtype=np.float32)
        return label, float(self._path == BEST_PATH), at_leaf, False, {}
