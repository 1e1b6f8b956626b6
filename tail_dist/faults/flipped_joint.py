"""A joint that counts the other way."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tail_dist.faults.clues import Clues, worst_joints
from tail_dist.faults.fault import ANY_FAULT, Linear, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.joint_zero import JointZero, first_zeros, shared_zeros, with_shared_zeros
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import measured

Side = Literal["both", "sensors", "motors"]
WHERE = {"both": "its motor and its encoder", "sensors": "its encoder", "motors": "its motor"}


@dataclass(frozen=True)
class FlippedJoint(Linear):
    joint: int
    side: Side = "both"

    stage = Stage.SIGN

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, known = clues.structure, clues.hypothesis
        zeros = first_zeros(clues, known - JointZero)
        for joint in range(len(structure.joints)):
            yield (flipped := known + cls(structure, joint))
            if zeros[joint]:
                yield with_shared_zeros(clues, flipped, [joint])
        for joint in worst_joints(clues):
            yield known + cls(structure, joint, "sensors")
            yield known + cls(structure, joint, "motors")

    def sensors(self) -> ChannelMap | None:
        channels = self.witnesses
        return None if self.side == "motors" else self.structure.rewired(channels, channels, -1)

    def motors(self) -> ActionMap | None:
        motor = self.structure.joints.motors[self.joint]
        return None if self.side == "sensors" else self.structure.remotored(motor, motor, -1)

    @property
    def site(self) -> Hashable:
        return self.joint

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.joints.sensors[:, self.joint]

    @property
    def price(self) -> float:
        return ANY_FAULT + np.log(len(self.structure.joints))

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, joints = self.structure, self.structure.joints
        marks = np.arange(float(structure.size))[None]
        held = clues.hypothesis.inside(self.stage).show(marks)[0, joints.positions[self.joint]]
        joint = int(np.abs(joints.positions - held).argmin())
        text = f"The sign of {structure.joint_name(joint)} is flipped in {WHERE[self.side]}"
        if zero := shared_zeros(clues.hypothesis, len(joints))[self.joint]:
            text += f", before the default pose is applied, so it is also off by {measured(zero)}"
        details = {"joint": joints.motors[joint], "factor": -1, "offset": zero, "side": self.side}
        channels = [] if self.side == "motors" else structure.stacked(joints.sensors[:, joint])
        yield Change("sign", f"{text}.", channels, details)
