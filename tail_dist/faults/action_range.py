"""Actions from −1 to 1 where the motors take 0 to 1, as with a gripper, or the other way round."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.fault import ANY_FAULT, Clues, Hypothesis, Linear, Stage, suspect_actions
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change

RANGES = {0.5: "−1…1 to 0…1", 2: "0…1 to −1…1"}


@dataclass(frozen=True)
class ActionRange(Linear):
    """The motors of `actions` get factor × (what is sent − 1) + 1."""

    actions: tuple[int, ...]
    factor: float

    stage = Stage.SCALE
    is_local = True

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
    def site(self) -> Hashable:
        return self.actions

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(self.actions)

    @property
    def price(self) -> float:
        return ANY_FAULT + np.log(2 * self.structure.actions.size / len(self.actions))

    def describe(self, clues: Clues) -> Iterator[Change]:
        is_all = len(self.actions) == self.structure.actions.size
        names = self.structure.action_names(self.actions)
        subject, offset = "Every action" if is_all else f"The action of {names}", 1 - self.factor
        text = (
            f"{subject} is taken from {RANGES[self.factor]}: it is multiplied by {self.factor:g}."
        )
        yield Change("action_scale", text, (), {"actions": self.actions, "factor": self.factor})
        details = {"actions": self.actions, "offset": [offset] * len(self.actions)}
        yield Change("action_offset", f"{subject} is then offset by {offset:g}.", (), details)
