"""Fitting the numbers of some faults, by Gauss-Newton on the objective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.methods.identify.objective import ONE, Objective

STEPS = 30
"""Of each episode. Later ones are too rough a function of the numbers."""
DAMPING = 0.05
SETTLED = 0.3
"""A step shorter than this, in the faults' own units, ends the fit."""
STRIDES = (0, 0.3, 1, 2)


@dataclass(frozen=True)
class Fit:
    """A hypothesis, and those of its faults whose numbers are fitted."""

    hypothesis: Hypothesis
    free: Sequence[Fault]
    loss: float = np.inf
    """The weighted negative log-likelihood, with one replay of each episode."""
    has_converged: bool = False

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(fault.numbers for fault in self.free)])

    def moved(self, step: np.ndarray) -> "Fit":
        """As far as each fault's own bounds allow."""
        edges = np.cumsum([len(fault.numbers) for fault in self.free])
        parts = zip(self.free, np.split(self.numbers + step, edges), strict=False)
        free = [fault.with_numbers(own) for fault, own in parts]
        return Fit(self.hypothesis.plus(free), free)

    @cached_property
    def nudges(self) -> np.ndarray:
        """(numbers, numbers) a step in each. One that lies at its upper bound goes down."""
        units = np.eye(len(self.numbers))
        return units * [1 if self.distance(self.moved(each)) > 0.5 else -1 for each in units]

    def distance(self, other: "Fit") -> float:
        if len(other.numbers) != len(self.numbers):  # One has come to 0, and is no longer fitted.
            return np.inf
        return float(np.abs(other.numbers - self.numbers).max())


def solve(objective: Objective, starts: Sequence[Fit], iterations: int) -> list[Fit]:
    """All in step, so that their replays run as one batch."""
    fits = list(starts)
    for _ in range(iterations):
        going = {
            at: fit for at, fit in enumerate(fits) if len(fit.numbers) and not fit.has_converged
        }
        stencils = [[fit, *map(fit.moved, fit.nudges)] for fit in going.values()]
        steps = map(partial(_step, objective), going.values(), _predicted(objective, stencils))
        lines = [
            [fit.moved(stride * step) for stride in STRIDES]
            for fit, step in zip(going.values(), steps, strict=True)
        ]
        for at, line, predictions in zip(going, lines, _predicted(objective, lines), strict=True):
            losses = objective.losses_of(predictions).sum(axis=1)
            best = line[losses.argmin()]
            is_settled = best.distance(fits[at]) < SETTLED
            fits[at] = replace(best, loss=losses.min(), has_converged=is_settled)
    return fits


def _step(objective: Objective, fit: Fit, predictions: Sequence[np.ndarray]) -> np.ndarray:
    """A simulator has no gradient and contacts make it rough, so the Jacobian is a secant."""
    likelihood = objective.likelihood
    roots = np.sqrt(objective.weight * objective.counted * likelihood.weights(predictions[0]))
    residuals, *nearby = ((roots * likelihood.residuals(each)).ravel() for each in predictions)
    jacobian = np.array(nearby) - residuals
    hessian = jacobian @ jacobian.T + DAMPING * np.eye(len(jacobian))
    return -fit.nudges @ np.linalg.solve(hessian, jacobian @ residuals)


def _predicted(objective: Objective, groups: Sequence[Sequence[Fit]]) -> list[list[np.ndarray]]:
    hypotheses = [fit.hypothesis for group in groups for fit in group]
    predictions = iter(objective.predictions(hypotheses, ONE, STEPS))
    return [list(islice(predictions, len(group))) for group in groups]
