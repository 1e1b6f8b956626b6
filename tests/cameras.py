"""A policy for the colour grid that needs no training, and quick ways to adapt it."""

import gymnasium as gym
import numpy as np

from tail_dist.envs.colour_grid import AGENT, CELL, SQUARES


def grid(**arguments):
    return gym.make("tail_dist.envs:ColourGrid-v0", **arguments)


def seek(frames, goal="green"):
    """Walk from the cell most like the agent towards the one most like the goal."""
    cells = np.asarray(frames, dtype=np.float32)[
        :, CELL + 1 : -CELL : CELL, CELL + 1 : -CELL : CELL
    ]

    def place(colour):
        nearest = np.abs(cells - colour).sum(axis=3).reshape(len(cells), -1).argmin(axis=1)
        return np.array(np.divmod(nearest, cells.shape[2]))

    down, right = place(SQUARES[goal]) - place(AGENT)
    return np.where(np.abs(right) > np.abs(down), right > 0, 2 + (down > 0))
