"""Fitting a candidate's numbers: L-BFGS, preconditioned by the Gauss-Newton Hessian."""

from dataclasses import replace
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from tail_dist.methods.learned.objective import (
    GAIN_DEVIATION,
    Candidate,
    Noise,
    Objective,
    Point,
    student_weights,
)

EVALUATIONS = 6
"""Of the loss, before the noise and the Hessian are renewed."""
TOLERANCE = 0.005
"""The fall in the loss, in nats for each free weight, under which a fit has converged."""
NUDGE = 0.02
"""In deviations: the secant that stands for the model's slope."""


class Solution(NamedTuple):
    candidate: Candidate
    loss: float
    has_converged: bool


def solve(objective: Objective, start: Candidate, rounds: int, gains: bool = False) -> Solution:
    """Alternate between the extra noise and the free weights, and with `gains` those too."""
    best, loss = start, objective(start)
    for _ in range(rounds if start.free[objective.smooth].any() else 0):
        moved = Quadratic(objective, best, gains).descend()
        last, now = loss, objective(moved)
        if now < last:
            best, loss = moved, now
        if not now < last - TOLERANCE * start.free.sum():
            return Solution(best, loss, bool(np.isfinite(now)))
    return Solution(best, loss, not start.free[objective.smooth].any())


class Quadratic:
    """The loss near a candidate, in the unknowns of `states += table @ [coordinates, 1]`."""

    def __init__(self, objective: Objective, candidate: Candidate, gains: bool = False) -> None:
        self.objective, self.candidate, self.point = (
            objective,
            candidate,
            objective.point(candidate),
        )
        free = candidate.free[objective.smooth]
        self.coordinates = objective.white if free.all() else objective.standard
        self.basis = torch.tensor(objective.standard.colour @ self.coordinates.basis)
        free = free[:, : self.basis.shape[1]]
        self.rows, self.columns = (
            torch.tensor(np.column_stack([free, free.any(axis=1)])).nonzero().T
        )
        self.gains = len(candidate.order) * gains
        before, actions, after, firsts = objective.mapped(candidate, self.point)
        error, scale = objective.model(before, actions, after)
        self.noise = Noise.of(objective.model, error, scale)
        whiten = self.noise.whitening / (scale.square() + self.noise.variance).sqrt()[:, None]
        weights = objective.weight * student_weights((whiten @ error[..., None]).square(), 1)
        self.hessian = self._hessian(before, actions, weights.sqrt() * whiten, firsts)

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
            loss = self.objective.loss(self.candidate, self.at(step), self.noise)
            return loss.item(), torch.autograd.grad(loss, step)[0]

    def descend(self) -> Candidate:
        root = torch.linalg.cholesky_ex(self.hessian)[0]
        start, slope = self.evaluate(root.new_zeros(len(root)))
        # L-BFGS begins with a step of length 1, which these units make Newton's.
        length = torch.linalg.solve_triangular(root, slope[:, None], upper=False).norm() + 1e-9
        root = root / length

        def step(units: np.ndarray) -> Tensor:
            return torch.linalg.solve_triangular(root.T, torch.tensor(units[:, None]), upper=True)[
                :, 0
            ]

        def function(units: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.evaluate(step(units)) if units.any() else (start, slope)
            return loss - start, torch.linalg.solve_triangular(
                root, gradient[:, None], upper=False
            )[:, 0].numpy()

        options = {"maxfun": EVALUATIONS, "maxls": EVALUATIONS, "ftol": 0.03}
        found = minimize(
            function, np.zeros(len(root)), jac=True, method="L-BFGS-B", options=options
        )
        return self._candidate(self.at(step(found.x)))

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

    def _hessian(self, before: Tensor, actions: Tensor, roots: Tensor, firsts: Tensor) -> Tensor:
        """Σ JᵀJ of the weighted errors, with J = by_level ⊗ level + by_change ⊗ change."""
        objective, model, size = self.objective, self.objective.model, before.shape[1]
        level, after, first = (
            functional.pad(each @ self.basis, (0, 1), value=1).float() for each in objective.seen
        )
        nudges = NUDGE * functional.pad(
            torch.eye(size + actions.shape[1])[: size + self.gains], (0, 0, 1, 0)
        )
        whiten = objective.first_whitening(self.noise)
        weights = student_weights(((firsts - model.first_mean) @ whiten.T).square(), 1)
        own = self._gram([((objective.first_weight * weights).sqrt()[..., None] * whiten, first)])
        of_gains = torch.eye(self.gains) / GAIN_DEVIATION**2
        for part in torch.arange(len(before)).split(256):
            states, sent = (
                before[part, None] + nudges[:, :size],
                actions[part, None] + nudges[:, size:],
            )
            errors = model(states, sent, states)[0]
            slopes = roots[part] @ (errors[:, 1:] - errors[:, :1]).mT / NUDGE
            by_gain = (slopes[..., size:] * actions[part, None, : self.gains]).flatten(0, 1)
            of_gains += by_gain.T @ by_gain
            by_level, by_change = slopes[..., :size], roots[part] @ model.decorrelate
            own += self._gram([(by_level, level[part]), (by_change, (after - level)[part])])
        rows, columns = self.rows, self.columns
        others = torch.tensor(self.candidate.free[objective.smooth].sum(axis=1))
        ridge = (others / (1 + self.point.weight.square().sum(dim=1)))[rows, None]
        sizes = torch.block_diag(self.basis.T @ self.basis, torch.ones(1, 1))
        own = own + ridge * sizes[columns][:, columns] * (rows[:, None] == rows)
        whole = torch.block_diag(own, of_gains.double())
        return whole + torch.diag(1e-5 * whole.diagonal() + 1)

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
