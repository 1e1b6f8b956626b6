"""From our description of a space back to Gymnasium's."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap, RunningMap, UndoMap
from tail_dist.rollout.spaces import action_spec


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


def chosen_action_space(space: gym.Space, undo: UndoMap) -> gym.Space:
    """The space of the policy's actions, in front of a target whose space is `space`."""
    if not undo.takes_actions:
        return space
    ours, rewiring = undo.action_space, undo.action_map
    _check_fit(space, ours.size, ours.is_discrete)
    # Rewiring moves the bounds with the actions. A wrong gain leaves them as they were declared.
    if isinstance(rewiring, ActionMap) and (
        rewiring.sign is None or (abs(rewiring.sign) == 1).all()
    ):
        return mapped_action_space(space, rewiring.inverse())
    return space


def _check_fit(space: gym.Space, size: int, is_discrete: bool) -> None:
    if isinstance(space, gym.spaces.Discrete):
        fits = is_discrete and size == space.n
    else:
        fits = not is_discrete and size == action_spec(space).size
    if not fits:
        kind = "Discrete" if is_discrete else "Box"
        raise InputError(
            f"The map is for {size} {kind} actions, but the environment's are {space}."
        )


def mapped_action_space(space: gym.Space, action_map: ActionMap) -> gym.Space:
    """The space that `action_map` takes `space` to."""
    _check_fit(space, action_map.outputs, action_map.sign is None)
    if isinstance(space, gym.spaces.MultiDiscrete):
        spec = action_spec(space)
        low, high = np.sort(np.rint(action_map(np.array([spec.low, spec.high]))), axis=0)
        counts, start = (one.reshape(space.shape).astype(int) for one in (high - low + 1, low))
        return gym.spaces.MultiDiscrete(counts, dtype=space.dtype, start=start)  # type: ignore[arg-type]
    if not isinstance(space, gym.spaces.Box):
        return space
    ends = action_map(np.stack([space.low.ravel(), space.high.ravel()])).reshape(2, *space.shape)
    return gym.spaces.Box(ends.min(axis=0), ends.max(axis=0), dtype=ends.dtype.type)


def sent_actions(running: RunningMap, chosen: Any, space: gym.Space) -> Any:
    """One action of `space`, or a batch -> what to send, in the space's dtype."""
    return map_actions(running.action, chosen, space) if running.undo.takes_actions else chosen


def map_actions(action_map: Callable[[Any], Any], actions: Any, space: gym.Space) -> Any:
    """Map one action of `space`, or a batch, in the space's dtype."""
    sent = action_map(np.asarray(actions, dtype=space.dtype))
    is_whole = isinstance(space, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary)
    return np.rint(sent).astype(space.dtype) if is_whole else sent
