"""The body's orientation, as far as its IMU tells it. Two kinds of fault need it."""

import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.faults.structure import Structure


def orientation(structure: Structure, observations: np.ndarray, in_world: bool = False) -> Rotation:
    """From body to world, for each row: the tilt from gravity, and the heading from the gyro.

    The heading starts at 0, as it does in a simulator and in an IMU that has just been started.
    `in_world` says that the gyro is in the world's frame.
    """
    gyro, gravity = (observations[..., structure.vectors[name]] for name in ("gyro", "gravity"))
    gravity = gravity / (np.linalg.norm(gravity, axis=-1, keepdims=True) + 1e-12)
    down = down_of(structure)
    halfway = np.concatenate([np.cross(gravity, down), 1 + 1e-9 + gravity @ down[:, None]], axis=-1)
    rates = structure.turn * (gyro * (down if in_world else gravity)).sum(axis=-1)
    headings = np.cumsum(rates, axis=0) - (rates + rates[0]) / 2
    return Rotation.from_rotvec(headings.reshape(-1, 1) * down) * Rotation.from_quat(
        halfway.reshape(-1, 4)
    )


def down_of(structure: Structure) -> np.ndarray:
    return np.array([0, 0, np.sign(structure.mean[structure.vectors["gravity"][2]]) or 1.0])
