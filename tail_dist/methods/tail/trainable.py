"""Each map family as a torch module.

A module starts as a given transform and learns a change to it in standardised units, so that one
learning rate suits channels of any size. It takes and gives raw channels, in float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, NeuralMap, Transform

HIDDEN = 64
LEAST_VARIANCE = 0.003
"""Whitening stretches no direction as if it varied less than this, where each channel has 1."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Where channels lie, and how far they spread. Both are (channels,)."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Scaling":
        """A channel that is constant, but for rounding, keeps its own units."""
        channels = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
        mean, deviation = channels.mean(0), channels.std(0)
        return cls(mean, np.where(deviation > 1e-7 * np.abs(mean) + 1e-12, deviation, 1.0))

    @classmethod
    def uniform(cls, size: int, deviation: float = 1.0) -> "Scaling":
        return cls(np.zeros(size), np.full(size, deviation))

    def standardise(self, channels: torch.Tensor) -> torch.Tensor:
        """Raw (..., channels) -> standardised float32."""
        mean, deviation = channels.new_tensor(self.mean), channels.new_tensor(self.deviation)
        return ((channels - mean) / deviation).float()


@dataclass(frozen=True, eq=False)
class Whitening(Scaling):
    """A scaling that also takes the channels' correlation out.

    Channels that move together would otherwise hide the small difference between them, which may
    be what the policy acts on.
    """

    correlation: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Whitening":
        plain = Scaling.of(episodes)
        channels = np.concatenate([episode.observations for episode in episodes])
        units = (channels - plain.mean) / plain.deviation
        correlation = units.T @ units / len(units)
        np.fill_diagonal(correlation, 1)
        return cls(plain.mean, plain.deviation, correlation)

    @cached_property
    def whiten(self) -> np.ndarray:
        """The symmetric (channels, channels) inverse root of the correlation."""
        variances, axes = np.linalg.eigh(self.correlation)
        return axes / np.sqrt(variances.clip(LEAST_VARIANCE)) @ axes.T

    def standardise(self, channels: torch.Tensor) -> torch.Tensor:
        units = super().standardise(channels)
        return units @ units.new_tensor(self.whiten)


class TrainableMap(nn.Module, ABC):
    @abstractmethod
    def freeze(self) -> Transform:
        """The map as it stands, in NumPy."""


def trainable(
    transform: AffineMap | NeuralMap, inputs: Scaling, outputs: Scaling, *, linear: bool = False
) -> TrainableMap:
    """A module that starts as `transform` and keeps its family.

    `inputs` describes the target's channels and `outputs` the source's. `linear` holds an affine
    map's bias still.
    """
    if isinstance(transform, AffineMap):
        return _Affine(transform, inputs, outputs, linear)
    return _Neural(transform, inputs, outputs)


def with_network(skip: AffineMap, inputs: Scaling, rng: np.random.Generator) -> NeuralMap:
    """A neural map that equals `skip` for now. Its hidden units bend where the inputs lie."""
    outputs, size = skip.weight.shape
    weight = rng.standard_normal((HIDDEN, size)) / np.sqrt(size) / inputs.deviation
    hidden = AffineMap(weight, rng.uniform(-2, 2, HIDDEN) - weight @ inputs.mean)
    return NeuralMap(skip, (hidden, AffineMap(np.zeros((outputs, HIDDEN)), np.zeros(outputs))))


class _Affine(TrainableMap):
    """A weight and a bias, whose changes pivot about the inputs' mean.

    On a side that is whitened, its steps are taken in the whitened units.
    """

    start_weight: torch.Tensor
    start_bias: torch.Tensor
    weight_unit: torch.Tensor
    bias_unit: torch.Tensor
    pivot: torch.Tensor
    whiten: torch.Tensor | None
    colour: torch.Tensor | None

    def __init__(
        self, start: AffineMap, inputs: Scaling, outputs: Scaling, linear: bool = False
    ) -> None:
        super().__init__()
        reach = np.hypot(inputs.mean, inputs.deviation) if linear else inputs.deviation
        constants = {
            "start_weight": start.weight,
            "start_bias": start.bias,
            "weight_unit": outputs.deviation[:, None] / reach,
            "bias_unit": outputs.deviation * (not linear),
            "pivot": inputs.mean * (not linear),
            "whiten": inputs.whiten if isinstance(inputs, Whitening) else None,
            "colour": np.linalg.inv(outputs.whiten) if isinstance(outputs, Whitening) else None,
        }
        for name, values in constants.items():
            tensor = None if values is None else torch.tensor(np.array(values, dtype=np.float64))
            self.register_buffer(name, tensor)
        self.weight_change = nn.Parameter(torch.zeros_like(self.start_weight))
        self.bias_change = nn.Parameter(torch.zeros_like(self.start_bias))

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(channels.double(), *self._coefficients())

    def freeze(self) -> AffineMap:
        return AffineMap(*(values.detach().cpu().numpy() for values in self._coefficients()))

    def _coefficients(self) -> tuple[torch.Tensor, torch.Tensor]:
        turn = self.weight_change if self.whiten is None else self.weight_change @ self.whiten
        shift: torch.Tensor = self.bias_change
        if self.colour is not None:
            turn, shift = self.colour @ turn, self.colour @ shift
        change = self.weight_unit * turn
        lift = (change * self.pivot).sum(1)
        return self.start_weight + change, self.start_bias + self.bias_unit * shift - lift


class _Neural(TrainableMap):
    def __init__(self, start: NeuralMap, inputs: Scaling, outputs: Scaling) -> None:
        super().__init__()
        self.skip = _Affine(start.skip, inputs, outputs)
        widths = [len(layer.bias) for layer in start.layers[:-1]]
        # Adam moves every weight at once, so those out of a wide layer take smaller steps.
        before = [inputs, *(Scaling.uniform(width, width**0.5) for width in widths)]
        after = [*(Scaling.uniform(width) for width in widths), outputs]
        self.layers = [_Affine(*parts) for parts in zip(start.layers, before, after, strict=True)]
        self._registered = nn.ModuleList(self.layers)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        hidden = channels
        for layer in self.layers[:-1]:
            hidden = layer(hidden).tanh()
        return self.skip(channels) + self.layers[-1](hidden)

    def freeze(self) -> NeuralMap:
        return NeuralMap(self.skip.freeze(), tuple(layer.freeze() for layer in self.layers))
