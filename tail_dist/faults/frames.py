"""Vectors in the world's frame, and an orientation whose quaternion is read in another order."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.faults.fault import Clues, Fault, Hypothesis, Stage
from tail_dist.faults.imu_mounting import ImuMounting
from tail_dist.faults.structure import Structure
from tail_dist.maps.explain import Change


@dataclass(frozen=True)
class WorldFrame(Fault):
    vector: str

    stage = Stage.ESTIMATOR
    # The inverse needs the heading, which no few steps show.
    is_local, is_repairable = True, False

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        for vector in set(clues.structure.vectors) - {"gravity"}:
            yield clues.hypothesis - ImuMounting + cls(clues.structure, vector)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, vectors = observations.copy(), observations[..., self.witnesses]
        turned = orientation(self.structure, observations).apply(vectors.reshape(-1, 3))
        shown[..., self.witnesses] = turned.reshape(vectors.shape)
        return shown

    @property
    def site(self) -> Hashable:
        return self.vector

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.vectors[self.vector]

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            f"The {self.vector} is in the world's frame, and the policy expects the body's. "
            "Rotate it by the inverse of the body's orientation."
        )
        yield Change("frame", text, self.witnesses.tolist(), {"frame": "world"})


@dataclass(frozen=True)
class MisreadQuaternion(Fault):
    given: str
    read_as: str

    stage = Stage.ESTIMATOR
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        for orders in (("wxyz", "xyzw"), ("xyzw", "wxyz")) if clues.structure.vectors else ():
            yield clues.hypothesis - ImuMounting + cls(clues.structure, *orders)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, gravity = observations.copy(), observations[..., self.witnesses]
        given = orientation(self.structure, observations).as_quat(scalar_first=self.given[0] == "w")
        misread = Rotation.from_quat(given, scalar_first=self.read_as[0] == "w")
        down = np.linalg.norm(gravity, axis=-1).mean() * _down(self.structure)
        shown[..., self.witnesses] = misread.apply(down, inverse=True).reshape(gravity.shape)
        return shown

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.vectors["gravity"]

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            f"Gravity is computed from a quaternion that is given as {self.given} but read as "
            f"{self.read_as}."
        )
        details = {"given": self.given, "read_as": self.read_as}
        yield Change("frame", text, self.witnesses.tolist(), details)


def orientation(structure: Structure, observations: np.ndarray) -> Rotation:
    """From body to world, for each row: the tilt from gravity, and the heading from the gyro.

    The heading starts at 0, as it does in a simulator and in an IMU that has just been started.
    """
    gyro, gravity = (observations[..., structure.vectors[name]] for name in ("gyro", "gravity"))
    gravity, down = (
        gravity / (np.linalg.norm(gravity, axis=-1, keepdims=True) + 1e-12),
        _down(structure),
    )
    halfway = np.concatenate([np.cross(gravity, down), 1 + 1e-9 + gravity @ down[:, None]], axis=-1)
    rates = structure.turn * (gyro * gravity).sum(axis=-1)
    headings = np.cumsum(rates, axis=0) - (rates + rates[0]) / 2
    return Rotation.from_rotvec(headings.reshape(-1, 1) * down) * Rotation.from_quat(
        halfway.reshape(-1, 4)
    )


def _down(structure: Structure) -> np.ndarray:
    return np.array([0, 0, np.sign(structure.mean[structure.vectors["gravity"][2]]) or 1.0])
