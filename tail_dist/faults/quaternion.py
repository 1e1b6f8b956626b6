"""A quaternion in the observation that has its scalar at the other end, or other signs."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, Linear, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps import ChannelMap
from tail_dist.maps.explain import Change

SIGNS = {
    (-1, -1): "is negated: the same rotation, but not the numbers that the policy knows",
    (1, -1): "is conjugated, so it gives the opposite rotation",
    (-1, 1): "has its scalar negated, so it gives the opposite rotation",
}
"""By the signs of its scalar and its vector."""


@dataclass(frozen=True)
class QuaternionForm(Linear):
    """The four channels from `first` on are given `signs`, and then rolled by `shift`."""

    first: int
    shift: int
    signs: tuple[int, int] = (1, 1)

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        for first, shift, signs in product(structure.quaternions, (0, -1, 1), [(1, 1), *SIGNS]):
            if shift or signs in SIGNS:
                yield clues.hypothesis + cls(structure, first, shift, signs)

    def sensors(self) -> ChannelMap:
        at = self.witnesses
        return self.structure.rewired(at, np.roll(at, self.shift), np.roll(self._signs, self.shift))

    @property
    def site(self) -> Hashable:
        return self.first

    @property
    def witnesses(self) -> np.ndarray:
        return self.first + np.arange(4)

    @property
    def price(self) -> float:
        return ANY_FAULT + np.log(4) * (bool(self.shift) + (self.signs in SIGNS))

    def describe(self, clues: Clues) -> Iterator[Change]:
        structure, at = self.structure, self.witnesses
        subject = f"The quaternion in {structure.label(at.tolist())}"
        if self.shift:
            given, expected = ("xyzw", "wxyz")[:: -self.shift]
            details = {
                "order": np.roll(np.arange(4), self.shift),
                "starts": structure.stacked([self.first]),
                "shift": self.shift,
            }
            text = f"{subject} is given as {given}, where the policy expects {expected}."
            yield Change("roll", text, structure.stacked(at), details)
        if self.signs in SIGNS:
            negated = structure.stacked(at[self._signs < 0])
            yield Change("sign", f"{subject} {SIGNS[self.signs]}.", negated, {"factor": -1})

    @property
    def _signs(self) -> np.ndarray:
        """(4,) A roll moves the scalar. Else it is the end that is larger, as for a small turn."""
        first, *_, last = np.abs(self.structure.mean[self.witnesses])
        is_first = self.shift < 0 if self.shift else first >= last
        return np.where(np.arange(4) == (0 if is_first else 3), *self.signs)
