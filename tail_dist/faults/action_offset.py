"""Actions that are shifted, as when the default pose is not added to the motors' targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, NUMBER, UNFAMILIAR, Linear, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.joint_zero import driver_poses
from tail_dist.faults.structure import Structure
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import listed, measured
from tail_dist.rollout.requests import Script

LEAST, LEAST_FOR_SERVOS = 0.3, 0.8
"""In the actions' deviations. If none is off by more, it is put down to another load."""


@dataclass(frozen=True)
class ActionOffset(Linear):
    """The motors get what is sent + offsets."""

    offsets: tuple[float, ...]
    is_pose: bool = False

    stage = Stage.ZERO
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, joints, known = clues.structure, clues.structure.joints, clues.hypothesis
        if structure.actions.is_discrete:
            return
        present = known.of_kind(cls) or [cls(structure, (0.0,) * structure.actions.size)]
        offsets = np.array(present[0].offsets)
        if joints.are_servos:
            errors = (clues.logged - clues.expected(known))[3:15, :, joints.positions]
            offsets[joints.motors] += np.nan_to_num(np.nanmean(errors, axis=(0, 1))) / joints.reach
        # No offset starts at 0 exactly, which would keep it there.
        start = cls(structure, as_tuple(offsets + 1e-9))
        yield known + start
        # A force shows no offset directly, so try some, also in place of a scale that mimics one.
        for nudge in [] if joints.are_servos else np.diag(structure.action_deviation / 2):
            for moved in (offsets + nudge, offsets - nudge):
                yield known.inside(Stage.SCALE) + cls(structure, as_tuple(moved + 1e-9))
        yield from (known + each for each in start._from_pose(known.inside(cls.stage)))

    def motors(self) -> ActionMap:
        every = np.arange(len(self.offsets))
        return self.structure.remotored(every, every, offset=self.offsets)

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(np.flatnonzero(np.abs(self._sizes) >= LEAST / 2))

    @property
    def price(self) -> float:
        if np.abs(self._sizes).max() < (
            LEAST_FOR_SERVOS if self.structure.joints.are_servos else LEAST
        ):
            return np.inf
        if self.is_pose:
            return ANY_FAULT
        # A near miss of the default pose is the pose, and a replay's luck.
        for posed in self._from_pose(Hypothesis()):
            miss = np.linalg.norm(np.subtract(self.offsets, posed.offsets))
            if miss < 0.25 * np.linalg.norm(posed.offsets):
                return np.inf
        is_odd = self.structure.joints.pose is not None
        return ANY_FAULT + UNFAMILIAR * is_odd + NUMBER * int(np.count_nonzero(self.offsets))

    @property
    def numbers(self) -> np.ndarray:
        return self._sizes[self._fitted] / 0.1

    def with_numbers(self, numbers: np.ndarray) -> Self:
        offsets = np.array(self.offsets)
        offsets[self._fitted] = 0.1 * numbers * self.structure.action_deviation[self._fitted]
        return replace(self, offsets=as_tuple(offsets))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        yield from self._from_pose(inner)
        for least in (0.05, 0.1, 0.2, 0.4):
            kept = np.where(np.abs(self._sizes) > least, self.offsets, 0)
            yield replace(self, offsets=as_tuple(kept))

    def describe(self, clues: Clues) -> Iterator[Change]:
        moved, name = np.flatnonzero(self.offsets).tolist(), self.structure.action_names
        amounts = [f"{name([at])} by {measured(float(f'{self.offsets[at]:.3g}'))}" for at in moved]
        cause = "The actions are offset on their way to the motors"
        if self.is_pose:
            cause = "The default pose is not added to the motors' targets, so the actions are off"
        details = {"actions": moved, "offset": [self.offsets[at] for at in moved]}
        yield Change("action_offset", f"{cause}: {listed(amounts)}.", (), details)

    def _from_pose(self, inner: Hypothesis) -> Iterator[Self]:
        joints, offsets = self.structure.joints, np.zeros(len(self.offsets))
        for pose in driver_poses(self.structure, inner) * joints.are_servos:
            offsets[joints.motors] = 0 - pose / joints.reach
            yield replace(self, offsets=as_tuple(offsets), is_pose=True)

    @property
    def _sizes(self) -> np.ndarray:
        return self.offsets / self.structure.action_deviation

    @property
    def _fitted(self) -> np.ndarray:
        return np.flatnonzero(np.not_equal(self.offsets, 0) & (not self.is_pose))


def with_no_pose_added(structure: Structure, hypothesis: Hypothesis) -> Hypothesis:
    """With the offset under which an action of 0 sends each joint to its zero, in any slot."""
    joints, still = structure.joints, np.zeros((1, structure.actions.size))
    posed = ActionOffset(structure, as_tuple(still[0]))._from_pose(hypothesis.inside(Stage.ZERO))

    def miss(option: Hypothesis) -> float:
        felt = option.outside(Stage.ESTIMATOR).drive(Script(still)).actions[0, joints.motors]
        return np.abs(felt * joints.reach + joints.pose).sum()

    return min((hypothesis + each for each in posed), key=miss, default=hypothesis)
