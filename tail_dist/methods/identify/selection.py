"""Model selection within one hypothesis: fit its numbers, round them, and drop what is unproven."""

from collections.abc import Sequence

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.methods.identify.diagnosis import SHARP
from tail_dist.methods.identify.objective import EXPLAINED, SCORED, Objective
from tail_dist.methods.identify.solver import Fit, solve

TIE = 5.0
"""Within so many nats, the simpler hypothesis wins."""
LOCAL_SHARE = 1 / 3


def settled(objective: Objective) -> Hypothesis:
    """The objective's own hypothesis, polished and pruned."""
    hypothesis = _polished(objective, objective.hypothesis)
    is_alike = objective.layout.size == objective.structure.size
    while faults := [fault for fault in hypothesis.named if is_alike or not fault.resizes]:
        supports = [support(objective, fault, hypothesis) for fault in faults]
        if min(supports) > 0:
            break
        hypothesis = _with_usual_physics(objective, hypothesis - faults[np.argmin(supports)])
    return hypothesis


def best_of(objective: Objective, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Those that are possible, the best first."""
    distinct = [each for each in dict.fromkeys(hypotheses) if each.price < np.inf]
    return [distinct[at] for at in np.argsort(objective(distinct), kind="stable")]


def simplified(objective: Objective, hypothesis: Hypothesis, faults: Sequence[Fault]) -> Hypothesis:
    """With these faults as simple as fits."""
    for fault in faults:
        simpler = fault.simpler(hypothesis.inside(fault.stage))
        options = [hypothesis + f for f in simpler if fault.absorbs_gap or f.price <= fault.price]
        if fault.absorbs_gap:
            options = [_with_usual_physics(objective, each) for each in options]
        for simplest in best_of(objective, options)[:1]:
            if fault.absorbs_gap or np.subtract(*objective([simplest, hypothesis])) < TIE:
                hypothesis = simplest
    return hypothesis


def support(objective: Objective, fault: Fault, hypothesis: Hypothesis) -> float:
    """How far the evidence for one fault of a hypothesis exceeds its price.

    Any change of the actions sends a replay down another path, which may happen to suit the log.
    So a local fault must earn part of its price in its own witnesses: twice that beside another
    fault, which throws the robot about. For any other, the rest count only beyond the `margin`.
    """
    without = _with_usual_physics(objective, hypothesis - fault)
    gains = np.subtract(*objective.by_channel([without, hypothesis], SCORED))
    is_witness, price = hypothesis.witnesses(fault), fault.price
    direct, others = gains[is_witness].sum(), gains[~is_witness].sum()
    if fault.is_local:
        own_price = min(LOCAL_SHARE * (1 + bool(without.named)) * price, price)
        support = min(direct + others - price, direct - own_price)
    else:
        support = direct + min(others, 0) + max(others - objective.margin, 0) - price
    if not objective.simulator.is_replay and objective.layout.size == objective.structure.size:
        # Some fault will always mimic a model's own error, so there must be more to explain.
        mended = np.minimum(objective.misfit_of(without), gains / objective.worth)
        return support if mended[is_witness].max() > EXPLAINED else min(support, -1.0)
    return support


def _polished(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    """With all its numbers fitted together, and then as simple as fits."""
    # The gap that was fitted before may have been standing in for a fault.
    start = best_of(objective, [hypothesis, _with_usual_physics(objective, hypothesis)])[0]
    if any(fault.is_catch_all for fault in start) and objective.mean_misfit(start) < SHARP / 2:
        return start
    solved = solve(objective, [Fit(start, start.faults)], 3)[0].hypothesis
    best = best_of(objective, [simplified(objective, h, h.faults) for h in (start, solved)])[0]
    usual = _with_usual_physics(objective, best)
    return usual if np.subtract(*objective([usual, best])) < TIE else best


def _with_usual_physics(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    is_fault = any(physics.is_fault for physics in hypothesis.of_kind(Physics))
    return hypothesis if is_fault else hypothesis + Physics(objective.structure)
