"""Channels that stand still, or that the target leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import OfChannels, Repair, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import ChannelMap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import are, sentence


@dataclass(frozen=True)
class DeadSensors(OfChannels):
    values: tuple[float, ...]

    stage = Stage.FILTER
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, others = clues.structure, clues.hypothesis - cls
        is_still = np.nanmax(clues.logged, axis=(0, 1)) == np.nanmin(clues.logged, axis=(0, 1))
        moves = np.ptp(clues.expected(others), axis=0).max(axis=0) > 0.02 * structure.deviation
        if len(dead := np.intersect1d(np.flatnonzero(is_still & moves), structure.sensed)):
            yield others + cls(structure, as_tuple(dead), as_tuple(clues.logged[0, 0, dead]))

    def show(self, observations: np.ndarray) -> np.ndarray:
        return self._held(self.values)(observations)

    def repair(self) -> Repair:
        return Repair([self._held(self.structure.mean[self.witnesses])])

    def describe(self, clues: Clues) -> Iterator[Change]:
        dead = self.structure.stacked(self.channels)
        text = f"{self.structure.label(dead)} {are(dead)} dead. Check the sensor and its driver"
        yield Change("dead", sentence(text), dead)

    def _held(self, values: np.ndarray | tuple[float, ...]) -> ChannelMap:
        return self.structure.rewired(self.channels, self.channels, 0, values)


@dataclass(frozen=True)
class MissingTerm(OfChannels):
    stage = Stage.LAYOUT
    resizes = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, width = clues.structure, clues.logged.shape[-1]
        for start in range(width + 1) if width < structure.size else ():
            missing = range(start, start + structure.size - width)
            yield clues.hypothesis.inside(Stage.WIRING) + cls(structure, (*missing,))

    def show(self, observations: np.ndarray) -> np.ndarray:
        return np.delete(observations, self.channels, axis=-1)

    def repair(self) -> Repair:
        is_kept = ~np.isin(np.arange(self.structure.size), self.channels)
        index = (np.cumsum(is_kept) - 1).clip(0)
        return Repair(
            [ChannelMap(index, 1.0 * is_kept, ~is_kept * self.structure.mean, int(is_kept.sum()))]
        )

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = f"{self.structure.label(self.channels)} {are(self.channels)} missing from the target"
        yield Change("dead", sentence(text), self.channels, {"missing": True})
