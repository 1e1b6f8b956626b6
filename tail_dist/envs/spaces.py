"""From our description of a space back to Gymnasium's."""

from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap


def widest_space(layout: ObservationLayout) -> gym.Space:
    """The space of all that the layout's dtypes can hold."""
    low, high = (_limit(layout, sign) for sign in (-1, 1))
    return _between(low, high)


def _limit(layout: ObservationLayout, sign: int) -> Any:
    # Integers stop at 2**53, where float64 channels stop holding them exactly.
    limits = [
        np.full(field.size, sign * (np.inf if np.dtype(field.dtype).kind == "f" else 2.0**53))
        for field in layout.fields
    ]
    return layout.unflatten(np.concatenate(limits))


def _between(low: Any, high: Any) -> gym.Space:
    if isinstance(low, dict):
        # Pairs keep the order of the channels; Gymnasium would sort a dict's keys.
        return gym.spaces.Dict([(key, _between(low[key], high[key])) for key in low])
    return gym.spaces.Box(low, high, dtype=low.dtype)


def mapped_action_space(space: gym.Space, action_map: ActionMap) -> gym.Space:
    """The space that `action_map` takes `space` to."""
    if isinstance(space, gym.spaces.Discrete):
        fits = action_map.sign is None and len(action_map.index) == space.n
    else:
        size = space.low.size if isinstance(space, gym.spaces.Box) else None
        fits = action_map.sign is not None and len(action_map.index) == size
    if not fits:
        kind = "Discrete" if action_map.sign is None else "Box"
        raise InputError(
            f"The map is for {len(action_map.index)} {kind} actions, "
            f"but the environment's are {space}."
        )
    if not isinstance(space, gym.spaces.Box):
        return space
    ends = action_map(np.stack([space.low.ravel(), space.high.ravel()])).reshape(2, *space.shape)
    return gym.spaces.Box(ends.min(axis=0), ends.max(axis=0), dtype=ends.dtype.type)


def map_actions(action_map: ActionMap, actions: Any, space: gym.Space) -> Any:
    """Map one action of `space`, or a batch, in the space's dtype."""
    return action_map(np.asarray(actions, dtype=space.dtype))
