"""Readings behind a low-pass filter, as speeds often are."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, NUMBER, Fault, Repair, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import AffineMap, Recall
from tail_dist.maps.explain import Change

LEAST = 0.4
"""A lighter filter lags by less than a step, as a healthy target may."""


@dataclass(frozen=True)
class Smoothing(Fault):
    """y(t) = memory × y(t−1) + (1 − memory) × x(t), from y(0) = x(0)."""

    term: str
    memory: float

    stage = Stage.FILTER
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        for term in clues.structure.terms:
            for memory in (0.6, 0.85):
                yield clues.hypothesis + cls(clues.structure, term, memory)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, at = observations.copy(), self.structure.stacked(self.witnesses)
        for before, row in pairwise(shown):
            row[..., at] += self.memory * (before[..., at] - row[..., at])
        return shown

    def repair(self) -> Repair:
        size = self.structure.size
        is_smoothed = np.isin(np.arange(size), self.structure.stacked(self.witnesses))
        gain = np.diag(is_smoothed * self.memory / (1 - self.memory))
        return Repair(
            [Recall(1), AffineMap(np.hstack([np.eye(size) + gain, -gain]), np.zeros(size))]
        )

    @property
    def site(self) -> Hashable:
        return self.term

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.terms[self.term]

    @property
    def price(self) -> float:
        if self.memory < LEAST:
            return np.inf
        return ANY_FAULT + NUMBER * (1 + (self.memory != round(self.memory, 1)))

    @property
    def numbers(self) -> np.ndarray:
        return np.log([1 - self.memory]) / 0.1

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return replace(self, memory=float(np.clip(1 - np.exp(0.1 * numbers[0]), 0, 0.97)))

    def simpler(self, inner: Hypothesis) -> Iterator[Self]:
        yield replace(self, memory=min(round(self.memory, 1), 0.9))

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            f"The readings of {self.term} are smoothed: each keeps {self.memory:.2f} of the one "
            "before. The policy expects them unfiltered."
        )
        yield Change(
            "filter", text, self.structure.stacked(self.witnesses), {"smoothing": self.memory}
        )
