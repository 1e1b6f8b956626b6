"""The operations that maps are made of. Each takes (..., inputs) to (..., outputs)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps.fields import FieldMaps
from tail_dist.maps.frames import FrameMap

NEEDS_AN_EPISODE = (
    "This map has memory, which episodes must not share. At each episode's start, take "
    "`episode = undo.start()`, and then call `episode(observation)` and `episode.action(chosen)` "
    "once a step."
)


@dataclass(frozen=True, eq=False)
class AffineMap:
    """y = weight @ x + bias."""

    weight: np.ndarray
    """(outputs, inputs)"""
    bias: np.ndarray
    """(outputs,)"""

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return channels @ self.weight.T + self.bias

    @property
    def outputs(self) -> int:
        return len(self.bias)

    def as_affine(self) -> "AffineMap":
        return self


@dataclass(frozen=True, eq=False)
class ChannelMap:
    """y[i] = scale[i] * x[index[i]] + offset[i]: wiring, signs, units and zero points.

    A scale of 0 marks a source channel that no target channel feeds.
    """

    index: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    inputs: int

    @classmethod
    def identity(cls, size: int) -> "ChannelMap":
        return cls(np.arange(size), np.ones(size), np.zeros(size), size)

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return channels[..., self.index] * self.scale + self.offset

    @property
    def outputs(self) -> int:
        return len(self.index)

    def as_affine(self) -> AffineMap:
        return AffineMap(np.eye(self.inputs)[self.index] * self.scale[:, None], self.offset)

    @property
    def untouched(self) -> np.ndarray:
        """(outputs,) which channels pass through exactly as they are."""
        in_place = self.index == np.arange(len(self.index))
        return in_place & (self.scale == 1) & (self.offset == 0)

    @property
    def is_identity(self) -> bool:
        return self.inputs == len(self.index) and bool(self.untouched.all())


@dataclass(frozen=True, eq=False)
class NeuralMap:
    """y = skip(x) + network(x), where the network has a tanh between its affine layers."""

    skip: AffineMap
    layers: tuple[AffineMap, ...]

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        hidden = channels
        for layer in self.layers[:-1]:
            hidden = np.tanh(layer(hidden))
        return self.skip(channels) + self.layers[-1](hidden)

    @property
    def outputs(self) -> int:
        return self.skip.outputs


@dataclass(frozen=True, eq=False)
class Wrap:
    """y = (x - low) mod period + low in `channels`. The others pass through."""

    channels: np.ndarray
    low: np.ndarray
    period: np.ndarray

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        wrapped = np.array(channels, dtype=np.float64)
        angles = wrapped[..., self.channels]
        wrapped[..., self.channels] = (angles - self.low) % self.period + self.low
        return wrapped


@dataclass(frozen=True, eq=False)
class Clip:
    """y = min(max(x, low), high), with bounds for every channel. They may be infinite."""

    low: np.ndarray
    high: np.ndarray

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(channels, self.low), self.high)

    @property
    def outputs(self) -> int:
        return len(self.low)


@dataclass(frozen=True)
class Recall:
    """Widens its input x with the episode's past. It is the one operation with state.

    y = [x(t), x(t-1) … x(t-steps), chosen(t-1) … chosen(t-actions), undone(t) if `observation`]

    `chosen` is the policy's own action, one-hot if Discrete, and `undone` the map's latest
    observation, which only a chain for actions may recall. Before an episode's start, x is its
    first value in a chain for observations, and all else is zero.
    """

    steps: int
    actions: int = 0
    observation: bool = False

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        raise InputError(NEEDS_AN_EPISODE)


@dataclass(frozen=True, eq=False)
class ActionMap:
    """Takes the policy's actions to the target's.

    Box: `sent[i] = sign[i] * action[index[i]] + offset[i]`, where a sign is any factor but 0.
    Discrete (no signs): `sent = index[action - start]`.
    """

    index: np.ndarray
    sign: np.ndarray | None = None
    offset: np.ndarray | None = None
    start: int = 0

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        actions = np.asarray(actions)
        if self.sign is None:
            return self.index[actions - self.start]
        # A Box may have several axes, which the map counts through.
        sent = actions.reshape(-1, len(self.index))[:, self.index] * self.sign + self.offset
        return shaped_like(actions, sent)

    @property
    def outputs(self) -> int:
        return len(self.index)

    def as_affine(self) -> AffineMap:
        """Of Box actions."""
        assert self.sign is not None
        assert self.offset is not None
        return ChannelMap(self.index, self.sign, self.offset, self.outputs).as_affine()

    def inverse(self) -> "ActionMap":
        back = np.argsort(self.index)
        if self.sign is None or self.offset is None:
            return ActionMap(back + self.start, start=self.start)
        return ActionMap(back, 1 / self.sign[back], -(self.offset / self.sign)[back])


Operation = (
    ChannelMap | AffineMap | NeuralMap | FrameMap | FieldMaps | ActionMap | Wrap | Clip | Recall
)


@dataclass(frozen=True, eq=False)
class Chain:
    """Operations, first to last. A chain among them is spliced in."""

    operations: Sequence["Operation | Chain"]

    def __post_init__(self) -> None:
        object.__setattr__(self, "operations", operations_of(self))

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        for operation in self.operations:
            channels = operation(channels)
        return channels


Transform = ChannelMap | AffineMap | NeuralMap | FrameMap | FieldMaps | Wrap | Clip | Recall | Chain


def operations_of(chain: Operation | Chain | None) -> tuple[Operation, ...]:
    """A lone operation counts as a chain of one."""
    if isinstance(chain, Chain):
        return tuple(each for part in chain.operations for each in operations_of(part))
    return () if chain is None else (chain,)


Invertible = TypeVar("Invertible", bound=ChannelMap | AffineMap)


def inverse(forward: Invertible) -> Invertible:
    """Of a map that loses nothing."""
    if isinstance(forward, AffineMap):
        weight = np.linalg.inv(forward.weight)
        return replace(forward, weight=weight, bias=-weight @ forward.bias)
    assert isinstance(forward, ChannelMap)
    back = np.argsort(forward.index)
    offset = 0 - forward.offset / forward.scale
    return replace(forward, index=back, scale=1 / forward.scale[back], offset=offset[back])


def fused(operations: Sequence[Any]) -> Any:
    """These operations in turn, with affine neighbours joined. One that is left needs no chain."""
    steps: list[Any] = []
    for second in operations_of(Chain(operations)):
        steps[-1:] = _joined(steps[-1], second) if steps else [second]
    return steps[0] if len(steps) == 1 else Chain(steps)


def _joined(first: Any, second: Any) -> list[Any]:
    match first, second:
        case ChannelMap(), ChannelMap(index=index):
            scale = second.scale * first.scale[index]
            return [ChannelMap(first.index[index], scale, second(first.offset), first.inputs)]
        case ChannelMap() | AffineMap(), ChannelMap() | AffineMap():
            inner, outer = first.as_affine(), second.as_affine()
            return [AffineMap(outer.weight @ inner.weight, outer(inner.bias))]
        case ActionMap(sign=None), ActionMap():
            return [ActionMap(second(first.index), start=first.start)]
        case ActionMap(sign=np.ndarray() as sign, offset=np.ndarray() as offset), ActionMap():
            index = second.index
            return [ActionMap(first.index[index], sign[index] * second.sign, second(offset))]
    return [first, second]


def shaped_like(chosen: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """Flat Box actions in the shape of those chosen, and in their dtype if that holds fractions."""
    return sent.reshape(chosen.shape).astype(chosen.dtype if chosen.dtype.kind == "f" else float)
