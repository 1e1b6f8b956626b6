"""What happens to observations on their way into a policy's network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Reorder:
    """Puts the source's channels in the order that the policy was trained on."""

    index: np.ndarray

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return channels[:, self.index]

    def differentiable(self, channels: "torch.Tensor") -> "torch.Tensor":
        return channels[:, self.index.tolist()]


@dataclass(frozen=True, eq=False)
class Standardize:
    """clip((channels - mean) / deviation, ±limit), with frozen statistics of shape (channels,)."""

    mean: np.ndarray
    deviation: np.ndarray
    limit: np.ndarray

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        scaled = (channels - self.mean) / self.deviation
        # np.clip costs several times more on one observation.
        return np.maximum(np.minimum(scaled, self.limit), -self.limit)

    def differentiable(self, channels: "torch.Tensor") -> "torch.Tensor":
        mean, deviation, limit = map(channels.new_tensor, (self.mean, self.deviation, self.limit))
        return ((channels - mean) / deviation).clamp(-limit, limit)


Filter = Reorder | Standardize
