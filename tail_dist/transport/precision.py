"""Decides where float32, which is much the faster, keeps a cost within 1e-4 of the exact one."""

import math
from dataclasses import dataclass

import numpy as np

from tail_dist.transport.series import Series

LONGEST_IN_FLOAT32 = 1024  # Each step along a path may add one rounding error to its sum.
MAGNITUDES_IN_FLOAT32 = (1e-9, 1e15)  # Beyond these, squared differences underflow or overflow.
ROUNDING = 2.0**-24
ALLOWED_INPUT_ERROR = 3e-5


def suits_float32(longest: int, magnitude: float) -> bool:
    least, most = MAGNITUDES_IN_FLOAT32
    return longest <= LONGEST_IN_FLOAT32 and (magnitude == 0 or least < magnitude < most)


def in_working_type(x: Series, y: Series) -> tuple[Series, Series]:
    """Both sides in float32 if they already are and that will do, else in float64."""
    if x.steps.dtype == y.steps.dtype == np.float32:
        magnitude = max(x.steps.max(), -x.steps.min(), y.steps.max(), -y.steps.min())
        if suits_float32(_longest(x, y), magnitude):
            return x.astype(np.float32), y.astype(np.float32)
    return x.astype(np.float64), y.astype(np.float64)


@dataclass(frozen=True)
class RoundedPair:
    """Both sides in float32, less a shared offset so that large values keep their differences."""

    x: Series
    y: Series
    x_errors: np.ndarray  # (N,) the furthest that rounding can have moved a step of each series
    y_errors: np.ndarray  # (M,)

    @classmethod
    def of(cls, x: Series, y: Series) -> "RoundedPair | None":
        """None where float32 does not suit the series at all."""
        origin = x.steps[0].astype(np.float64)
        (x, x_reach), (y, y_reach) = _round(x, origin), _round(y, origin)
        magnitude = max(x_reach.max(), y_reach.max())
        if magnitude == 0 or not suits_float32(_longest(x, y), magnitude):
            return None
        error = ROUNDING * math.sqrt(len(origin))
        return cls(x, y, error * x_reach, error * y_reach)


def doubtful_pairs(x: Series, y: Series, rounded: RoundedPair, costs: np.ndarray) -> np.ndarray:
    """The (N, M) mask of costs so small that rounding the input may have spoilt them.

    A path has fewer than n + m cells, and a cell's distance is off by no more than its two steps
    were moved. The least sum over paths is off by no more than any one path can be.
    """
    bound = np.add.outer(rounded.x_errors, rounded.y_errors) * np.add.outer(x.lengths, y.lengths)
    doubtful = bound > ALLOWED_INPUT_ERROR * costs
    if doubtful.any():
        # Equal series round alike, so their cost of zero is exact.
        known: dict[bytes, int] = {}
        x_ids, y_ids = (
            [known.setdefault(one.tobytes(), len(known)) for one in side.astype(np.float64).split()]
            for side in (x, y)
        )
        doubtful &= np.not_equal.outer(x_ids, y_ids)
    return doubtful


def _round(series: Series, origin: np.ndarray) -> tuple[Series, np.ndarray]:
    """The series less `origin`, in float32, and the largest magnitude in each."""
    with np.errstate(over="ignore"):  # An infinite magnitude is refused by `suits_float32`.
        steps = np.subtract(series.steps, origin, out=np.empty(series.steps.shape, np.float32))
    reach = np.maximum.reduceat(np.abs(steps).ravel(), series.starts[:-1] * len(origin))
    return Series(steps, series.starts), reach.astype(np.float64)


def _longest(x: Series, y: Series) -> int:
    return max(x.lengths.max(), y.lengths.max())
