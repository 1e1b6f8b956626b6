"""Map families. Each takes flat target channels (..., inputs) to source channels (..., outputs)."""

from dataclasses import dataclass

import numpy as np

from tail_dist.maps.frames import FrameMap


@dataclass(frozen=True, eq=False)
class AffineMap:
    """y = weight @ x + bias."""

    weight: np.ndarray
    """(outputs, inputs)"""
    bias: np.ndarray
    """(outputs,)"""

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return channels @ self.weight.T + self.bias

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

    def as_affine(self) -> AffineMap:
        return AffineMap(np.eye(self.inputs)[self.index] * self.scale[:, None], self.offset)

    @property
    def untouched(self) -> np.ndarray:
        """(outputs,) which channels pass through exactly as they are."""
        in_place = self.index == np.arange(len(self.index))
        return in_place & (self.scale == 1) & (self.offset == 0)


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


Transform = ChannelMap | AffineMap | NeuralMap | FrameMap


@dataclass(frozen=True, eq=False)
class ActionMap:
    """Takes the policy's actions to the target's.

    Box: `sent[i] = sign[i] * action[index[i]] + offset[i]`, where the offset reflects a negated
    action about the middle of its range. Discrete (no signs): `sent = index[action - start]`.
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
        return sent.reshape(actions.shape).astype(actions.dtype)

    def inverse(self) -> "ActionMap":
        back = np.argsort(self.index)
        if self.sign is None or self.offset is None:
            return ActionMap(back + self.start, start=self.start)
        return ActionMap(back, self.sign[back], -(self.offset * self.sign)[back])
