"""Fitting a map so that the source's dynamics predict the target's steps.

Each Gauss-Newton step lowers the error of the predicted *next target observation*. Measured
there, neither squashing a channel nor blowing it up can help, so no determinant is needed, and
a direction that the data leave open stays where it was. The fit is off-policy: it uses every
target step, whoever chose the actions.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tail_dist.maps import AffineMap, ChannelMap
from tail_dist.methods.learned.frames import Frame
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.likelihood import Errors, mapped, start_errors, surprise
from tail_dist.methods.source.transitions import Transitions

LARGEST_STEP = 0.5
"""In deviations of a source channel, as are the next three."""
SMALL_STEP = 0.03
SETTLED = 4e-3
PRIOR_DEVIATION = 0.2
GAIN_DEVIATION = 0.01
INERT = 0.7
SCATTERED = 0.3
"""Resets that vary a channel by this many deviations drown any sensor noise."""


@dataclass(frozen=True, eq=False)
class Candidate:
    affine: AffineMap
    free: np.ndarray | None = None
    """(outputs, inputs) which weights a fit may change, or None for all. A row with no free
    weight keeps its bias too."""
    gains: np.ndarray | None = None
    """(actions,) how strongly each action works in the target. They soak up a change of mass or
    of motors, which would otherwise bend the map, and are no part of it."""

    @property
    def transform(self) -> AffineMap | ChannelMap:
        return simplest_form(self.affine)

    def with_rows(self, rows: np.ndarray, new: AffineMap) -> "Candidate":
        weight, bias = self.affine.weight.copy(), self.affine.bias.copy()
        weight[rows], bias[rows] = new.weight, new.bias
        if self.free is None:
            return replace(self, affine=AffineMap(weight, bias))
        free = self.free.copy()
        free[rows] = new.weight != 0
        return replace(self, affine=AffineMap(weight, bias), free=free)

    def as_felt(self, steps: Transitions) -> Transitions:
        """The steps with each action as strong as the target makes it."""
        return steps if self.gains is None else replace(steps, actions=steps.actions * self.gains)

    def surprise(self, model: Dynamics, steps: Transitions) -> float:
        return surprise(model, self.affine, self.as_felt(steps))


def simplest_form(affine: AffineMap) -> AffineMap | ChannelMap:
    """The same map, as a channel map if no row draws on more than one channel."""
    if np.count_nonzero(affine.weight, axis=1).max() > 1:
        return affine
    index = np.abs(affine.weight).argmax(axis=1)
    scale = affine.weight[np.arange(len(index)), index]
    return ChannelMap(index, scale, affine.bias, affine.weight.shape[1])


def fit(model: Dynamics, steps: Transitions, start: Candidate, iterations: int) -> Candidate:
    system = System(model, steps, start)
    current = start
    # A weak prior holds whatever the data do not: the map at its start, and the gains at 1.
    from_prior = torch.zeros(len(system.prior), dtype=torch.float64)
    if start.gains is not None:
        from_prior[len(system.rows) :] = torch.tensor(start.gains - 1)
    size = np.inf
    for _ in range(iterations if len(system.rows) else 0):
        # The Jacobian and the curvature are the costly parts, and hardly change over a small step.
        if size > SMALL_STEP:
            here = system.linearise(current)
            curvature = system.curvature(here)
        else:
            here = system.linearise(current, here.jacobian)
        slope = system.slopes(here).sum(dim=0) + system.prior * from_prior
        step = -torch.linalg.solve_ex(curvature, slope)[0]
        size = system.size(step)
        if not np.isfinite(size):
            break
        step *= LARGEST_STEP / max(size, LARGEST_STEP)
        current, from_prior = system.moved(current, step), from_prior + step
        if size < SETTLED:
            break
    return current


class Linearisation(NamedTuple):
    """The errors at one map, and how they change with it."""

    errors: Errors
    jacobian: Tensor
    """(steps, smooth, smooth + actions): the model's."""
    by_state: Tensor
    """(steps, smooth, smooth)"""
    by_gain: Tensor
    """(steps, smooth, gains)"""
    change: Tensor
    """(steps, coordinates + 1): how each step was expected to move the target's observation."""
    stretches: Tensor
    """(smooth, weights): how each weight scales each error."""
    trust: Tensor
    """(steps, smooth): near 1 where the source is itself random, so that the size of the errors
    is evidence of a channel's scale."""
    starts: Errors
    start_stretches: Tensor
    """(smooth, weights): the same for states that resets scatter widely, such as a goal."""
    by_start: Tensor
    """(episodes, weights)"""


class System:
    """The normal equations for a change of the map: states += change @ [coordinates, 1]."""

    def __init__(self, model: Dynamics, steps: Transitions, start: Candidate) -> None:
        self.model, self.steps, self.is_dense = model, steps, start.free is None
        self.smooth = model.smooth.numpy()
        self.deviation = model.deviation.numpy()
        seen = steps.observations
        self.frame = Frame.whitening(seen) if self.is_dense else Frame.standardising(seen)
        self.before, self.after, self.firsts = (
            torch.tensor(np.column_stack([self.frame(values), np.ones(len(values))])).float()
            for values in (steps.before, steps.after, steps.firsts)
        )
        self.shape = (len(self.smooth), self.before.shape[1])
        free = np.ones(self.shape, dtype=bool)
        if start.free is not None:
            free = np.column_stack([start.free, start.free.any(axis=1)])[self.smooth]
        self.rows, self.columns = torch.tensor(free).nonzero().T
        self.gains = 0 if start.gains is None else len(start.gains)
        self.prior = torch.tensor(
            [PRIOR_DEVIATION**-2] * len(self.rows) + [GAIN_DEVIATION**-2] * self.gains
        ).double()

    def linearise(self, candidate: Candidate, jacobian: Tensor | None = None) -> Linearisation:
        """`jacobian` may be that of a map nearby."""
        model, smooth = self.model, len(self.smooth)
        read = mapped(model, candidate.affine, candidate.as_felt(self.steps))
        prediction = model(read)
        if jacobian is None:
            jacobian = model.jacobian(read)
            # An input that moves no prediction by its own error is inert: its slopes are ripple.
            expected = (prediction.learned_scale + model.floor)[..., None]
            jacobian *= (jacobian.abs() / expected).mean(dim=0).amax(dim=0) > INERT
        errors = Errors.covered(prediction.error, prediction.scale)
        back = self.back(candidate.affine)
        per_error = torch.linalg.solve(model.decorrelate.T, back)
        starts = start_errors(model, model.states(candidate.affine(self.steps.firsts)))
        scattered = torch.diag((model.first_deviation > SCATTERED).float())
        sent = torch.tensor(self.steps.actions[:, None, : self.gains]).float()
        return Linearisation(
            errors=errors,
            jacobian=jacobian,
            by_state=jacobian[..., :smooth],
            by_gain=jacobian[..., smooth : smooth + self.gains] * sent,
            # The predicted change stands in for the observed one, which carries the error itself.
            change=self.after - errors.values @ per_error - self.before,
            stretches=per_error[:, self.columns] * model.decorrelate[:, self.rows],
            trust=(prediction.learned_scale / errors.scale) ** 4,
            starts=starts,
            start_stretches=back[:, self.columns] * scattered[:, self.rows],
            by_start=(self.firsts - starts.values @ back)[:, self.columns],
        )

    def slopes(self, at: Linearisation) -> Tensor:
        """(steps + episodes, unknowns): the gradient from each step and each first observation."""
        errors = at.errors
        pulls = (errors.weights * errors.values)[:, None]
        by_weight = (pulls @ at.by_state)[:, 0, self.rows] * self.before[:, self.columns]
        by_weight += (pulls @ self.model.decorrelate)[:, 0, self.rows] * at.change[:, self.columns]
        by_weight += (at.trust * (pulls[:, 0] * errors.values - 1)) @ at.stretches
        from_steps = torch.cat([by_weight, (pulls @ at.by_gain)[:, 0]], dim=1)
        from_starts = (at.starts.weights * at.starts.values)[:, self.rows] * at.by_start
        excess = (at.starts.values / self.model.first_deviation.clamp(min=1e-6)).square() - 1
        from_starts += excess.clamp(max=8) @ at.start_stretches
        return torch.cat([from_steps, functional.pad(from_starts, (0, self.gains))])

    def curvature(self, at: Linearisation) -> Tensor:
        """(unknowns, unknowns): the Gauss-Newton matrix, with the prior."""
        weights = at.errors.weights
        own = (self._dense if self.is_dense else self._sparse)(at.by_state, weights, at.change)
        own += 2 * (at.stretches.T * at.trust.sum(dim=0)) @ at.stretches
        from_starts = (at.starts.weights[:, self.rows] * at.by_start).T @ at.by_start
        own += from_starts * (self.rows[:, None] == self.rows)
        own += 2 * len(self.firsts) * at.start_stretches.T @ at.start_stretches

        weighted = at.by_gain * weights[..., None]
        cross = torch.einsum("njm,nk->jkm", at.by_state.mT @ weighted, self.before)
        cross += torch.einsum("njm,nk->jkm", self.model.decorrelate.T @ weighted, at.change)
        cross = cross[self.rows, self.columns]
        corner = at.by_gain.flatten(0, 1).T @ weighted.flatten(0, 1)
        whole = torch.cat([torch.cat([own, cross], 1), torch.cat([cross.T, corner], 1)]).double()
        whole.diagonal().mul_(1 + 1e-5).add_(self.prior)
        return whole

    def moved(self, candidate: Candidate, step: Tensor) -> Candidate:
        change = np.zeros((len(self.deviation), self.shape[1]))
        change[self.smooth] = self._table(step).numpy()
        change *= self.deviation[:, None]
        extra = self.frame.affine(change[:, :-1], change[:, -1])
        affine = AffineMap(
            candidate.affine.weight + extra.weight, candidate.affine.bias + extra.bias
        )
        if candidate.gains is None:
            return replace(candidate, affine=affine)
        return Candidate(affine, candidate.free, candidate.gains + step[len(self.rows) :].numpy())

    def size(self, step: Tensor) -> float:
        """The most that a step moves any state, as a root mean square."""
        return float(self._table(step).norm(dim=1).max())

    def _table(self, step: Tensor) -> Tensor:
        table = step.new_zeros(self.shape)
        table[self.rows, self.columns] = step[: len(self.rows)]
        return table

    def back(self, affine: AffineMap) -> Tensor:
        """(smooth, coordinates + 1): from a change of state to the change of coordinates."""
        forward = affine.weight @ self.frame.colour / self.deviation[:, None]
        gram = forward.T @ forward
        ridge = (1e-6 + 1e-14 * gram.diagonal()) * np.eye(len(gram))
        back = np.linalg.solve(gram + ridge, forward[self.smooth].T).T
        return torch.tensor(np.column_stack([back, np.zeros(len(back))])).float()

    def _sparse(self, by_state: Tensor, weights: Tensor, change: Tensor) -> Tensor:
        total = torch.zeros(len(self.rows), len(self.rows))
        for chunk in torch.arange(len(weights)).split(128):
            jacobian = by_state[chunk][..., self.rows] * self.before[chunk, None][..., self.columns]
            jacobian.addcmul_(
                self.model.decorrelate[:, self.rows], change[chunk, None][..., self.columns]
            )
            jacobian = jacobian.mul_(weights[chunk, :, None].sqrt()).flatten(0, 1)
            total.addmm_(jacobian.T, jacobian)
        return total

    def _dense(self, by_state: Tensor, weights: Tensor, change: Tensor) -> Tensor:
        """The same as `_sparse`, through the Jacobian's Kronecker structure: far less work."""
        root = weights[..., None].sqrt()
        first, second = by_state * root, self.model.decorrelate * root

        def block(left: Tensor, right: Tensor, these: Tensor, those: Tensor) -> Tensor:
            outer = (these[:, :, None] * those[:, None]).flatten(1)
            product = (left.mT @ right).flatten(1).T @ outer
            rows, columns = self.shape
            product = product.view(rows, rows, columns, columns).transpose(1, 2)
            return product.reshape(rows * columns, -1)

        mixed = block(first, second, self.before, change)
        return (
            block(first, first, self.before, self.before)
            + block(second, second, change, change)
            + mixed
            + mixed.T
        )
