"""Three actions that give a rotation in one form, and are read in another."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, Fault, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script

VECTOR = "rotvec"
FORMS = {
    VECTOR: "a rotation vector",
    "xyz": "Euler angles about the fixed x, y and z",
    "XYZ": "Euler angles about the moving x, y and z",
}


@dataclass(frozen=True)
class RotationForm(Fault):
    """The three actions from `first` on are meant as `given`, in radians, and are `read_as`."""

    first: int
    given: str
    read_as: str

    stage = Stage.SERVO
    # No operation of a map converts rotations.
    is_local, is_repairable = True, False

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        # The actions of a body with an IMU and servos are its joints' angles.
        if structure.actions.is_discrete or (structure.vectors and structure.joints.are_servos):
            return
        for first, euler in product(range(structure.actions.size - 2), ("xyz", "XYZ")):
            for forms in ((euler, VECTOR), (VECTOR, euler)):
                yield clues.hypothesis + cls(structure, first, *forms)

    def drive(self, script: Script) -> Script:
        felt = script.actions.astype(float)
        sent = felt[..., self._actions].reshape(-1, 3)
        if self.read_as == VECTOR:
            meant = Rotation.from_rotvec(sent).as_euler(self.given)
        else:
            meant = Rotation.from_euler(self.read_as, sent).as_rotvec()
        felt[..., self._actions] = meant.reshape(*felt.shape[:-1], 3)
        return Script(felt, script.feedback)

    @property
    def site(self) -> Hashable:
        return self.first

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(self._actions)

    @property
    def price(self) -> float:
        return ANY_FAULT + np.log(4 * (self.structure.actions.size - 2))

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            f"The actions of {self.structure.action_names(self._actions)} are "
            f"{FORMS[self.given]}, but are read as {FORMS[self.read_as]}. Convert them before "
            "they are sent."
        )
        details = {"actions": self._actions, "given": self.given, "read_as": self.read_as}
        yield Change("frame", text, (), details)

    @property
    def _actions(self) -> list[int]:
        return [*range(self.first, self.first + 3)]
