"""An episode's final observation, where an environment resets inside its last `step`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.rollout.batched import ALREADY_RESET

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Where Gymnasium and Stable-Baselines3 put it in such a step's info."""
LEAST_CHANNELS = 4
NEARER = 1.4
"""How much nearer a reset lies to the start than to all of the episode's second half."""
JUMP = 3
"""A change this many times a channel's largest until then is no step."""


def final_observation(
    layout: ObservationLayout, earlier: Sequence[np.ndarray], shown: Any, info: Any
) -> Any:
    """What the last step led to, or None if the environment shows only its reset."""
    info = info if isinstance(info, Mapping) else {}
    told = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), None)
    if info.get(ALREADY_RESET):
        return None
    if layout.has_image or len(earlier) < 3:
        return shown if told is None else None
    try:
        final = layout.flatten(shown if told is None else told).reshape(layout.size)
    except ValueError:
        return shown if told is None else None
    path = np.array(earlier)
    largest = np.abs(np.diff(path, axis=0)).max(axis=0)
    jumps = np.abs(final - path[-1]) > JUMP * largest
    if told is not None:
        # A wrapper that changes the observations leaves the one in the info as it was.
        return None if jumps[largest > 0].any() else told
    return None if _is_reset(path, final, largest, jumps) else shown


def _is_reset(path: np.ndarray, final: np.ndarray, largest: np.ndarray, jumps: np.ndarray) -> bool:
    """Whether (channels,) `final` takes back the way that (steps, channels) `path` has come.

    A crash does not: it stops only the speeds.
    """
    from_start, from_last = np.abs(final - path[0]), np.abs(final - path[-1])
    has_travelled = np.abs(path[-1] - path[0]) > JUMP * largest
    if has_travelled.any() and (jumps | (from_start < from_last / 2))[has_travelled].mean() > 0.6:
        return True
    # A gait goes nowhere, but with many channels no long step of it lands right by the start.
    moves = largest > 0
    if moves.sum() < LEAST_CHANNELS:
        return False
    from_each = np.linalg.norm((path - final)[:, moves] / largest[moves], axis=1)
    return bool(NEARER * from_each[0] < from_each[len(path) // 2 :].min())
