"""Actions from −1 to 1 where the motors take 0 to 1, as with a gripper, or the other way round."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.action_scale import ActionFactor
from tail_dist.faults.clues import Clues, suspect_actions
from tail_dist.faults.fault import ANY_FAULT, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change

RANGES = {0.5: "−1…1 to 0…1", 2: "0…1 to −1…1"}


@dataclass(frozen=True)
class ActionRange(ActionFactor):
    """The motors of `actions` get factor × (what is sent − 1) + 1."""

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        if structure.actions.is_discrete:
            return
        # A scale or an offset may have been standing in for it.
        sensing = Hypothesis(
            tuple(f for f in clues.hypothesis if f.stage < Stage.ZERO or not f.acts)
        )
        every = tuple(range(structure.actions.size))
        for actions in (every, *((action,) for action in suspect_actions(clues))):
            for factor in RANGES:
                yield sensing + cls(structure, actions, factor)
                yield clues.hypothesis + cls(structure, actions, factor)

    def motors(self) -> ActionMap:
        return self.structure.remotored(self.actions, self.actions, self.factor, 1 - self.factor)

    @property
    def price(self) -> float:
        return ANY_FAULT + np.log(2 * self.structure.actions.size / len(self.actions))

    def describe(self, clues: Clues) -> Iterator[Change]:
        subject, offset = self.subject, 1 - self.factor
        text = (
            f"{subject} is taken from {RANGES[self.factor]}: it is multiplied by {self.factor:g}."
        )
        yield Change("action_scale", text, (), {"actions": self.actions, "factor": self.factor})
        details = {"actions": self.actions, "offset": [offset] * len(self.actions)}
        yield Change("action_offset", f"{subject} is then offset by {offset:g}.", (), details)
