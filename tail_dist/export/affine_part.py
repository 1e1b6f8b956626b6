"""The part of a chain that a driver can do by hand: one affine map, and wraps after it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tail_dist.maps import AffineMap, Clip, Operation, Recall, Wrap


class AffinePart(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    wraps: dict[int, tuple[float, float]]
    """The range of each output that is wrapped."""
    left: list[str]
    """What the chain does besides."""


def affine_part(chain: Sequence[Operation], inputs: int) -> AffinePart:
    """A filter or network is left out, up to where the vector is as wide as before it.

    Clips are passed over, since a sound driver has limits of its own.
    """
    weight, bias = np.eye(inputs), np.zeros(inputs)
    wraps: dict[int, tuple[float, float]] = {}
    left, is_skipping = [], False
    for operation in chain:
        if isinstance(operation, Wrap) and not is_skipping:
            bounds = zip(operation.low, operation.low + operation.period, strict=True)
            wraps |= dict(zip(operation.channels.tolist(), bounds, strict=True))
        elif hasattr(operation, "as_affine") and not is_skipping:
            step = operation.as_affine()
            weight, bias = step.weight @ weight, step(bias)
            wraps, are_kept = _carried(wraps, step)
            left += [] if are_kept else ["a wrapped angle that is mixed with others"]
        elif not isinstance(operation, Clip):
            if not is_skipping:
                left.append("memory" if isinstance(operation, Recall) else "a network")
            is_skipping = getattr(operation, "outputs", None) != len(bias)
    return AffinePart(weight, bias, wraps, list(dict.fromkeys(left)))


def _carried(
    wraps: dict[int, tuple[float, float]], step: AffineMap
) -> tuple[dict[int, tuple[float, float]], bool]:
    """The wraps that have the same effect after `step`, and whether all of them have one."""
    after, are_kept = {}, True
    for channel, bounds in wraps.items():
        for row in np.flatnonzero(step.weight[:, channel]).tolist():
            if np.count_nonzero(step.weight[row]) > 1:
                are_kept = False
                continue
            low, high = sorted(step.weight[row, channel] * np.array(bounds) + step.bias[row])
            after[row] = low, high
    return after, are_kept
