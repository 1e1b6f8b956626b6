"""Several motors that each have another gain. One at a time, none of them would stand out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.action_scale import ActionScale
from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, LEAST_FACTOR, NUMBER, Linear, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.faults.units import factor_price, familiar_factors
from tail_dist.maps import ActionMap
from tail_dist.maps.explain import Change


@dataclass(frozen=True)
class MotorGains(Linear):
    """Each motor gets its factor × what is sent."""

    factors: tuple[float, ...]

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, known = clues.structure, clues.hypothesis
        # A servo's gain is its stiffness, which no scale of its target undoes.
        if structure.actions.is_discrete or structure.joints.are_servos:
            return
        factors = np.prod([each.factors for each in known.of_kind(cls)], axis=0)
        factors = factors * np.ones(structure.actions.size)
        for scale in known.of_kind(ActionScale):
            factors[list(scale.actions)] *= scale.factor
        if len(factors) > 1:
            yield known - ActionScale + Physics(structure) + cls(structure, as_tuple(factors))

    def motors(self) -> ActionMap:
        every = np.arange(len(self.factors))
        return self.structure.remotored(every, every, self.factors)

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(np.flatnonzero(np.not_equal(self.factors, 1)))

    @property
    def price(self) -> float:
        changed = [factor for factor in self.factors if factor != 1]
        if len(changed) < 2 or len(set(self.factors)) == 1:  # That is an `ActionScale`.
            return np.inf
        return ANY_FAULT + sum(factor_price(each) - ANY_FAULT + NUMBER for each in changed)

    @property
    def numbers(self) -> np.ndarray:
        return np.log(np.abs(self.factors)) / 0.15

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return replace(self, factors=as_tuple(np.sign(self.factors) * np.exp(0.15 * numbers)))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        """The gap's strength goes into the factors, and each is rounded if that is near enough."""
        whole = np.multiply(self.factors, np.prod([f.strength for f in inner.of_kind(Physics)]))
        whole[(whole > 1 / LEAST_FACTOR) & (whole < LEAST_FACTOR)] = 1
        nearest = np.array(
            [min(familiar_factors(x), key=lambda y: abs(y - x), default=x) for x in whole]
        )
        for reach in (0.04, np.inf):
            factors = np.where(np.abs(nearest / whole - 1) < reach, nearest, whole)
            yield replace(self, factors=as_tuple(factors))

    def describe(self, clues: Clues) -> Iterator[Change]:
        for factor in (each for each in dict.fromkeys(self.factors) if each != 1):
            actions = as_tuple(np.flatnonzero(np.equal(self.factors, factor)))
            yield from ActionScale(self.structure, actions, factor).describe(clues)
