"""A robot's driver that gets its IMU's frame wrong."""

from itertools import permutations, product
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation, robot_of
from tail_dist.envs.robot.description import VECTORS
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap

MOUNTINGS = [
    matrix
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3))
    if np.linalg.det(matrix := np.eye(3)[list(order)] * signs) > 0
]
"""The 24 ways to fit a box squarely. The first is the right one."""


class TurnImu(DistortObservation):
    """The IMU is turned by R on the body, so each of its vectors v reads Rᵀv.

    R is a turn of `degrees` about `axis` (x, y, z or a vector), or one of the 24 `mounting`s,
    counted from 0. With neither, `seed` draws one of the 23 wrong mountings.
    """

    keeps_terms = True

    def __init__(
        self,
        env: gym.Env,
        axis: Any = None,
        degrees: float | None = None,
        mounting: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(env, axis=axis, degrees=degrees, mounting=mounting, seed=seed)
        robot = robot_of(env)
        if (axis is None) != (degrees is None) or not (axis is None or mounting is None):
            raise InputError("Give an axis and degrees, or a mounting, or a seed.")
        if axis is not None:
            self.turn = _turn(axis, np.radians(arguments.number(degrees, "degrees")))
        elif mounting is None:
            self.turn = MOUNTINGS[arguments.generator(seed).integers(1, len(MOUNTINGS))]
        elif (number := arguments.whole_number(mounting, "mounting")) < len(MOUNTINGS):
            self.turn = MOUNTINGS[number]
        else:
            raise InputError(f"mounting must be from 0 to 23, not {mounting}.")
        weight, zeros = np.eye(self.size), np.zeros(self.size)
        for at in (robot.terms[term] for term in VECTORS if term in robot.terms):
            weight[np.ix_(at, at)] = self.turn.T * robot.scales[at, None] / robot.scales[at]
        self.forward = AffineMap(weight, zeros)
        self.backward = AffineMap(np.linalg.inv(weight), zeros)


def _turn(axis: Any, radians: float) -> np.ndarray:
    from scipy.spatial.transform import Rotation  # Slow to import, and every actor loads this.

    if isinstance(axis, str):
        axis = np.eye(3)["xyz".index(arguments.one_of(axis, "axis", ("x", "y", "z")))]
    direction = arguments.numbers(axis, "axis")
    if direction.shape != (3,) or not direction.any():
        raise InputError(f"axis must be x, y, z or three numbers, not all 0, unlike {axis!r}.")
    turn = Rotation.from_rotvec(radians * direction / np.linalg.norm(direction))
    # Rounded, so that a quarter turn has exact zeros.
    return turn.as_matrix().round(15)


class InWorldFrame(DistortObservation):
    """The `term`, gyro or linvel, is given in the world's frame."""

    lossy, instant, keeps_terms = True, False, True

    def __init__(self, env: gym.Env, term: str) -> None:
        super().__init__(env, term=term)
        self._robot = robot_of(env)
        self._at = self._robot.channels_of(arguments.one_of(term, "term", ("gyro", "linvel")))

    def sense(self, channels: np.ndarray) -> np.ndarray:
        units = self._robot.scales[self._at]
        channels[self._at] = units * (self._robot.orientation @ (channels[self._at] / units))
        return channels


class MisreadQuaternion(DistortObservation):
    """Gravity is computed from a quaternion in one order that is `read_as` the other."""

    lossy, instant, keeps_terms = True, False, True

    def __init__(self, env: gym.Env, read_as: str = "xyzw") -> None:
        super().__init__(env, read_as=read_as)
        self._robot = robot_of(env)
        self._at = self._robot.channels_of("gravity")
        self._shift = 1 if arguments.one_of(read_as, "read_as", ("xyzw", "wxyz")) == "xyzw" else -1

    def sense(self, channels: np.ndarray) -> np.ndarray:
        robot = self._robot
        w, x, y, z = np.roll(robot.quaternion, self._shift)
        up = np.array([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])
        # Added as a change, so that the sensor's noise stays.
        channels[self._at] += robot.scales[self._at] * (robot.orientation[2] - up)
        return channels
