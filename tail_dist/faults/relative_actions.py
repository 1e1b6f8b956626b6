"""Actions that count from the present pose, or from the last action, and not from a fixed one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import Fault, Repair, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import AffineMap, Recall
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script


@dataclass(frozen=True)
class RelativeTargets(Fault):
    """felt = sent + sign × the joint's position, in the action's units where it is a servo."""

    sign: int

    stage = Stage.SERVO
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        joints = clues.structure.joints
        # Taking the position off a servo's target is the same as a stiffer servo.
        for sign in (1, -1)[: 2 - joints.are_servos] if len(joints) else ():
            yield clues.hypothesis.inside(Stage.SERVO) + cls(clues.structure, sign)
            yield clues.hypothesis + cls(clues.structure, sign)

    def drive(self, script: Script) -> Script:
        return Script(script.actions, self._feedback)

    def repair(self) -> Repair:
        size = self.structure.actions.size
        less = AffineMap(np.hstack([np.eye(size), 0 - self._feedback]), np.zeros(size))
        return Repair(actions=[Recall(0, observation=True), less])

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            "The targets are relative to the present pose: each joint's position is "
            f"{'added to' if self.sign > 0 else 'taken off'} its action."
        )
        yield Change("action_offset", text, (), {"relative_to": "position", "sign": self.sign})

    @property
    def _feedback(self) -> np.ndarray:
        joints = self.structure.joints
        feedback = np.zeros((self.structure.actions.size, self.structure.size))
        feedback[joints.motors, joints.positions] = self.sign / np.where(
            joints.reach, joints.reach, 1
        )
        return feedback


@dataclass(frozen=True)
class AccumulatingActions(Fault):
    stage = Stage.BUS
    is_local = never_forgets = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        if not clues.structure.actions.is_discrete:
            yield clues.hypothesis.inside(Stage.SERVO) + cls(clues.structure)
            yield clues.hypothesis + cls(clues.structure)

    def drive(self, script: Script) -> Script:
        sums = [0 * script.actions[0]]
        for sent in script.actions:
            sums.append(self.structure.actions.clip(sums[-1] + sent))
        return Script(np.array(sums[1:]))

    def repair(self) -> Repair:
        same = np.eye(self.structure.actions.size)
        return Repair(actions=[Recall(1), AffineMap(np.hstack([same, -same]), np.zeros(len(same)))])

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = "The actions accumulate: each is added to the last, where it should replace it."
        yield Change("action_offset", text, (), {"relative_to": "last action"})
