"""What the target's errors have beyond the model's own.

The target may be noisier than the source, and a wrong map looks like noise. So the noise shrinks as
a fit improves, which anneals the fit with no schedule.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tail_dist.methods.source.dynamics import DEGREES_OF_FREEDOM, student_loss


class Noise(NamedTuple):
    """Errors, and the model's own `variance` of them, are (steps, smooth)."""

    extra: Tensor
    """(smooth,) the variance that is added."""
    whitening: Tensor
    """(smooth, smooth) takes out the correlation that it gives the standardised errors."""
    precision: Tensor
    """(smooth,) the mean inverse of the whole variance."""

    @classmethod
    def of(cls, error: Tensor, variance: Tensor) -> "Noise":
        """The most likely."""
        error, variance = error.detach(), variance.detach()
        total = variance + (extra := extra_variance(error, variance))
        robust = error * student_weights(error.square(), total).sqrt()
        robust = (extra / total).sqrt() * robust / robust.norm(dim=0).clamp(min=1e-9)
        correlation = (robust.T @ robust).fill_diagonal_(1.001)
        return cls(extra, inverse_root(correlation), (1 / total).mean(dim=0))

    def loss(self, error: Tensor, variance: Tensor) -> Tensor:
        """The mean negative log density of a step, less a constant."""
        scale = (variance + self.extra).sqrt()
        losses = student_loss((error / scale) @ self.whitening.T) + scale.log()
        return (losses.double().mean(dim=0) - self.whitening.diagonal().log()).sum()

    def roots(self, error: Tensor, variance: Tensor) -> Tensor:
        """(steps, smooth, smooth) the R for which |R error|² / 2 has the gradient of the loss."""
        whiten = self.whitening / (variance + self.extra).sqrt()[:, None]
        return student_weights((whiten @ error[..., None]).square(), 1).sqrt() * whiten


def extra_variance(error: Tensor, variance: Tensor) -> Tensor:
    """(smooth,) the most likely, by fixed-point iteration."""
    extra = (squares := error.square()).median(dim=0).values
    for _ in range(4):
        total = variance + extra
        robust, precision = squares * student_weights(squares, total) * total, total**-2
        extra = (((robust - variance) * precision).sum(0) / precision.sum(0)).clamp(min=extra / 10)
    return extra


def student_weights(squares: Tensor, variance: Tensor | float) -> Tensor:
    """The weights with which least squares has the gradient of Student's t."""
    return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + squares)


def inverse_root(covariance: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(covariance)[0]
    return torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False)
