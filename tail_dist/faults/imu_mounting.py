"""An IMU that is mounted another way."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, NUMBER, UNFAMILIAR, Linear, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import AffineMap, ChannelMap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import listed, point

SQUARE = Rotation.create_group("O")
"""The 24 ways to mount it with its axes along the body's."""
LEAST_DEGREES = 7


@dataclass(frozen=True)
class ImuMounting(Linear):
    """Each of `vectors` reads R @ itself, where R turns about `degrees` by its length."""

    degrees: tuple[float, ...]
    vectors: tuple[str, ...]
    at_rest: tuple[float, ...] = field(default=(), compare=False)
    """The turn that the first readings of gravity show, before any drift of a replay."""

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        if "gravity" not in structure.vectors:
            return
        others, tilt = clues.hypothesis - cls, _shortest_turn(*_gravities(clues))
        turns = [as_tuple(turn.as_rotvec(degrees=True)) for turn in (tilt, *SQUARE)]
        every = tuple(structure.vectors)
        # A velocity may come from an estimator that has a frame of its own.
        for vectors in dict.fromkeys([every, tuple(name for name in every if name != "velocity")]):
            for turn in turns:
                yield others + cls(structure, turn, vectors, turns[0])

    @classmethod
    def headings(cls, clues: Clues) -> list[list[Self]]:
        """The present mounting, and the four square ones that gravity cannot tell apart."""
        structure, present = clues.structure, clues.hypothesis.of_kind(cls)
        if "gravity" not in structure.vectors:
            return [present]
        expected, read = _gravities(clues)
        nearest = SQUARE[np.argsort(-SQUARE.apply(expected) @ read)[:4]].as_rotvec(degrees=True)
        mountings = [cls(structure, as_tuple(turn), (*structure.vectors,)) for turn in nearest]
        options = [[each] if each.price < np.inf else [] for each in mountings]
        return [present, *(each for each in options if each != present)]

    def sensors(self) -> ChannelMap | AffineMap:
        matrix = self._rotation.as_matrix()
        if not self._is_square:
            return self.structure.turned(self.vectors, matrix)
        channels = np.stack([self.structure.vectors[name] for name in self.vectors])
        axes = np.abs(matrix).argmax(axis=1)
        return self.structure.rewired(channels, channels[:, axes], matrix.sum(axis=1).round())

    @property
    def witnesses(self) -> np.ndarray:
        return np.concatenate(list(self.structure.vectors.values()))

    @property
    def price(self) -> float:
        if np.linalg.norm(self.degrees) < LEAST_DEGREES:
            return np.inf
        is_given = self._is_square or self.degrees == self.at_rest
        fitted = 0.0 if is_given else NUMBER * int(np.count_nonzero(self.degrees))
        # A sensor is knocked a little askew, or else mounted square.
        fitted += 3 * UNFAMILIAR * bool(not self._is_square and np.linalg.norm(self.degrees) > 50)
        return ANY_FAULT + fitted + (len(self.vectors) < len(self.structure.vectors))

    @property
    def numbers(self) -> np.ndarray:
        return np.array(self.degrees) / 2

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return replace(self, degrees=as_tuple(2 * numbers))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        nearest = SQUARE[int((SQUARE * self._rotation.inv()).magnitude().argmin())]
        yield replace(self, degrees=as_tuple(nearest.as_rotvec(degrees=True)))
        if self.at_rest:
            yield replace(self, degrees=self.at_rest)
        for kept in ([1, 1, 0], *np.eye(3)):
            yield replace(self, degrees=as_tuple(np.multiply(self.degrees, kept) + 0.0))

    def describe(self, clues: Clues) -> Iterator[Change]:
        # The readings turn one way when the sensor turns the other.
        turn = self._rotation.inv().as_rotvec(degrees=True)
        axis = turn / np.linalg.norm(turn)
        axis *= np.sign(axis[np.abs(axis).argmax()])
        angle = turn @ axis if abs(turn @ axis) < 179.5 else 180.0
        about = "xyz"[axis.argmax()] if axis.max() > 0.999 else f"the axis {point(axis.round(2))}"
        text = f"The IMU is turned {angle:.0f}° about {about}, in {listed(self.vectors)}."
        channels = np.concatenate([self.structure.vectors[name] for name in self.vectors])
        details = {"degrees": angle, "axis": axis, "matrix": self._rotation.as_matrix().round(12)}
        yield Change("rotation", text, self.structure.stacked(channels), details)

    @cached_property
    def _rotation(self) -> Rotation:
        return Rotation.from_rotvec(self.degrees, degrees=True)

    @cached_property
    def _is_square(self) -> bool:
        return bool(np.allclose(matrix := self._rotation.as_matrix(), matrix.round(), atol=1e-9))


def _gravities(clues: Clues) -> tuple[np.ndarray, ...]:
    """(3,) twice: gravity in the first steps, as a sound IMU would read it and as it was read."""
    early = np.s_[:3, :, clues.structure.vectors["gravity"]]
    both = clues.expected(clues.hypothesis - ImuMounting), clues.logged
    return tuple(np.nanmean(each[early], axis=(0, 1)) for each in both)


def _shortest_turn(start: np.ndarray, end: np.ndarray) -> Rotation:
    return Rotation.align_vectors(end, start)[0] if end.any() else Rotation.identity()
