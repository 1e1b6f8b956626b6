"""Actions that are stronger or weaker than the policy means them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.fault import (
    Clues,
    Hypothesis,
    Linear,
    Stage,
    suspect_actions,
)
from tail_dist.faults.physics import Physics
from tail_dist.faults.units import factor_price, familiar_factors, named_factor
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change


@dataclass(frozen=True)
class ActionScale(Linear):
    """The motors of `actions` get factor × what is sent."""

    actions: tuple[int, ...]
    factor: float

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        if structure.actions.is_discrete:
            return
        every = tuple(range(structure.actions.size))
        for factor in (0.1, 0.25, 0.5, 2, 4, np.pi / 180, 180 / np.pi):
            yield clues.hypothesis - cls + cls(structure, every, factor)
        for action in suspect_actions(clues):
            for factor in (0.5, 2, -1)[: 2 + (action not in structure.joints.motors)]:
                yield clues.hypothesis + cls(structure, (action,), factor)

    def motors(self) -> ActionMap:
        return self.structure.remotored(self.actions, self.actions, self.factor)

    @property
    def site(self) -> Hashable:
        return self.actions

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(self.actions)

    @property
    def price(self) -> float:
        return factor_price(self.factor) + np.log(self.structure.actions.size / len(self.actions))

    @property
    def numbers(self) -> np.ndarray:
        return np.log([abs(self.factor)]) / 0.07

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return replace(self, factor=float(np.sign(self.factor) * np.exp(0.07 * numbers[0])))

    @property
    def absorbs_gap(self) -> bool:
        is_all = len(self.actions) == self.structure.actions.size
        return is_all and not self.structure.joints.are_servos

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        strengths = [each.strength for each in inner.of_kind(Physics) if self.absorbs_gap]
        whole = self.factor * np.prod(strengths)
        return (replace(self, factor=factor) for factor in (whole, *familiar_factors(whole)))

    def describe(self, clues: Clues) -> Iterator[Change]:
        is_all = len(self.actions) == self.structure.actions.size
        subject = (
            "Every action"
            if is_all
            else f"The action of {self.structure.action_names(self.actions)}"
        )
        text = f"{subject} is multiplied by {named_factor(self.factor)} on its way to the motor."
        yield Change("action_scale", text, (), {"actions": self.actions, "factor": self.factor})
