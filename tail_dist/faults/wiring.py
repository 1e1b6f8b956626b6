"""Any channel in any place, with any factor and offset: what is left when no other kind fits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, LEAST_FACTOR, NUMBER, Fault, Repair, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.wiring_fit import fitted_lines, is_usual
from tail_dist.maps import ChannelMap, UndoMap
from tail_dist.maps.explain import Change, explain, familiar
from tail_dist.maps.findings import Findings

REPLAYS = 48
LEAST_OFFSET, ROUGH = 0.5, 0.3
"""In deviations. A line with a larger error than `ROUGH` is undetermined."""
SUSPECT = 0.7
"""The misfit of one channel from which it is worth asking."""


@dataclass(frozen=True)
class Wiring(Fault):
    """Target channel i shows scale[i] × channel index[i] + offset[i]. A scale of 0 is none."""

    index: tuple[int, ...]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    errors: tuple[float, ...] = field(compare=False)
    """Of each target channel's line, in deviations."""

    stage = Stage.WIRING
    is_catch_all = resizes = is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, inner = clues.structure, clues.hypothesis.inside(cls.stage)
        is_alike = clues.logged.shape[-1] == structure.size
        if is_alike and inner == clues.hypothesis and clues.misfit.max() < SUSPECT:
            return
        replays = inner.show(clues.replays([inner], range(REPLAYS))[0])
        for may_move in (True, False)[: 1 + is_alike]:
            fitted = cls(structure, *map(as_tuple, fitted_lines(clues, replays, may_move)))
            snapped, fed = fitted._snapped(clues, inner), np.flatnonzero(fitted.scale)
            # Where most channels have a factor, one near 1 is chance, and must not be rounded.
            is_scaled = 2 * np.sum(np.abs(np.log(np.abs(fitted.scale)[fed])) > 0.2) > len(fed)
            if not is_scaled or 2 * np.equal(snapped.scale, fitted.scale)[fed].sum() <= len(fed):
                yield inner + snapped
            if is_scaled:
                yield inner + fitted

    def show(self, observations: np.ndarray) -> np.ndarray:
        return self._forward(observations)

    def read(self, observations: np.ndarray) -> np.ndarray:
        return self._backward(observations)

    def repair(self) -> Repair:
        return Repair([self._backward])

    @property
    def witnesses(self) -> np.ndarray:
        return np.flatnonzero(~self._backward.untouched)

    @property
    def undetermined(self) -> np.ndarray:
        back, varies = self._backward, np.ptp(self.structure.bounds, axis=0) > 0
        is_rough = (np.array(self.errors)[back.index] > ROUGH) & ~back.untouched
        return np.flatnonzero(varies & ((back.scale == 0) | is_rough))

    @property
    def error(self) -> float:
        if len(self.undetermined):
            return np.inf
        is_fitted = (np.abs(self.scale) != 1) | np.not_equal(self.offset, 0)
        return float(np.max(np.multiply(self.errors, is_fitted)))

    @property
    def price(self) -> float:
        """Once most channels have a number of their own, that of one more is no surprise."""
        wires, width = self._forward, len(self.index)
        if wires.is_identity:
            return np.inf
        fed = wires.scale != 0
        moves = np.log(width) * (fed & (wires.index != np.arange(width))).sum()
        numbers = [(fed & (np.abs(wires.scale) != 1)).sum(), (fed & (wires.offset != 0)).sum()]
        return (
            ANY_FAULT
            + moves
            + (wires.scale < 0).sum()
            + NUMBER * np.minimum(numbers, max(2, 0.6 * fed.sum())).sum()
        )

    def resembles(self, other: Fault) -> bool:
        if not isinstance(other, Wiring) or len(other.index) != len(self.index):
            return False
        states = self.structure.mean + self.structure.deviation * np.array([[-1], [1]])
        misses = other.read(self.show(states)) - self.read(self.show(states))
        misses = np.abs(misses / self.structure.deviation)
        return bool(misses.mean() < 0.1 and misses.max() < 0.4)

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, back = self.structure, self._backward
        errors = np.array(self.errors)[back.index]
        findings = Findings(
            as_tuple(errors),
            as_tuple(errors * structure.deviation),
            undetermined=as_tuple(self.undetermined),
            source_mean=as_tuple(structure.mean),
            source_deviation=as_tuple(structure.deviation),
        )
        yield from explain(UndoMap(back, structure.observations, clues.layout), findings).changes

    @cached_property
    def _forward(self) -> ChannelMap:
        index, scale, offset = map(np.array, (self.index, self.scale, self.offset))
        return ChannelMap(index, scale, offset, self.structure.size)

    @cached_property
    def _backward(self) -> ChannelMap:
        """A channel that nothing feeds is held at its mean."""
        wires, size = self._forward, self.structure.size
        back = ChannelMap(
            np.zeros(size, int), np.zeros(size), self.structure.mean.copy(), len(self.index)
        )
        fed = np.flatnonzero(wires.scale)
        at = wires.index[fed]
        back.index[at], back.scale[at] = fed, 1 / wires.scale[fed]
        back.offset[at] = 0 - wires.offset[fed] / wires.scale[fed]
        return back

    def _snapped(self, clues: Clues, inner: Hypothesis) -> Self:
        """Each channel as plain as fits, and back in its place unless the move is borne out."""
        wires, places = self._forward, np.arange(len(self.index))
        deviation = self.structure.deviation[wires.index]
        sign, size = np.sign(wires.scale), np.abs(wires.scale)
        mean = np.nanmean(self.read(clues.logged), axis=(0, 1))[wires.index]
        level, unfed = wires.offset + (wires.scale - sign) * mean, wires.offset * (size == 0)
        units = np.array([unit.value for unit in familiar.FACTORS])
        nearest = units[np.abs(np.log((size[:, None] + 1e-300) / units)).argmin(axis=1)]
        rounded = np.where(np.abs(size / nearest - 1) < 0.03, sign * nearest, wires.scale)
        is_scaled = (size > LEAST_FACTOR) | (size < 1 / LEAST_FACTOR)
        is_shifted = np.abs(level) > LEAST_OFFSET * deviation
        # Each channel is a copy, or has a factor, an offset, or both.
        scales = np.stack([sign, rounded, sign, wires.scale])
        offsets = np.stack([unfed, unfed, level, wires.offset])
        is_allowed = [sign == sign, is_scaled, is_shifted, is_scaled]
        prices = np.where(is_allowed, NUMBER * np.array([[0], [2], [2], [3]]), np.inf)
        options = [
            replace(self, scale=as_tuple(s), offset=as_tuple(o))
            for s, o in zip(scales, offsets, strict=True)
        ]
        losses = clues.by_channel([inner + each for each in options]) + prices
        best, index = losses.argmin(axis=0), wires.index.copy()
        scale, offset = scales[best, places], offsets[best, places]
        if len(places) == self.structure.size:
            gains = clues.by_channel([inner])[0] - losses.min(axis=0) - NUMBER
            _, cycles = connected_components(np.eye(len(places))[index], directed=False)
            # The loss is blind to a channel that is not sensed, so there the values must decide.
            gains = np.where(clues.counted, gains, ~is_usual(clues) * (wires.scale == 0))
            back = (np.bincount(cycles, gains) <= 0)[cycles]
            index[back], scale[back], offset[back] = places[back], 1, 0
        return replace(self, index=as_tuple(index), scale=as_tuple(scale), offset=as_tuple(offset))
