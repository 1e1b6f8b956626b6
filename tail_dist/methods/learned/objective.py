"""The objective of a learned map: the negative log posterior of s = W y + b, given target steps.

    loss = w Σ_steps [−log p(s' | s, G a) − ½ log det(W C Wᵀ)] − Σ_episodes log p(s_0) − log prior

p is the source's model, widened by the most likely extra noise. C is the covariance of the
target's changes, so the determinant is the map's Jacobian where W is square, and still defined
where it is not. G reorders and scales the actions. w = STEPS / (STEPS + steps), as the model's
errors repeat, and episodes are weighted likewise. Every step counts, whoever chose its action.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.whitening import standardising, whitening
from tail_dist.methods.source.dynamics import DEGREES_OF_FREEDOM, PRECISION, Dynamics, student_loss
from tail_dist.methods.source.transitions import Transitions

STEPS = 300
"""No number of steps counts for more than this many independent ones."""
PRICE = 3.0
"""Nats for each fitted number, and for each channel or action that is moved or negated."""
MIXING = 5
"""A map that mixes channels can hide the model's own error, so each counts as this many."""
GAIN_DEVIATION = 0.02
STILL = 0.02
"""The share of a state's own variation under which its exact changes count for no volume."""


@dataclass(frozen=True, eq=False)
class Candidate:
    affine: AffineMap
    free: np.ndarray
    """(outputs, inputs) which weights are fitted. A row with none keeps its bias too."""
    order: np.ndarray
    """(actions, actions) a signed permutation from the target's actions to the source's."""
    gains: np.ndarray | float = 1.0
    """How strongly each action works. They soak up other masses, and are no part of the map."""

    def with_rows(self, rows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> "Candidate":
        """With these rows set anew, and their weights free where they are not 0."""
        affine, free = (
            AffineMap(self.affine.weight.copy(), self.affine.bias.copy()),
            self.free.copy(),
        )
        affine.weight[rows], affine.bias[rows] = weight, bias
        free[rows] = True if self.free.all() else weight != 0
        return replace(self, affine=affine, free=free)

    @property
    def price(self) -> float:
        moves = int(np.sum(self.affine.weight.diagonal() <= 0))
        if self.free.sum(axis=1).max() > 1:
            moves = MIXING * len(self.free)
        numbers = self.free.sum() + self.free.any(axis=1).sum()
        return PRICE * float(numbers + moves + np.sum(self.order.diagonal() <= 0))


class Point(NamedTuple):
    """A candidate as tensors, from the target's standardised channels to the model's states."""

    weight: Tensor
    centre: Tensor
    gains: Tensor


class Noise(NamedTuple):
    """What the target's errors have beyond the model's own.

    The target may be noisier than the source, and a wrong map looks like noise. So this shrinks as
    a fit improves, which anneals the fit with no schedule.
    """

    variance: Tensor
    """(smooth,)"""
    whitening: Tensor
    """(smooth, smooth) takes out the correlation that it gives the standardised errors."""
    still: Tensor
    """(smooth,) the floor of the Jacobian. Errors far under their scale would not hold a stretch
    back, so it is higher where the model is exact."""

    @classmethod
    def of(cls, model: Dynamics, error: Tensor, scale: Tensor) -> "Noise":
        variance = extra_variance(error, scale)
        total = scale.detach().square() + variance
        robust = error.detach() * student_weights(error.detach().square(), total).sqrt()
        robust = (variance / total).sqrt() * robust / robust.norm(dim=0).clamp(min=1e-9)
        correlation = (robust.T @ robust).fill_diagonal_(1.001)
        at_floor = ((PRECISION * model.decorrelate.diagonal()) ** 2 / total).mean(dim=0)
        whiten = _inverse_root(correlation)
        return cls(variance, whiten, PRECISION + STILL * at_floor * model.freedom)


class Objective:
    def __init__(self, model: Dynamics, steps: Transitions) -> None:
        self.model, self.steps, self.smooth = model, steps, model.smooth.numpy()
        self.weight = STEPS / (STEPS + len(steps))
        self.first_weight = STEPS / (STEPS + len(steps.firsts))
        self.standard, self.white = standardising(steps.observations), whitening(steps.observations)
        self.seen = [
            torch.tensor(self.standard(each)) for each in (steps.before, steps.after, steps.firsts)
        ]
        changes = self.seen[1] - self.seen[0]
        self.is_plain = _without_jumps(changes) if len(model.rare) else slice(None)

    def __call__(self, candidate: Candidate) -> float:
        loss = self.loss(candidate, self.point(candidate)).nan_to_num(torch.inf, torch.inf)
        return float(loss) + candidate.price

    def point(self, candidate: Candidate) -> Point:
        model, affine = self.model, candidate.affine
        weight = torch.tensor(affine.weight @ self.standard.colour) / model.deviation[:, None]
        centre = (torch.tensor(affine(self.standard.mean)) - model.mean) / model.deviation
        gains = torch.tensor(candidate.gains * np.ones(len(candidate.order)))
        return Point(weight[self.smooth], centre[self.smooth], gains)

    def mapped(self, candidate: Candidate, point: Point) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The states before, the actions as the source would take them, those after, the first."""
        before, after, firsts = (
            (each @ point.weight.T + point.centre).float() for each in self.seen
        )
        actions = torch.tensor(self.steps.actions @ candidate.order.T) * point.gains
        return before, actions.float(), after, firsts

    def loss(self, candidate: Candidate, point: Point, noise: Noise | None = None) -> Tensor:
        """All that depends on the numbers. `noise` is by default the most likely."""
        # A row's weights are alike in size, so none is huge on a direction that hardly moved.
        others = torch.tensor(candidate.free[self.smooth].sum(axis=1) - 1).clamp(min=0)
        prior = others.double() @ point.weight.square().sum(dim=1).log1p() / 2
        prior = prior + ((point.gains - 1) / GAIN_DEVIATION).square().sum() / 2
        return self.data_loss(*self.mapped(candidate, point), noise) + prior

    def data_loss(
        self,
        before: Tensor,
        actions: Tensor,
        after: Tensor,
        firsts: Tensor,
        noise: Noise | None = None,
        volume: Tensor | None = None,
    ) -> Tensor:
        """Of any map's states. One that bends gives the mean log determinant of its Jacobian."""
        error, scale = self.model(before, actions, after)
        noise = noise or Noise.of(self.model, error, scale)
        if volume is None:
            changes = (after - before)[self.is_plain].double()
            volume = (
                torch.logdet(changes.T @ changes / len(changes) + noise.still.square().diag()) / 2
            )
        scale = (scale.square() + noise.variance).sqrt()
        of_steps = student_loss((error / scale) @ noise.whitening.T) + scale.log()
        of_steps = (of_steps.double().mean(dim=0) - noise.whitening.diagonal().log()).sum()
        starts = (firsts - self.model.first_mean) @ self.first_whitening(noise).T
        spread = (starts.var(dim=0, correction=0) + 0.1).log() / 2
        of_firsts = self.first_weight * (student_loss(starts) - spread).sum()
        return self.weight * len(self.steps) * (of_steps - volume) + of_firsts

    def first_whitening(self, noise: Noise) -> Tensor:
        """(smooth, smooth) for the scatter of the source's resets, and the extra noise."""
        extra = torch.linalg.inv(self.model.decorrelate.double()) * noise.variance.sqrt()
        covariance = (
            self.model.first_covariance
            + extra @ extra.T
            + (3 * PRECISION) ** 2 * torch.eye(len(extra))
        )
        return _inverse_root(covariance).float()

    def persistence(self, candidate: Candidate) -> Tensor:
        """(smooth,) how far an error's sign foretells the next one's, as noise never does."""
        signs = self.model(*self.mapped(candidate, self.point(candidate))[:3])[0].sign()
        return (signs[1:] * signs[:-1]).mean(dim=0)

    def misfit(self, candidate: Candidate) -> float:
        return misfit(self.model, *self.mapped(candidate, self.point(candidate))[:3])


def extra_variance(error: Tensor, scale: Tensor) -> Tensor:
    """(smooth,) the most likely, by fixed-point iteration."""
    squares, variance = error.detach().square(), scale.detach().square()
    noise = squares.median(dim=0).values
    for _ in range(4):
        total = variance + noise
        robust, precision = squares * student_weights(squares, total) * total, total**-2
        noise = (((robust - variance) * precision).sum(0) / precision.sum(0)).clamp(min=noise / 10)
    return noise


def student_weights(squares: Tensor, variance: Tensor | float) -> Tensor:
    """The weights with which least squares has the gradient of Student's t."""
    return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + squares)


def misfit(model: Dynamics, before: Tensor, actions: Tensor, after: Tensor) -> float:
    """How much larger the errors are than the source's own, as a mean log ratio. 0 is a match."""
    error, scale = model(before, actions, after)
    return float((extra_variance(error, scale) / scale.square()).log1p().mean() / 2)


def _inverse_root(covariance: Tensor) -> Tensor:
    root = torch.linalg.cholesky_ex(covariance)[0]
    return torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False)


def _without_jumps(changes: Tensor) -> np.ndarray:
    """(steps,) the 70% with the least covariance. Following a rare channel must gain no volume."""
    is_kept = torch.ones(len(changes), dtype=torch.bool)
    for _ in range(8):
        gram = changes[is_kept].T @ changes[is_kept] + 1e-8 * torch.eye(changes.shape[1])
        distances = (changes @ torch.linalg.inv(gram) * changes).sum(dim=1)
        is_kept = distances <= distances.quantile(0.7)
    return is_kept.numpy()
