"""From all that each kind of fault proposes to the few hypotheses that are worth a full score."""

from collections.abc import Iterable, Sequence

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.faults.fault import ANY_FAULT
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.selection import LOCAL_SHARE, best_of, simplified
from tail_dist.methods.identify.solver import STEPS, solve

FIRST_STEPS = 8
HALVING = ((FIRST_STEPS, 24), (16, 8), (STEPS, 3))
"""Successive halving: the steps replayed, and how many candidates of one kind go on."""


def promising(objective: Objective, kinds: Sequence[type[Fault]]) -> list[Hypothesis]:
    """The best few of each kind, with their new numbers fitted. The best come first."""
    known, found = objective.hypothesis, []
    for kind in kinds:
        for first in shortlist(objective, kind.candidates(objective)):
            fitted = solve(objective, first, _added(first, known), 2).hypothesis
            early, late = (
                _gains(objective, [first, fitted], n).max() for n in (FIRST_STEPS, STEPS)
            )
            if early > ANY_FAULT or late > -objective.margin / 4:
                simplest = simplified(objective, fitted, _added(fitted, known))
                found += best_of(objective, [first, simplest])[:1]
    return [each for each in best_of(objective, found) if each != known]


def shortlist(objective: Objective, candidates: Iterable[Hypothesis]) -> list[Hypothesis]:
    """A clear leader of the first steps stays in: a fault that makes the robot wild soon sends
    its one replay astray, though it is right.
    """
    known, leaders = objective.hypothesis, []
    left = [
        each
        for each in dict.fromkeys(candidates)
        if each != known and all(fault.price < np.inf or len(fault.numbers) for fault in each)
    ]
    for steps, kept in HALVING if left else ():
        prices = np.array([min(each.price, known.price + 100) for each in left])
        gains = _gains(objective, left, steps)
        order = np.argsort(min(1, steps / len(objective.actions)) * prices - gains)
        if steps == FIRST_STEPS and gains[order[0]] > ANY_FAULT:
            leaders.append(left[order[0]])
        left = [left[at] for at in order[:kept]]
    return list(dict.fromkeys([*left, *leaders]))


def _gains(objective: Objective, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
    """Over the best so far, in one replay. Its luck is in all channels, so the witnesses of a new
    local fault may speak alone.
    """
    known, gains = objective.hypothesis, []
    bar, *losses = objective.losses([known, *hypotheses], steps)
    for hypothesis, own in zip(hypotheses, losses, strict=True):
        local = [fault for fault in _added(hypothesis, known) if fault.is_local]
        direct = [(bar - own)[hypothesis.witnesses(fault)].sum() for fault in local]
        gains.append(max([(bar - own).sum(), *(x for x in direct if x > LOCAL_SHARE * ANY_FAULT)]))
    return np.array(gains)


def _added(hypothesis: Hypothesis, known: Hypothesis) -> list[Fault]:
    return [fault for fault in hypothesis if fault not in known]
