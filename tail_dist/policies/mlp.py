"""A plain multi-layer perceptron in NumPy.

On one observation it is several times faster than torch, and a rollout actor needs no import.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch

_ZERO = np.zeros((), np.float32)

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, _ZERO),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, _ZERO))),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
}
"""By their names in `torch.nn.functional`, with its default arguments."""

TORCH_ACTIVATIONS = {
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.LeakyReLU": "leaky_relu",
    "torch.nn.modules.activation.ELU": "elu",
    "torch.nn.modules.activation.SiLU": "silu",
}


@dataclass(frozen=True, eq=False)
class Dense:
    weight: np.ndarray
    """(inputs, outputs), float32"""
    bias: np.ndarray
    """(1, outputs), float32. With the batch axis, adding it to one row needs no broadcast."""
    activation: str | None = None

    @classmethod
    def from_torch(cls, weight: Any, bias: Any, activation: str | None = None) -> "Dense":
        """Copies a Linear layer's weight (outputs, inputs) and bias (outputs,)."""
        weight, bias = np.asarray(weight).T, np.asarray(bias)[None]
        return cls(weight.astype(np.float32, order="C"), bias.astype(np.float32), activation)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs.dot(self.weight)
        outputs += self.bias
        return outputs if self.activation is None else ACTIVATIONS[self.activation](outputs)

    def differentiable(self, inputs: "torch.Tensor") -> "torch.Tensor":
        from torch.nn import functional

        outputs = inputs @ inputs.new_tensor(self.weight) + inputs.new_tensor(self.bias)
        return outputs if self.activation is None else getattr(functional, self.activation)(outputs)

    def beside(self, other: "Dense") -> "Dense":
        """One layer that gives this one's outputs and then the other's."""
        return Dense(np.hstack([self.weight, other.weight]), np.hstack([self.bias, other.bias]))

    def with_constants(self, constants: Any) -> "Dense":
        """One layer that gives this one's outputs and then the constants."""
        weight = np.zeros((len(constants), len(self.weight)))
        return self.beside(Dense.from_torch(weight, constants))


@dataclass(frozen=True, eq=False)
class StateDependentNoise:
    """gSDE's last layer: means, then the logarithms of deviations that grow with the features."""

    mean: Dense
    mean_limit: float
    variance: Dense
    """Takes the squared features."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        mean = np.maximum(np.minimum(self.mean(features), self.mean_limit), -self.mean_limit)
        return np.concatenate([mean, np.log(self.variance(features * features)) / 2], axis=1)

    def differentiable(self, features: "torch.Tensor") -> "torch.Tensor":
        import torch

        mean = self.mean.differentiable(features).clamp(-self.mean_limit, self.mean_limit)
        return torch.cat([mean, self.variance.differentiable(features**2).log() / 2], dim=1)


@dataclass(frozen=True, eq=False)
class Mlp:
    layers: tuple[Dense | StateDependentNoise, ...]

    @property
    def inputs(self) -> int:
        first = self.layers[0]
        return len((first if isinstance(first, Dense) else first.mean).weight)

    def __call__(self, channels: np.ndarray, state: Any, rng: Any) -> tuple[np.ndarray, None]:
        values = channels.astype(np.float32)
        for layer in self.layers:
            values = layer(values)
        return values, None

    def differentiable(self, channels: "torch.Tensor") -> "torch.Tensor":
        for layer in self.layers:
            channels = layer.differentiable(channels)
        return channels


class Weights:
    """A torch state dict, which tells whether a reader has accounted for all of it."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._unread = dict(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def take(self, name: str) -> np.ndarray:
        return np.asarray(self._unread.pop(name))

    def dense(self, name: str, activation: str | None = None) -> Dense:
        weight = self.take(f"{name}.weight")
        bias = self.take(f"{name}.bias") if f"{name}.bias" in self else np.zeros(len(weight))
        return Dense.from_torch(weight, bias, activation)

    def sequence(self, name: str, activation: str | None) -> list[Dense]:
        """The layers of a Sequential in which Linear layers and activations alternate."""
        layers: list[Dense] = []
        while f"{name}.{2 * len(layers)}.weight" in self:
            layers.append(self.dense(f"{name}.{2 * len(layers)}", activation))
        return layers

    def all_read(self, *, but: Iterable[str]) -> bool:
        """Whether nothing is left outside the parts whose names start so."""
        return all(name.startswith(tuple(but)) for name in self._unread)
