"""Gravity that is computed from a quaternion whose scalar is at the other end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import Fault, Repair, Stage, worth
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.imu_mounting import ImuMounting
from tail_dist.faults.orientation import down_of, orientation
from tail_dist.maps.explain import Change

STEPS = 8
"""Enough for a turn to stand out from the noise, and too few for the gyro to drift."""


@dataclass(frozen=True)
class MisreadQuaternion(Fault):
    """Its evidence is whether gravity follows the heading, over whole episodes."""

    given: str
    read_as: str

    stage = Stage.ESTIMATOR
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        for orders in (("wxyz", "xyzw"), ("xyzw", "wxyz")) if clues.structure.vectors else ():
            others, fault = clues.hypothesis - ImuMounting, cls(clues.structure, *orders)
            evidence = fault._follows_heading([others.read(each) for each in clues.whole])
            yield others + replace(fault, evidence=evidence)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, gravity = observations.copy(), observations[..., self.witnesses]
        given = orientation(self.structure, observations).as_quat(scalar_first=self.given[0] == "w")
        misread = Rotation.from_quat(given, scalar_first=self.read_as[0] == "w")
        down = np.linalg.norm(gravity, axis=-1).mean() * down_of(self.structure)
        shown[..., self.witnesses] = misread.apply(down, inverse=True).reshape(gravity.shape)
        return shown

    def repair(self) -> Repair:
        """Either way, x comes out negated, while y and z show the heading and little else."""
        at = self.witnesses
        return Repair(
            [self.structure.rewired(at, at, [-1, 0, 0], self.structure.mean[at] * [0, 1, 1])]
        )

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

    def _follows_heading(self, episodes: Sequence[np.ndarray]) -> float:
        """The log-likelihood ratio of how gravity's y and z change within `STEPS`.

        Misread, they follow the heading. Else they turn against the gyro, or at worst stand still.
        """
        structure, at, squares = self.structure, self.witnesses, np.full(3, 1e-12)
        for shown in episodes:
            read, pitched = shown[:, at], shown.copy()
            upright = np.linalg.norm(read[:, 1:], axis=1, keepdims=True) * down_of(structure)
            pitched[:, at] = upright - read * [1, 0, 0]
            swept = structure.turn * np.cross(read, shown[:, structure.vectors["gyro"]])
            paths = [self.show(pitched)[:, at], np.cumsum(swept, axis=0) - swept / 2, 0 * read]
            misses = (read - np.array(paths))[..., 1:]
            squares += ((misses[:, STEPS:] - misses[:, :-STEPS]) ** 2).sum(axis=(1, 2))
        steps = sum(len(each[STEPS:]) for each in episodes)
        return worth(steps) * np.log(squares[1:].min() / squares[0])
