"""Model selection within one hypothesis: fit its numbers, round them, and drop what is unproven."""

from collections.abc import Sequence

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.methods.identify.diagnosis import SHARP
from tail_dist.methods.identify.objective import EXPLAINED, Objective
from tail_dist.methods.identify.solver import solve

TIE = 5.0


def settled(objective: Objective) -> Objective:
    """About its own hypothesis, polished and pruned."""
    hypothesis = _polished(objective, objective.hypothesis)
    is_alike = objective.layout.size == objective.structure.size
    while faults := [fault for fault in hypothesis.named if is_alike or not fault.resizes]:
        supports = [support(objective, fault, hypothesis) for fault in faults]
        if min(supports) > 0:
            break
        hypothesis = _with_fitted_physics(objective, hypothesis - faults[np.argmin(supports)])
    return objective.about(hypothesis)


def best_of(objective: Objective, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Those that are possible, the best first."""
    distinct = [each for each in dict.fromkeys(hypotheses) if each.price < np.inf]
    return [distinct[at] for at in np.argsort(objective(distinct), kind="stable")]


def simplified(objective: Objective, hypothesis: Hypothesis, faults: Sequence[Fault]) -> Hypothesis:
    """With these faults as simple as fits."""
    for fault in faults:
        options = [hypothesis + each for each in fault.simpler(hypothesis.inside(fault.stage))]
        # The gap's strength may have taken up what a round factor would explain.
        usual = [_with_usual_physics(objective, each) for each in options]
        for simplest in best_of(objective, [*usual, *options * (not fault.absorbs_gap)])[:1]:
            # A tie goes to the simpler, and other actions bring another replay's luck.
            slack = np.inf if fault.absorbs_gap else 1 + fault.acts * objective.margin / 4
            if fault.acts and objective([simplest]) > objective([hypothesis]) + slack:
                simplest = _with_fitted_physics(objective, simplest)
            if objective([simplest]) <= objective([hypothesis]) + slack:
                hypothesis = simplest
    return hypothesis


def support(objective: Objective, fault: Fault, hypothesis: Hypothesis) -> float:
    """The reality gap gets its chance to stand in for the fault, unless far more is amiss."""
    rest = hypothesis - fault
    if not (fault.is_catch_all and objective.mean_misfit(rest) > 2 * EXPLAINED):
        rest = _with_fitted_physics(objective, rest)
    return objective.support(fault, hypothesis, rest)


def _polished(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    """With all its numbers fitted together, and then as simple as fits."""
    # The gap that was fitted before may have been standing in for a fault.
    start = best_of(objective, [hypothesis, _with_usual_physics(objective, hypothesis)])[0]
    if any(fault.is_catch_all for fault in start) and objective.mean_misfit(start) < SHARP / 2:
        return start
    solved = solve(objective, start, start.faults, 3).hypothesis
    best = best_of(objective, [simplified(objective, h, h.faults) for h in (start, solved)])[0]
    usual = _with_usual_physics(objective, best)
    return usual if np.subtract(*objective([usual, best])) < TIE else best


def _with_usual_physics(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    is_fault = any(physics.is_fault for physics in hypothesis.of_kind(Physics))
    return hypothesis if is_fault else hypothesis + Physics(objective.structure)


def _with_fitted_physics(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    physics = (hypothesis.of_kind(Physics) or [Physics(objective.structure)])[0]
    solved = solve(objective, hypothesis + physics, [physics], 2).hypothesis
    return best_of(objective, [hypothesis + physics, solved])[0]
