"""Joints that are measured from another zero, as when the default pose is not subtracted."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, NUMBER, UNFAMILIAR, Linear, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Structure
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import listed, measured

LEAST = 0.5
"""In deviations. If no joint is off by more, it is put down to calibration."""


@dataclass(frozen=True)
class JointZero(Linear):
    """position = true position + zero. With `in_motors`, the targets count from there too."""

    zeros: tuple[float, ...]
    in_motors: bool = False
    reach: float = 1.0
    """A correction to the joints' reach, where that was only measured."""
    is_pose: bool = False
    """Whether the zeros follow from the default pose."""
    is_implied: bool = False
    """Whether they come with a joint that is flipped or out of place."""

    stage = Stage.ZERO
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        joints, others = clues.structure.joints, clues.hypothesis - cls
        if (zeros := first_zeros(clues, others)).any():
            yield others + cls(clues.structure, as_tuple(zeros))
            if joints.are_servos:
                yield others + cls(clues.structure, as_tuple(zeros), in_motors=True)
            yield from _with_no_pose_subtracted(clues, others)
        for shared in clues.hypothesis.of_kind(cls):
            if shared.in_motors and (zeros := first_zeros(clues, others + shared)).any():
                yield others + shared + cls(clues.structure, as_tuple(zeros))

    def sensors(self) -> ChannelMap:
        positions = self.structure.joints.positions
        return self.structure.rewired(positions, positions, offset=self.zeros)

    def motors(self) -> ActionMap | None:
        joints = self.structure.joints
        if not self.in_motors:
            return None
        shift = 0 - np.array(self.zeros) / (self.reach * joints.reach)
        return self.structure.remotored(joints.motors, joints.motors, offset=shift)

    @property
    def site(self) -> Hashable:
        return self.in_motors

    @property
    def witnesses(self) -> np.ndarray:
        # A servo follows its target from any zero, so a shared one shows in what the body does.
        if self.in_motors:
            return self.structure.sensed
        return self.structure.joints.sensors[:, self._moved].ravel()

    @property
    def price(self) -> float:
        if np.abs(self._sizes).max() < LEAST:
            return np.inf
        if self.is_pose and self.is_implied:
            # The first readings have shown these very values, which no drift of a replay blurs.
            return -float(np.clip(2 * np.sum(self._sizes**2), UNFAMILIAR, 4 * ANY_FAULT))
        fitted = 0 if self.is_pose else NUMBER * (1 + len(self._moved) / 2)
        fitted += (
            (1 + self.in_motors)
            * UNFAMILIAR
            * (self.structure.joints.pose is not None and not self.is_pose)
        )
        return (1 if self.is_implied else ANY_FAULT) + fitted + (np.log(self.reach) / 0.1) ** 2 / 2

    @property
    def numbers(self) -> np.ndarray:
        if self.is_pose:
            return np.zeros(0)
        return np.log([self.reach]) / 0.05 if self.in_motors else self._sizes[self._moved] / 0.1

    def with_numbers(self, numbers: np.ndarray) -> Self:
        if self.is_pose:
            return self
        if self.in_motors:
            return replace(self, reach=float(np.exp(0.05 * numbers[0])))
        sizes = self._sizes
        sizes[self._moved] = 0.1 * numbers
        deviation = self.structure.deviation[self.structure.joints.positions]
        return replace(self, zeros=as_tuple(sizes * deviation))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        for posed in self.posed(inner):
            if not self.is_implied or self.is_near(posed):
                yield posed

    def posed(self, inner: Hypothesis) -> list[Self]:
        """The nearest zeros that follow from the default pose, if that is known."""
        poses = driver_poses(self.structure, inner)
        options = [poses[0] - each if self.in_motors else each for each in poses]
        nearest = sorted(options, key=lambda zeros: np.abs(zeros - self.zeros).sum())[:1]
        return [replace(self, zeros=as_tuple(each), reach=1.0, is_pose=True) for each in nearest]

    def is_near(self, other: Self) -> bool:
        return bool(np.abs(other._sizes - self._sizes).max() < 2 * LEAST)

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, positions = self.structure, self.structure.joints.positions
        moved = self._moved
        if self.in_motors:
            # A joint that is flipped or out of place has this told with that.
            marks = np.arange(1.0, structure.size + 1)[None]
            shown = clues.hypothesis.inside(self.stage).show(marks)
            moved = moved[(shown == marks)[0, positions[moved]]]
        if not len(moved):
            return
        amounts = [f"{structure.joint_name(at)} by {measured(self.zeros[at])}" for at in moved]
        if self.in_motors:
            cause = "The joints' zeros are off, in both readings and targets"
        elif self.is_pose:
            cause = "The default pose is not subtracted from the joint positions, which are off"
        else:
            cause = "The joint positions are offset, as when a default pose is not subtracted"
        details = {
            "factor": 1,
            "offset": [self.zeros[at] for at in moved],
            "in_actions": self.in_motors,
        }
        channels = structure.stacked(positions[moved])
        yield Change("offset", f"{cause}: {listed(amounts)}.", channels, details)

    @property
    def _moved(self) -> np.ndarray:
        return np.flatnonzero(self.zeros)

    @property
    def _sizes(self) -> np.ndarray:
        return self.zeros / self.structure.deviation[self.structure.joints.positions]


def first_zeros(clues: Clues, hypothesis: Hypothesis) -> np.ndarray:
    """(joints,) the zeros that the first readings show, beyond those of the hypothesis."""
    structure = clues.structure
    outer = hypothesis.outside(Stage.ZERO)
    errors = clues.start_errors(hypothesis)
    return (outer.read(errors) - outer.read(0 * errors))[structure.joints.positions]


def driver_poses(structure: Structure, inner: Hypothesis) -> list[np.ndarray]:
    """(joints,) each default pose that a driver with these faults may hold, if the pose is known.

    The first has their order and their signs. The next has their order, and the last neither.
    """
    if structure.joints.pose is None:
        return []
    pose = np.zeros((1, structure.size))
    pose[:, structure.joints.positions] = structure.joints.pose
    return [
        (faults.show(pose) - faults.show(0 * pose))[0, structure.joints.positions]
        for faults in (inner, inner.inside(Stage.SIGN), Hypothesis())
    ]


def _with_no_pose_subtracted(clues: Clues, others: Hypothesis) -> Iterator[Hypothesis]:
    """For each pose that the targets may count from, if the first readings then fit."""
    poses = driver_poses(clues.structure, others.inside(Stage.ZERO))
    for pose in poses:
        raw = JointZero(clues.structure, as_tuple(pose), is_pose=True)
        shared = replace(raw, zeros=as_tuple(poses[0] - pose), in_motors=True, is_implied=True)
        both = others.plus(fault for fault in (raw, shared) if fault.price < np.inf)
        if not first_zeros(clues, both).any():
            yield both


def shared_zeros(hypothesis: Hypothesis, joints: int) -> np.ndarray:
    """(joints,) those that hold in both readings and targets."""
    shared = [fault.zeros for fault in hypothesis.of_kind(JointZero) if fault.in_motors]
    return np.array(shared[0]) if shared else np.zeros(joints)


def with_shared_zeros(clues: Clues, hypothesis: Hypothesis, joints: list[int]) -> Hypothesis:
    """With whatever the first readings show of these joints taken to hold in the targets too."""
    structure, bare = clues.structure, hypothesis - JointZero
    if not structure.joints.are_servos:
        return hypothesis
    zeros, shared = first_zeros(clues, bare), shared_zeros(hypothesis, len(structure.joints))
    shared[joints] = zeros[joints]
    for values, in_motors in ((shared, True), (np.where(shared, 0, zeros), False)):
        if (
            fault := JointZero(structure, as_tuple(values), in_motors, is_implied=in_motors)
        ).price < np.inf:
            bare += fault
    return bare


def with_posed_zeros(hypothesis: Hypothesis) -> Hypothesis:
    """With those very zeros that its order and the default pose give, if they are near its own."""
    inner, zeros = hypothesis.inside(Stage.ZERO), hypothesis.of_kind(JointZero)
    posed = [each for zero in zeros for each in zero.posed(inner) if zero.is_near(each)]
    return hypothesis.plus(each for each in posed if each.price < np.inf)
