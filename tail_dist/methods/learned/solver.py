"""Fitting a candidate's numbers: L-BFGS, preconditioned by the Gauss-Newton Hessian."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.noise import Noise, inverse_root, student_weights
from tail_dist.methods.learned.objective import GAIN_DEVIATION, Objective, Point

EVALUATIONS = 6
"""Of the loss, before the noise and the Hessian are renewed."""
TOLERANCE = 0.005
"""The fall in the loss, in nats for each free weight, under which a fit has converged."""
NUDGE = 0.02
"""In deviations: the secant that stands for the model's slope."""
AT_ONCE = 256
"""Steps, to bound the memory."""


class Solution(NamedTuple):
    candidate: Candidate
    loss: float
    has_converged: bool


def solve(objective: Objective, start: Candidate, rounds: int, gains: bool = False) -> Solution:
    """Alternate between the extra noise and the free weights, and with `gains` those too."""
    best, loss = start, objective(start)
    if not (gains or start.free[objective.smooth].any()):
        return Solution(best, loss, True)
    for _ in range(rounds):
        moved = Quadratic(objective, best, gains).descend()
        last, now = loss, objective(moved)
        if now < last:
            best, loss = moved, now
        if not now < last - TOLERANCE * start.free.sum():
            return Solution(best, loss, bool(np.isfinite(now)))
    return Solution(best, loss, False)


class Quadratic:
    """The loss near a candidate, in the unknowns of `states += table @ [coordinates, 1]`."""

    def __init__(self, objective: Objective, candidate: Candidate, gains: bool = False) -> None:
        self.objective, self.candidate = objective, candidate
        self.point, free = objective.point(candidate), candidate.free[objective.smooth]
        self.coordinates = objective.white if free.all() else objective.standard
        self.basis = torch.tensor(objective.standard.colour @ self.coordinates.basis)
        unknowns = np.column_stack([free[:, : self.basis.shape[1]], free.any(axis=1)])
        self.rows, self.columns = torch.tensor(unknowns).nonzero().T
        self.gains = len(candidate.order) * gains
        mapped = objective.mapped(candidate, self.point)
        errors, self.noises = objective.errors(*mapped[:3])
        if objective.anchors is not None:
            self.noises.append(Noise.of(*objective.anchor_errors(self.point)))
        self.hessian = self._hessian(mapped, errors)

    def at(self, step: Tensor) -> Point:
        table = step.new_zeros(len(self.point.centre), self.basis.shape[1] + 1)
        table = table.index_put((self.rows, self.columns), step[: len(self.rows)])
        weight, centre, gains = self.point
        gains = gains + step[len(self.rows) :] if self.gains else gains
        return Point(weight + table[:, :-1] @ self.basis.T, centre + table[:, -1], gains)

    def evaluate(self, step: Tensor) -> tuple[float, Tensor]:
        """The exact loss, at the candidate's extra noise, and its gradient."""
        with torch.enable_grad():
            step = step.clone().requires_grad_()
            loss = self.objective.loss(self.candidate, self.at(step), self.noises)
            return loss.item(), torch.autograd.grad(loss, step)[0]

    def descend(self) -> Candidate:
        root = inverse_root(self.hessian)
        start, slope = self.evaluate(root.new_zeros(len(root)))
        # L-BFGS begins with a step of length 1, which these units make Newton's.
        root = root * ((root @ slope).norm() + 1e-9)

        def function(units: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = (
                self.evaluate(torch.tensor(units) @ root) if units.any() else (start, slope)
            )
            return loss - start, (root @ gradient).numpy()

        options = {"maxfun": EVALUATIONS, "maxls": EVALUATIONS, "ftol": 0.03}
        found = minimize(
            function, np.zeros(len(root)), jac=True, method="L-BFGS-B", options=options
        )
        return self._candidate(self.at(torch.tensor(found.x) @ root))

    def _candidate(self, point: Point) -> Candidate:
        objective, affine = self.objective, self.candidate.affine
        unit, rows = objective.model.deviation.numpy()[objective.smooth], objective.smooth
        change = objective.standard.affine(
            unit[:, None] * (point.weight - self.point.weight).numpy(),
            unit * (point.centre - self.point.centre).numpy(),
        )
        moved = self.candidate.with_rows(
            rows, affine.weight[rows] + change.weight, affine.bias[rows] + change.bias
        )
        return replace(moved, free=self.candidate.free, gains=point.gains.numpy())

    def _hessian(self, mapped: Sequence[Tensor], errors: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Σ JᵀJ of the weighted errors, with J = by_level ⊗ level + by_change ⊗ change.

        A stretch is taken as one long step from its mean level.
        """
        objective, model, size = self.objective, self.objective.model, len(self.point.centre)
        before, actions, _, firsts = mapped
        level, after, first, anchored = (
            functional.pad(each @ self.basis, (0, 1), value=1).float()
            for each in (*objective.seen, objective.anchored)
        )
        whiten = objective.first_whitening(self.noises[0])
        weights = student_weights(((firsts - model.first_mean) @ whiten.T).square(), 1)
        own = self._gram([((objective.first_weight * weights).sqrt()[..., None] * whiten, first)])
        if objective.anchors is not None:
            roots = self.noises[-1].roots(*objective.anchor_errors(self.point))
            own += objective.anchor_worth / len(roots) * self._gram([(roots, anchored)])
        of_gains = torch.eye(self.gains) / GAIN_DEVIATION**2
        slopes = torch.cat([*map(self._slopes, before.split(AT_ONCE), actions.split(AT_ONCE))])
        slopes[..., size:] *= actions[:, None, : self.gains]
        for span, noise, each in zip(objective.spans, self.noises, errors, strict=False):
            roots = (span.worth / len(each[0])) ** 0.5 * noise.roots(*each)
            by_level, by_gain = (roots @ span.sums(slopes)).tensor_split([size], dim=-1)
            levels, changes = span.sums(level), span.sums(after - level)
            terms = (by_level, levels / levels[:, -1:]), (roots @ model.decorrelate, changes)
            for part in torch.arange(len(roots)).split(AT_ONCE):
                own += self._gram([(a[part], u[part]) for a, u in terms])
            of_gains += by_gain.flatten(0, 1).T @ by_gain.flatten(0, 1)
        whole = torch.block_diag(own + self._of_prior(), of_gains.double())
        return whole + torch.diag(1e-5 * whole.diagonal() + 1)

    def _slopes(self, before: Tensor, actions: Tensor) -> Tensor:
        """(steps, smooth, smooth + gains) of the errors, as both states or an action move."""
        size = before.shape[1]
        axes = torch.eye(size + actions.shape[1])[: size + self.gains]
        nudges = NUDGE * functional.pad(axes, (0, 0, 1, 0))
        states, sent = before[:, None] + nudges[:, :size], actions[:, None] + nudges[:, size:]
        errors = self.objective.model(states, sent, states)[0]
        return (errors[:, 1:] - errors[:, :1]).mT / NUDGE

    def _of_prior(self) -> Tensor:
        objective, point = self.objective, self.point
        units = objective.model.deviation[objective.smooth].square()
        units = units / (units * point.weight.square().sum(dim=1)).mean()
        ridge = 2 * self.candidate.mixed_weights / (1 + objective.unevenness(point))
        ridge = (ridge * units).nan_to_num()[self.rows, None]
        sizes = torch.block_diag(self.basis.T @ self.basis, torch.zeros(1, 1))
        return ridge * sizes[self.columns][:, self.columns] * (self.rows[:, None] == self.rows)

    def _gram(self, terms: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Σ_t JᵀJ over the free unknowns, where J is the sum of the terms' Kronecker products."""
        if len(self.rows) > 4 * len(self.point.centre):
            pairs = combinations_with_replacement(terms, 2)
            half = torch.stack([_kronecker(a, b) / (1 + (a is b)) for a, b in pairs]).sum(dim=0)
            free = self.rows * (self.basis.shape[1] + 1) + self.columns
            return (half + half.T)[free][:, free]
        parts = (a[..., self.rows] * u[:, None, self.columns] for a, u in terms)
        plain = reduce(torch.add, parts).flatten(0, 1)
        return plain.T @ plain


def _kronecker(left: tuple[Tensor, Tensor], right: tuple[Tensor, Tensor]) -> Tensor:
    """Σ_t (A_t ⊗ u_t)ᵀ (B_t ⊗ v_t), at a small part of the cost of forming either."""
    (a, u), (b, v) = left, right
    product = (a.mT @ b).flatten(1).T @ (u[:, :, None] * v[:, None]).flatten(1)
    rows, columns = a.shape[2], u.shape[1]
    return product.view(rows, rows, columns, columns).transpose(1, 2).reshape(rows * columns, -1)
