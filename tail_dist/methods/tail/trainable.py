"""Each map family as a torch module.

A module starts as a given transform and learns a change to it in standardised units, so that one
learning rate suits channels of any size. It takes and gives raw channels, in float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, ChannelMap, NeuralMap, Transform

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
    transform: Transform, inputs: Scaling, outputs: Scaling, *, linear: bool = False
) -> TrainableMap:
    """A module that starts as `transform` and keeps its family.

    `inputs` describes the target's channels and `outputs` the source's. `linear` holds an affine
    map's bias still. A ChannelMap keeps its wiring, and its untouched and unfed channels.
    """
    if isinstance(transform, ChannelMap):
        return _Channels(transform, inputs, outputs)
    if isinstance(transform, AffineMap):
        return _Affine(transform, inputs, outputs, linear)
    assert isinstance(transform, NeuralMap)
    return _Neural(transform, inputs, outputs)


def with_network(skip: AffineMap, inputs: Scaling, rng: np.random.Generator) -> NeuralMap:
    """A neural map that equals `skip` for now. Its hidden units bend where the inputs lie."""
    outputs, size = skip.weight.shape
    weight = rng.standard_normal((HIDDEN, size)) / np.sqrt(size) / inputs.deviation
    hidden = AffineMap(weight, rng.uniform(-2, 2, HIDDEN) - weight @ inputs.mean)
    return NeuralMap(skip, (hidden, AffineMap(np.zeros((outputs, HIDDEN)), np.zeros(outputs))))


class _Line(TrainableMap):
    """A slope and an intercept, whose changes pivot about the inputs' mean."""

    start_slope: torch.Tensor
    start_intercept: torch.Tensor
    slope_unit: torch.Tensor
    intercept_unit: torch.Tensor
    pivot: torch.Tensor

    def __init__(self, **constants: np.ndarray) -> None:
        super().__init__()
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(np.array(values, dtype=np.float64)))
        self.slope_change = nn.Parameter(torch.zeros_like(self.start_slope))
        self.intercept_change = nn.Parameter(torch.zeros_like(self.start_intercept))

    def coefficients(self) -> tuple[torch.Tensor, torch.Tensor]:
        slope_change, intercept_change = self._changes()
        change = self.slope_unit * slope_change
        lift = (change * self.pivot).reshape(len(change), -1).sum(1)
        intercept = self.start_intercept + self.intercept_unit * intercept_change - lift
        return self.start_slope + change, intercept

    def _changes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """In each channel's own deviations."""
        return self.slope_change, self.intercept_change

    def _arrays(self) -> list[np.ndarray]:
        return [values.detach().cpu().numpy() for values in self.coefficients()]


class _Affine(_Line):
    """On a side that is whitened, its steps are taken in the whitened units."""

    whiten: torch.Tensor | None
    colour: torch.Tensor | None

    def __init__(
        self, start: AffineMap, inputs: Scaling, outputs: Scaling, linear: bool = False
    ) -> None:
        if linear:
            reach = np.hypot(inputs.mean, inputs.deviation)
            inputs = replace(inputs, mean=np.zeros_like(reach), deviation=reach)
        super().__init__(
            start_slope=start.weight,
            start_intercept=start.bias,
            slope_unit=outputs.deviation[:, None] / inputs.deviation,
            intercept_unit=outputs.deviation * (not linear),
            pivot=inputs.mean,
        )
        for name, side, power in (("whiten", inputs, 1), ("colour", outputs, -1)):
            matrix = None
            if isinstance(side, Whitening):
                matrix = torch.tensor(side.whiten).matrix_power(power)
            self.register_buffer(name, matrix)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(channels.double(), *self.coefficients())

    def freeze(self) -> AffineMap:
        return AffineMap(*self._arrays())

    def _changes(self) -> tuple[torch.Tensor, torch.Tensor]:
        slope, intercept = super()._changes()
        if self.whiten is not None:
            slope = slope @ self.whiten
        if self.colour is not None:
            slope, intercept = self.colour @ slope, self.colour @ intercept
        return slope, intercept


class _Channels(_Line):
    def __init__(self, start: ChannelMap, inputs: Scaling, outputs: Scaling) -> None:
        unit = outputs.deviation * (~start.untouched & (start.scale != 0))
        super().__init__(
            start_slope=start.scale,
            start_intercept=start.offset,
            slope_unit=unit / inputs.deviation[start.index],
            intercept_unit=unit,
            pivot=inputs.mean[start.index],
        )
        self.start = start

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        scale, offset = self.coefficients()
        return channels[..., self.start.index.tolist()] * scale + offset

    def freeze(self) -> ChannelMap:
        scale, offset = self._arrays()
        return ChannelMap(self.start.index, scale, offset, self.start.inputs)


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
