"""Fitting the numbers of some faults, by Gauss-Newton on the objective."""

from collections.abc import Sequence
from dataclasses import dataclass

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
class Solution:
    hypothesis: Hypothesis
    loss: float
    """The weighted negative log-likelihood, with one replay of each episode."""
    has_converged: bool


def solve(
    objective: Objective, hypothesis: Hypothesis, free: Sequence[Fault], iterations: int
) -> Solution:
    """A simulator has no gradient and contacts make it rough, so the Jacobian is a secant."""
    likelihood = objective.likelihood
    edges = np.cumsum([len(fault.numbers) for fault in free])
    numbers = np.concatenate([np.zeros(0), *(fault.numbers for fault in free)])

    def faults(values: np.ndarray) -> list[Fault]:
        parts = zip(free, np.split(values, edges), strict=False)
        return [fault.with_numbers(own) for fault, own in parts]

    def at(values: np.ndarray) -> Hypothesis:
        return hypothesis.plus(faults(values))

    def held(values: np.ndarray) -> np.ndarray:
        """Within each fault's own bounds."""
        bounded = np.concatenate([fault.numbers for fault in faults(values)])
        return bounded if len(bounded) == len(values) else values

    def predicted(points: Sequence[np.ndarray]) -> list[np.ndarray]:
        return objective.predictions([at(point) for point in points], ONE, STEPS)

    loss, has_converged = np.inf, not len(numbers)
    for _ in range(iterations * bool(len(numbers))):
        # A number that lies at its upper bound is nudged down.
        nudges = np.eye(len(numbers))
        nudges *= [1 if (held(numbers + each) - numbers).max() > 0.5 else -1 for each in nudges]
        here, *nearby = predicted([numbers, *(numbers + nudges)])
        roots = np.sqrt(objective.weight * objective.counted * likelihood.weights(here))
        residuals = (roots * likelihood.residuals(here)).ravel()
        jacobian = (
            np.array([(roots * likelihood.residuals(each)).ravel() for each in nearby]) - residuals
        )
        hessian = jacobian @ jacobian.T + DAMPING * np.eye(len(numbers))
        step = -nudges @ np.linalg.solve(hessian, jacobian @ residuals)
        tried = predicted([numbers + stride * step for stride in STRIDES])
        losses = [objective.weight * likelihood.losses(each) @ objective.counted for each in tried]
        step, loss = held(numbers + STRIDES[np.argmin(losses)] * step) - numbers, min(losses)
        numbers = numbers + step
        if has_converged := bool(np.abs(step).max() < SETTLED):
            break
    return Solution(at(numbers), loss, has_converged)
