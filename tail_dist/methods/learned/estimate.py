"""A map, with how far it can be trusted."""

from dataclasses import dataclass, field

import numpy as np

from tail_dist.maps import AffineMap, ChannelMap, Transform
from tail_dist.methods.learned.readings import Reading

UNDETERMINED = 0.2
"""The standard error, in deviations, past which a channel counts as undetermined."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Standard errors, each (source channels,)."""

    value: np.ndarray
    """Of the mapped value over the states that the policy visits, in deviations."""
    scale: np.ndarray
    """Of the scale, relative to it."""
    offset: np.ndarray
    """Of the mapped value at its mean, in the source's units."""
    rivals: tuple[AffineMap, ...] = ()
    """Signs or swaps that explain the steps as well, each as what it would do to a true state."""


@dataclass(frozen=True, eq=False)
class Estimate:
    transform: Transform
    reading: Reading = field(default_factory=Reading)
    strain: float = 0.0
    """How much worse than the source's own steps the mapped ones are predicted: a log ratio."""
    uncertainty: Uncertainty | None = None

    @property
    def undetermined(self) -> np.ndarray:
        """The source channels whose part of the map the steps leave open."""
        if self.uncertainty is None:
            return np.zeros(0, dtype=int)
        left_open = self.uncertainty.value > UNDETERMINED
        for rival in self.uncertainty.rivals:
            left_open |= (rival.weight != np.eye(len(left_open))).any(axis=1)
        return np.flatnonzero(left_open)

    @property
    def unfed(self) -> np.ndarray:
        """The source channels that the map holds constant."""
        if not isinstance(self.transform, ChannelMap | AffineMap):
            return np.zeros(0, dtype=int)
        return np.flatnonzero(~self.transform.as_affine().weight.any(axis=1))

    def has_form_of(self, other: "Estimate") -> bool:
        """Whether the two differ in their numbers alone."""
        ours, theirs = self.transform, other.transform
        if type(ours) is not type(theirs) or self.reading.key != other.reading.key:
            return False
        linear = ChannelMap | AffineMap
        if not (isinstance(ours, linear) and isinstance(theirs, linear)):
            return True
        if isinstance(ours, ChannelMap) and isinstance(theirs, ChannelMap):
            signs = [np.sign(each.as_affine().weight) for each in (ours, theirs)]
            return np.array_equal(*signs) and np.array_equal(ours.untouched, theirs.untouched)
        return np.array_equal(ours.as_affine().weight != 0, theirs.as_affine().weight != 0)
