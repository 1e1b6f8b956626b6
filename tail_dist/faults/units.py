"""A term of the observation in another unit, or with another scale or sign."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, LEAST_FACTOR, UNFAMILIAR, Linear, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.explain import Change, familiar
from tail_dist.maps.explain.wording import are, listed, measured, sentence

RARE_RATIOS = (1.5, 2.5, 3, 5, 8)
RATIOS = (1, 2, 4, 20, *RARE_RATIOS)
"""Those of two round numbers in a config."""
JOINTS = ("joint positions", "joint speeds")


@dataclass(frozen=True)
class Unit(Linear):
    """The terms read factor × themselves. With `in_actions`, the targets are in that unit too."""

    terms: tuple[str, ...]
    factor: float
    in_actions: bool = False

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        joints = tuple(name for name in JOINTS if name in structure.terms)
        for terms in dict.fromkeys([*((name,) for name in structure.terms), joints]):
            if terms:
                others = clues.hypothesis
                for fault in others.of_kind(cls):
                    others -= fault if set(fault.terms) & set(terms) else cls(structure, (), 1)
                at = cls(structure, terms, 1).witnesses
                read, expected = clues.logged[..., at], clues.expected(others)[..., at]
                ratio = np.sqrt(np.nanmean(read**2) / (np.nanmean(expected**2) + 1e-30))
                for factor in (ratio, -ratio) if ratio else ():
                    yield others + cls(structure, terms, float(factor))
                for unit in familiar.FACTORS if ratio and abs(np.log(ratio)) > 1 else ():
                    yield others + cls(structure, terms, unit.value)
        for unit in familiar.FACTORS[:2] * structure.joints.are_servos:
            yield clues.hypothesis - cls + cls(structure, joints, unit.value, in_actions=True)

    def sensors(self) -> ChannelMap:
        return self.structure.rewired(self.witnesses, self.witnesses, self.factor)

    def motors(self) -> ActionMap | None:
        motors = self.structure.joints.motors
        return (
            self.structure.remotored(motors, motors, 1 / self.factor) if self.in_actions else None
        )

    @property
    def site(self) -> Hashable:
        return self.terms

    @property
    def witnesses(self) -> np.ndarray:
        return np.concatenate([self.structure.terms[name] for name in self.terms])

    @property
    def price(self) -> float:
        return factor_price(self.factor)

    @property
    def numbers(self) -> np.ndarray:
        return np.log([] if self.in_actions else [abs(self.factor)]) / 0.03

    def with_numbers(self, numbers: np.ndarray) -> Self:
        if self.in_actions:
            return self
        return replace(self, factor=float(np.sign(self.factor) * np.exp(0.03 * numbers[0])))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        factors = [] if self.in_actions else familiar_factors(self.factor)
        return (replace(self, factor=factor) for factor in factors)

    def describe(self, clues: Clues) -> Iterator[Change]:
        channels, known = self.structure.stacked(self.witnesses), _unit(self.factor)
        subject = self.structure.label(channels)
        if self.terms[0] in (*JOINTS, *self.structure.vectors):
            subject += f", the {listed(self.terms)},"
        effect = "negated" if self.factor == -1 else f"multiplied by {named_factor(self.factor)}"
        also = ", and the targets are in that unit too" * self.in_actions
        details = {
            "target_channels": channels,
            "factor": self.factor,
            "familiar_factor": known and known.name,
            "offset": 0,
            "in_actions": self.in_actions,
        } | dict.fromkeys(("factor_error", "offset_error", "familiar_offset"))
        text = sentence(f"{subject} {are(channels)} {effect}{also}")
        yield Change("sign" if self.factor == -1 else "scale", text, channels, details)


def factor_price(factor: float) -> float:
    """Infinite near 1, which the reality gap could give, and for a near miss of a round factor."""
    misses = [abs(each / factor - 1) for each in familiar_factors(factor)]
    if 1 / LEAST_FACTOR < factor < LEAST_FACTOR or 0 < min(misses, default=1) < 0.04:
        return np.inf
    is_rare = np.isclose(max(abs(factor), 1 / abs(factor)), RARE_RATIOS).any()
    return ANY_FAULT + UNFAMILIAR * (0 not in misses) + UNFAMILIAR / 2 * is_rare


def familiar_factors(factor: float) -> list[float]:
    """Those within a quarter of this one."""
    known = [*RATIOS, *(1 / ratio for ratio in RATIOS), *(each.value for each in familiar.FACTORS)]
    return [np.sign(factor) * each for each in known if abs(np.log(abs(factor) / each)) < 0.25]


def named_factor(factor: float) -> str:
    known = _unit(factor)
    return measured(float(f"{factor:.3g}")) + (f" ({known})" if known and known.cause else "")


def _unit(factor: float) -> familiar.Familiar | None:
    return next((each for each in familiar.FACTORS if np.isclose(each.value, abs(factor))), None)
