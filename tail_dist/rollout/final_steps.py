"""An episode's final observation, where an environment resets inside its last `step`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.rollout.batched import ALREADY_RESET

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Where Gymnasium and Stable-Baselines3 put it in such a step's info."""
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
    # A crash stops the speeds. A reset also takes back the way that the episode has come.
    has_travelled = np.abs(path[-1] - path[0]) > JUMP * largest
    is_back = jumps | (np.abs(final - path[0]) < np.abs(final - path[-1]) / 2)
    return None if has_travelled.any() and is_back[has_travelled].mean() > 0.6 else shown
