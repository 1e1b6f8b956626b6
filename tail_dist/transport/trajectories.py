"""Series as tensors, on whatever device they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tail_dist.transport.series import Series, check_finite, starts_of


@dataclass(frozen=True)
class Trajectories:
    """Trajectory `i` is `steps[starts[i]:starts[i + 1]]`. The starts stay on the host."""

    steps: torch.Tensor  # (total length, dim), float32 or float64
    starts: np.ndarray  # (count + 1,) int64

    @classmethod
    def join(cls, side: Sequence[torch.Tensor], name: str) -> "Trajectories":
        steps = torch.cat(list(side))
        if steps.dtype != torch.float64:
            steps = steps.float()
        joined = cls(steps, starts_of([one.shape[0] for one in side]))
        if not steps.isfinite().all():
            check_finite(joined.to_numpy(), name)
        return joined

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def to_numpy(self) -> Series:
        return Series(self.steps.numpy(force=True), self.starts)
