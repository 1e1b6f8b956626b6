"""A gyro or a velocity in the world's frame."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import Fault, Repair, Stage, earlier, worth
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.imu_mounting import ImuMounting
from tail_dist.faults.orientation import orientation
from tail_dist.faults.structure import Structure
from tail_dist.maps.explain import Change

LAGS, RIDGE = (0, 2, 4), 0.01
SMOOTHED_STEPS, STEEPEST = 8, 1.5


@dataclass(frozen=True)
class WorldFrame(Fault):
    """Its evidence is from whole episodes. In a replay's few steps, the body hardly turns."""

    vector: str

    stage = Stage.ESTIMATOR
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        # The heading at the start, or the first of a turn, may have passed for a mounting.
        for others in dict.fromkeys([clues.hypothesis - ImuMounting, clues.hypothesis]):
            for vector in structure.odometry:
                episodes = [others.read(each) for each in clues.whole]
                evidence = _evidence(structure, vector, episodes)
                yield others + cls(structure, vector, evidence=evidence)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, vectors = observations.copy(), observations[..., self.witnesses]
        turned = orientation(self.structure, observations).apply(vectors.reshape(-1, 3))
        shown[..., self.witnesses] = turned.reshape(vectors.shape)
        return shown

    def repair(self) -> Repair:
        """x and y turn with the heading, which no few steps show. So they are as good as dead."""
        level = self.witnesses[:2]
        return Repair([self.structure.rewired(level, level, 0, self.structure.mean[level])])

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


def fit_odometry(structure: Structure, vector: str, episodes: Sequence[np.ndarray]) -> np.ndarray:
    """The weights that give the vector's x and y from `_postures`, by ridge regression."""
    x = np.concatenate([_postures(structure, each) for each in episodes])
    x, y = x - x.mean(axis=0), np.concatenate(episodes)[:, structure.vectors[vector][:2]]
    return np.linalg.solve(x.T @ x + RIDGE * len(x) * np.eye(x.shape[1]), x.T @ y)


def _evidence(structure: Structure, vector: str, episodes: Sequence[np.ndarray]) -> float:
    """The legs tell how the body moves in its own frame, whichever way it faces.

    This is the log-likelihood ratio of their odometry, given the vector turned back and as it is.
    Odometry falls short of unfamiliar motion, so each axis has its own line, which may not slope
    down.
    """
    read = [each[:, structure.vectors[vector]] for each in episodes]
    turns = (orientation(structure, each, in_world=vector == "gyro") for each in episodes)
    back = [turn.apply(own, inverse=True) for turn, own in zip(turns, read, strict=True)]
    told = _smoothed([_postures(structure, each) @ structure.odometry[vector] for each in episodes])

    def log_unexplained(vectors: Sequence[np.ndarray]) -> float:
        x = _smoothed(vectors)[:, :2]
        slopes = ((x * told).sum(axis=0) / ((x**2).sum(axis=0) + 1e-30)).clip(0, STEEPEST)
        return np.log(((told - slopes * x) ** 2).sum(axis=0) + 1e-30).sum()

    return worth(len(told)) * (log_unexplained(read) - log_unexplained(back)) / 2


def _postures(structure: Structure, observations: np.ndarray) -> np.ndarray:
    """(steps, features) the joints and gravity in deviations, at each of the `LAGS`."""
    at = np.r_[structure.joints.sensors.ravel(), structure.vectors["gravity"]]
    standard = observations[:, at] / structure.deviation[at]
    return np.hstack([earlier(standard, lag, standard[0]) for lag in LAGS])


def _smoothed(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """All their rows, less the mean, and with the jolts of single steps averaged out."""
    rows = np.concatenate([uniform_filter1d(each, SMOOTHED_STEPS, axis=0) for each in episodes])
    return rows - rows.mean(axis=0)
