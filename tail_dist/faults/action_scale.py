"""Actions that are stronger or weaker than the policy means them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues, suspect_actions
from tail_dist.faults.fault import Fault, Linear, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.faults.units import RATIOS, factor_price, familiar_factors, named_factor
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change

FACTORS = (*RATIOS[1:], *(1 / each for each in RATIOS[1:]), *np.geomspace(0.1, 10, 48).tolist())
"""Those that are tried for one servo."""


@dataclass(frozen=True)
class ActionFactor(Linear):
    """A fault that multiplies some actions."""

    actions: tuple[int, ...]
    factor: float

    stage = Stage.SCALE
    is_local = True

    @property
    def site(self) -> Hashable:
        return self.actions

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(self.actions)

    @property
    def is_all(self) -> bool:
        return len(self.actions) == self.structure.actions.size

    @property
    def subject(self) -> str:
        names = self.structure.action_names(self.actions)
        return "Every action" if self.is_all else f"The action of {names}"


@dataclass(frozen=True)
class ActionScale(ActionFactor):
    """The motors of `actions` get factor × what is sent."""

    is_measured: bool = False
    """One servo's factor is measured step by step. A replay's drift would blur it."""

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, known = clues.structure, clues.hypothesis
        if structure.actions.is_discrete:
            return
        every = tuple(range(structure.actions.size))
        for factor in (0.1, 0.25, 0.5, 2, 4, np.pi / 180, 180 / np.pi):
            yield known - cls + cls(structure, every, factor)
        servos = structure.joints.motors.tolist() * structure.joints.are_servos
        for action in (each for each in suspect_actions(clues) if each not in servos):
            for factor in (0.5, 2, -1)[: 2 + (action not in structure.joints.motors)]:
                yield known + cls(structure, (action,), factor)

        @cache
        def loss(action: int, factor: float) -> float:
            return clues.step_loss(known + cls(structure, (action,), factor))

        for action in sorted(servos, key=lambda at: min(loss(at, 0.5), loss(at, 2)))[:2]:
            for factors in (FACTORS, (0.5, 2)):
                factor = min(factors, key=lambda each: loss(action, each) + factor_price(each))
                yield known + cls(structure, (action,), factor, is_measured=True)

    def motors(self) -> ActionMap:
        return self.structure.remotored(self.actions, self.actions, self.factor)

    @property
    def price(self) -> float:
        return factor_price(self.factor) + np.log(self.structure.actions.size / len(self.actions))

    @property
    def numbers(self) -> np.ndarray:
        return np.log([] if self.is_measured else [abs(self.factor)]) / 0.07

    def with_numbers(self, numbers: np.ndarray) -> Self:
        if self.is_measured:
            return self
        return replace(self, factor=float(np.sign(self.factor) * np.exp(0.07 * numbers[0])))

    @property
    def absorbs_gap(self) -> bool:
        return self.is_all and not self.structure.joints.are_servos

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        strengths = [each.strength for each in inner.of_kind(Physics) if self.absorbs_gap]
        whole = self.factor * np.prod(strengths)
        factors = () if self.is_measured else (whole, *familiar_factors(whole))
        return (replace(self, factor=factor) for factor in factors)

    def resembles(self, other: Fault) -> bool:
        if not isinstance(other, ActionScale) or other.actions != self.actions:
            return False
        return 0.76 < self.factor / other.factor < 1 / 0.76

    def describe(self, clues: Clues) -> Iterator[Change]:
        factor = named_factor(self.factor)
        text = f"{self.subject} is multiplied by {factor} on its way to the motor."
        yield Change("action_scale", text, (), {"actions": self.actions, "factor": self.factor})
