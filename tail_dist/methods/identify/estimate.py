"""A map, with how far it can be trusted."""

from dataclasses import dataclass, field

import numpy as np

from tail_dist.maps import Transform
from tail_dist.methods.identify.readings import Reading


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Standard errors, each (source channels,)."""

    value: np.ndarray
    """Of the mapped value over the states that the policy visits, in deviations."""
    scale: np.ndarray
    """Of the scale, relative to it."""
    offset: np.ndarray
    """Of the mapped value at its mean, in the source's units."""


@dataclass(frozen=True, eq=False)
class Estimate:
    transform: Transform
    reading: Reading = field(default_factory=Reading)
    strain: float = 0.0
    """How much worse than the source's own steps the mapped ones are predicted: a log ratio."""
    uncertainty: Uncertainty | None = None
