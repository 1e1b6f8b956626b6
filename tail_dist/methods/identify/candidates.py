"""From all that each kind of fault proposes to the few hypotheses that are worth a full score."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.faults.fault import ANY_FAULT
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.selection import LOCAL_SHARE, best_of, simplified
from tail_dist.methods.identify.solver import STEPS, Fit, solve

FIRST_STEPS = 8
HALVING = ((FIRST_STEPS, 16), (16, 5), (STEPS, 2))
"""Successive halving: the steps replayed, and how many candidates of one kind go on."""
FAR_BEHIND = 0.2
"""Where this share of the leader's gain would pay for a fault, one that gains less is left to the
next round, which proposes it again."""


def promising(objective: Objective, kinds: Sequence[type[Fault]]) -> list[Hypothesis]:
    """The best few of each kind, with their new numbers fitted. The best come first.

    The kinds go through each stage together, so that its replays fill all the source's actors.
    """
    known, firsts = objective.hypothesis, shortlist(objective, kinds)
    fits = solve(objective, [Fit(each, _added(each, known)) for each in firsts], 2)
    both = [*firsts, *(fit.hypothesis for fit in fits)]
    gains = np.array([_gains(objective, both, n).reshape(2, -1).max(axis=0) for n, _ in HALVING])
    is_hopeful = (gains.max(axis=0) > ANY_FAULT) | (gains[-1] > -objective.margin / 4)
    best_of(objective, [*compress(both, np.tile(is_hopeful, 2))])  # Replays them as one batch.
    found = [
        best_of(objective, [first, simplified(objective, fit.hypothesis, fit.free)])[:1]
        for first, fit in compress(zip(firsts, fits, strict=True), is_hopeful)
    ]
    return [each for each in best_of(objective, [*chain(*found)]) if each != known]


def shortlist(objective: Objective, kinds: Sequence[type[Fault]]) -> list[Hypothesis]:
    """A clear leader of the first steps stays in: a fault that makes the robot wild soon sends
    its replays astray, though it is right.
    """
    known, leaders = objective.hypothesis, []
    fields = [
        [each for each in dict.fromkeys(kind.candidates(objective)) if _is_open(objective, each)]
        for kind in kinds
    ]
    # The stages add up, since the longest has the fewest replays and the most luck.
    losses: defaultdict[Hypothesis, float] = defaultdict(float)
    for steps, kept in HALVING if any(fields) else ():
        running = [*chain(*fields)]
        gains = dict(zip(running, _gains(objective, running, steps), strict=True))
        share = min(1, steps / len(objective.actions))
        for each, gain in gains.items():
            losses[each] += share * min(each.price, known.price + 100) - gain
        if (bar := FAR_BEHIND * max(gains.values())) > ANY_FAULT:
            fields = [[each for each in field if gains[each] > bar] for field in fields]
        fields = [sorted(field, key=losses.__getitem__)[:kept] for field in fields if field]
        if steps == FIRST_STEPS:
            leaders = [first for first, *_ in fields if gains[first] > ANY_FAULT]
    return list(dict.fromkeys(chain(*fields, leaders)))


def _is_open(objective: Objective, candidate: Hypothesis) -> bool:
    """Whether it could win. One more fault is worth no replays where nothing is left to explain."""
    known = objective.hypothesis
    if candidate == known or any(f.price == np.inf and not len(f.numbers) for f in candidate):
        return False
    # A fault with evidence of its own in the whole log has had that taken off its price.
    is_dear = candidate.price > known.price + ANY_FAULT / 2
    is_more = len(candidate.named) > len(known.named) and candidate.acting != known.acting
    return not (is_dear and is_more and objective.is_complete)


def _gains(objective: Objective, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
    """Over the best so far, in a quick look. Its luck is in all channels, so the witnesses of a new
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
