"""What a stack of distortions really did. For scorers only: a learner never sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

import gymnasium as gym
import numpy as np

from tail_dist.envs.distortions.base import ChannelFunction, DistortObservation
from tail_dist.envs.distortions.body import PermuteActions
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
    """Whether channels are zeroed or late, so that even `undo` leaves the policy worse off."""


def truth(env: gym.Env) -> Truth:
    """The truth about all the distortions round `env`."""
    wrappers: list[gym.Env] = []
    target = observation_layout(env.observation_space)
    while isinstance(env, gym.Wrapper):
        wrappers.insert(0, env)
        env = env.env
    stack = [wrapper for wrapper in wrappers if isinstance(wrapper, DistortObservation)]
    action_maps = [wrapper.undo for wrapper in wrappers if isinstance(wrapper, PermuteActions)]
    source = stack[0].inner if stack else target
    forward: ChannelFunction = ChannelMap.identity(source.size)
    backward: ChannelFunction = ChannelMap.identity(target.size)
    forward = reduce(_then, [wrapper.forward for wrapper in stack], forward)
    backward = reduce(_then, [wrapper.backward for wrapper in reversed(stack)], backward)
    action_map = reduce(_then_act, action_maps) if action_maps else None
    undo = UndoMap(cast(Transform, backward), source, target, action_map)
    return Truth(forward, undo, any(wrapper.lossy for wrapper in stack))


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
