"""Checks of the settings that costs and the dual take. They need neither torch nor numba."""

import math
from numbers import Integral

from tail_dist.errors import InputError

COST_NAMES = ("dtw", "dtw-tslearn", "soft-dtw")


def check_cost(name: str, band: int | None, gamma: float) -> None:
    if name not in COST_NAMES:
        raise InputError(f"Unknown cost {name!r}. The costs are {', '.join(COST_NAMES)}.")
    check_band(band)
    if name == "soft-dtw" and band is not None:
        raise InputError("soft-dtw has no band. Leave band unset, or use the cost dtw.")
    if name == "soft-dtw" and not (gamma > 0 and math.isfinite(gamma)):
        raise InputError(f"gamma must be a finite number above 0, not {gamma}.")


def check_band(band: int | None) -> None:
    if band is not None and (isinstance(band, bool) or not isinstance(band, Integral) or band < 0):
        raise InputError(f"band must be a whole number of steps from 0 up, or None, not {band!r}.")


def check_alpha(alpha: float) -> None:
    if not 1 < alpha < math.inf:
        raise InputError(
            f"alpha must be a finite number above 1, not {alpha}. Below 1 the dual is unbounded, "
            "and at 1 it pairs trajectories at random."
        )
