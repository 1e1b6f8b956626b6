"""What a stack of distortions really did. For scorers only: a learner never sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions.actions import DistortActions, PermuteActions
from tail_dist.envs.distortions.base import ChannelFunction, DistortObservation, is_robot, layers
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, Transform, UndoMap
from tail_dist.rollout.spaces import observation_layout


@dataclass(frozen=True)
class Truth:
    forward: ChannelFunction
    """Flat source channels (..., size) -> what the target shows, without noise or delay."""
    undo: UndoMap
    """The exact inverse. Its transform is of the simplest family that holds it, or, with a warp,
    a plain function that can be applied but not saved."""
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
    acting = [fault for fault in faults if isinstance(fault, DistortActions | PermuteActions)]
    action_maps = [fault.undo for fault in acting if fault.undo is not None]
    layout = stack[0].inner if stack else target
    forward: ChannelFunction = ChannelMap.identity(layout.size)
    backward: ChannelFunction = ChannelMap.identity(target.size)
    forward = reduce(_then, [fault.forward for fault in stack], forward)
    backward = reduce(_then, [fault.backward for fault in reversed(stack)], backward)
    action_map = reduce(_then_act, action_maps) if action_maps else None
    undo = UndoMap(cast(Transform, backward), layout, target, action_map)
    lossy = any(fault.lossy for fault in stack)
    # The declared range may cut off what an inverse sends, and that must not lower the reference.
    in_driver = is_robot(env) or any(isinstance(fault, DistortActions) for fault in acting)
    instant = all(fault.instant for fault in stack)
    return Truth(forward, undo, lossy, instant, is_reference=not (lossy or in_driver))


def _then(first: ChannelFunction, second: ChannelFunction) -> ChannelFunction:
    if isinstance(first, ChannelMap) and isinstance(second, ChannelMap):
        index = second.index
        scale = second.scale * first.scale[index]
        return ChannelMap(first.index[index], scale, second(first.offset), first.inputs)
    if isinstance(first, ChannelMap | AffineMap) and isinstance(second, ChannelMap | AffineMap):
        inner, outer = first.as_affine(), second.as_affine()
        return AffineMap(outer.weight @ inner.weight, outer(inner.bias))
    return _Chain((first, second))


def _then_act(first: ActionMap, second: ActionMap) -> ActionMap:
    if first.sign is None or first.offset is None:
        return ActionMap(second(first.index), start=first.start)
    index = second.index
    return ActionMap(first.index[index], first.sign[index] * second.sign, second(first.offset))


@dataclass(frozen=True)
class _Chain:
    functions: Sequence[ChannelFunction]

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        for function in self.functions:
            channels = function(channels)
        return channels
