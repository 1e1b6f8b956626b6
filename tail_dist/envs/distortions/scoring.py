"""What a stack of distortions really did. For scorers only: a learner never sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from tail_dist.envs.distortions.actions import DistortActions, PermuteActions, RelativeActions
from tail_dist.envs.distortions.base import ChannelFunction, DistortObservation, is_robot, layers
from tail_dist.maps import AffineMap, ChannelMap, UndoMap, fused
from tail_dist.rollout.spaces import observation_layout


@dataclass(frozen=True)
class Truth:
    forward: ChannelFunction
    """Flat source channels (..., size) -> what the target shows, without noise or delay."""
    undo: UndoMap
    """The exact inverse. Its transform is of the simplest family that holds it. With a warp, it
    can be applied but not saved."""
    lossy: bool
    """Whether something is lost or late, so that even `undo` leaves the policy worse off."""
    instant: bool
    """Whether `forward` tells all that the target shows, apart from noise."""
    is_reference: bool
    """Whether the policy behind `undo` is the one to score against. If not, `healthy` is."""


def healthy(env: gym.Env, source: gym.Env | None = None) -> gym.Env:
    """The same physics behind a sound driver: `env` with only the faults that `source` has."""
    return faults[0].env if (faults := _faults(env, source)) else env


def _faults(env: gym.Env, source: gym.Env | None = None) -> Sequence[gym.Wrapper]:
    kinds = DistortObservation | PermuteActions
    shared = 0 if source is None else len(_faults(source))
    return [layer for layer in layers(env) if isinstance(layer, kinds)][shared:]


def truth(env: gym.Env, source: gym.Env | None = None) -> Truth:
    """The truth about all the distortions round `env`, beyond those that `source` has."""
    faults, target = _faults(env, source), observation_layout(env.observation_space)
    stack = [fault for fault in faults if isinstance(fault, DistortObservation)]
    drivers = [fault for fault in faults if isinstance(fault, DistortActions)]
    layout = stack[0].inner if stack else target
    lossy, instant = any(each.lossy for each in stack), all(each.instant for each in stack)

    forward: Any = ChannelMap.identity(layout.size)
    action_maps: list[Any] = []
    for fault in faults:
        if not isinstance(fault, RelativeActions):
            action_maps.append(getattr(fault, "undo", None))
        elif isinstance(forward, ChannelMap | AffineMap):
            action_maps.append(fault.undo_behind(forward.as_affine()))
        else:
            lossy = True
        if isinstance(fault, DistortObservation):
            forward = fused([forward, fault.forward])
    backward: Any = ChannelMap.identity(target.size)
    backward = fused([backward, *(fault.backward for fault in reversed(stack))])
    action_maps = list(filter(None, action_maps))
    action_map = fused(action_maps) if action_maps else None
    undo = UndoMap(backward, layout, target, action_map, drivers[0].echoes if drivers else ())
    # The declared range may cut off what an inverse sends, and that must not lower the reference.
    is_reference = instant and not (lossy or drivers or is_robot(env))
    return Truth(forward, undo, lossy, instant, is_reference)
