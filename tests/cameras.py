"""Two tasks that are seen as pixels, with policies that need no training."""

import gymnasium as gym
import numpy as np
from scipy import ndimage

from tail_dist.envs.colour_grid import AGENT, CELL, SQUARES


def grid(**arguments):
    return gym.make("tail_dist.envs:ColourGrid-v0", **arguments)


def seek(frames, goal="green"):
    """Walk from the cell whose tint is most like the agent's towards that most like the goal's."""
    cells = np.asarray(frames, dtype=np.float32)[
        :, CELL + 1 : -CELL : CELL, CELL + 1 : -CELL : CELL
    ]

    def place(colour):
        tints = cells - colour - (cells - colour).mean(axis=3, keepdims=True)
        nearest = np.abs(tints).sum(axis=3).reshape(len(cells), -1).argmin(axis=1)
        return np.array(np.divmod(nearest, cells.shape[2]))

    down, right = place(SQUARES[goal]) - place(AGENT)
    return np.where(np.abs(right) > np.abs(down), right > 0, 2 + (down > 0))


class Ball(gym.Env):
    """Push a soft ball to the middle of a wide, textured scene. No frame ever recurs."""

    size = np.array([20, 28])
    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Box(0, 1, (3, *size), np.float32)
    scene = 0.5 * ndimage.zoom(np.random.default_rng(0).random((3, 5, 7)), (1, 4, 4), order=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(2, self.size - 3), 0
        return self.frame(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + action, 2, self.size - 3), self.steps + 1
        return self.frame(), -np.abs(self.place - self.size / 2).sum(), False, self.steps == 20, {}

    def frame(self):
        squares = ((np.indices(self.size) - self.place[:, None, None]) ** 2).sum(axis=0)
        ball = np.exp(-squares / 4)
        colour = np.array([1, 0.8, 0.1])[:, None, None]
        return (self.scene * (1 - ball) + ball * colour).astype(np.float32)


def centre_ball(frames):
    weights = np.maximum(frames[:, 0] - 0.6, 0) + 1e-9
    place = np.einsum("nij,kij->nk", weights, np.indices(Ball.size)) / weights.sum((1, 2))[:, None]
    return np.clip(Ball.size / 2 - place, -1, 1)
