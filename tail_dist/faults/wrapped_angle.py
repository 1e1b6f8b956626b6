"""Angles that are wrapped to 0…2π, where the source lets them go negative."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import OfChannels, Repair, Stage, as_tuple
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import Wrap
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import are, sentence

TURN = 2 * np.pi


@dataclass(frozen=True)
class WrappedAngle(OfChannels):
    stage = Stage.FILTER
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        low, high = np.nanmin(clues.logged, axis=(0, 1)), np.nanmax(clues.logged, axis=(0, 1))
        could_be = (low >= 0) & (high <= TURN + 1e-6) & (high > structure.mean + np.pi)
        if len(wrapped := np.intersect1d(np.flatnonzero(could_be), structure.sensed)):
            # A joint that has not yet gone negative goes through the same line of the driver.
            positions = structure.joints.positions
            if len(wrapped) > 1 and np.isin(wrapped, positions).all() and low[positions].min() >= 0:
                wrapped = positions
            yield clues.hypothesis + cls(structure, as_tuple(wrapped))

    def show(self, observations: np.ndarray) -> np.ndarray:
        return self._wrap(0 * self.structure.mean)(observations)

    def repair(self) -> Repair:
        return Repair([self._wrap(self.structure.mean - np.pi)])

    def describe(self, clues: Clues) -> Iterator[Change]:
        at = self.structure.stacked(self.channels)
        text = f"{self.structure.label(at)} {are(at)} wrapped to the range from 0 to 2π"
        yield Change("wrap", sentence(text), at, {"low": 0, "period": TURN})

    def _wrap(self, lows: np.ndarray) -> Wrap:
        at = np.array(self.structure.stacked(self.channels))
        return Wrap(at, lows[at], np.full(len(at), TURN))
