"""The search for a camera's faults: every plain choice first, and a fit only if none serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tail_dist.faults.cameras.fault import KINDS, CameraFault, Hypothesis
from tail_dist.faults.cameras.occlusion import Occlusion
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.fitting import fitted
from tail_dist.methods.frames.objective import Objective

SHORTLIST, LEADS, ROUNDS = 24, 4, 3
AS_GOOD = 0.7
"""In nats a frame: how far behind the best a hypothesis stays in the running."""
CLEAR_GAIN = 4.0
"""In nats: what a hypothesis must gain to replace one whose map was tried."""
LOOSE = 1e-3
"""Added to a whole number, it lets the solver move it."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    objective: Objective
    hypothesis: Hypothesis
    rivals: Sequence[Hypothesis]
    """Those that explain the frames and the steps as well."""

    @cached_property
    def camera(self) -> Camera:
        return self.hypothesis.camera(self.objective)

    @property
    def key(self) -> tuple:
        """Equal keys call for equal maps."""
        return self.hypothesis, self.objective.feeds


def diagnose(objective: Objective, known: Hypothesis | None, may_fit: bool) -> Diagnosis:
    """What is `known` stays, unless another is clearly better."""
    best = known or _shortlist(objective, _variants(objective, Hypothesis.first(objective)))[0]
    best = _covered(objective, best)
    if may_fit and not objective.is_sharp(best):
        best = _improved(objective, best if known else _lead(objective, best))
    # A symmetric scene looks right in a mirror, and a goal like a decoy. Only steps tell.
    finalists = _shortlist(objective, _variants(objective, best), best)
    best = min(finalists, key=objective.loss) if finalists[1:] else finalists[0]
    # A patch shows in few frames, so there one of them is proof.
    is_other = known and known.plus(Occlusion()) != best.plus(Occlusion())
    if known and is_other and objective.loss(known) < objective.loss(best) + CLEAR_GAIN:
        best = known
    rivals = [each for each in finalists if each != best and not objective.rules_out(best, each)]
    return Diagnosis(objective, best, rivals)


def _variants(objective: Objective, hypothesis: Hypothesis) -> list[Hypothesis]:
    """With every combination of the plain choices. A fault that was fitted stays."""
    pool = [hypothesis]
    for fault in hypothesis.faults:
        if not fault.numbers and (choices := fault.choices(objective)):
            pool = [each.plus(choice) for each in pool for choice in choices]
    return pool


def _shortlist(
    objective: Objective, pool: Sequence[Hypothesis], *kept: Hypothesis
) -> list[Hypothesis]:
    """The best first, by the frames alone."""
    slack = AS_GOOD * len(objective.shown)
    for loss, margin in ((objective.rough_loss, 2 * slack), (objective.frame_loss, slack)):
        losses = {each: loss(each) for each in pool}
        least, ranked = min(losses.values()), sorted(losses, key=losses.__getitem__)[:SHORTLIST]
        pool = [each for each in ranked if losses[each] <= least + margin]
    return sorted(dict.fromkeys([*kept, *pool]), key=objective.frame_loss)


def _covered(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    """Only a lead is worth the search for a patch, which needs its residuals."""
    pool = [hypothesis, *Occlusion.candidates(objective, [hypothesis])]
    return min(pool, key=objective.frame_loss)


def _lead(objective: Objective, best: Hypothesis) -> Hypothesis:
    """The best after fitting the likeliest few first guesses."""
    pool = _variants(objective, Hypothesis.first(objective))
    for kind in KINDS:
        if kind is not Occlusion:
            pool = list(dict.fromkeys([*pool, *kind.candidates(objective, pool)]))
    # Variants of one guess fit alike, so each lead has numbers of another sort, or other colours.
    leads: dict[tuple, Hypothesis] = {}
    for each in sorted(pool, key=objective.rough_loss):
        sorts = [(bool(fault.numbers), (fault.values % 1).any()) for fault in each.faults]
        leads.setdefault((*sorts, *each.camera(objective).colouring.mix.argsort().flat), each)
    pool = list(leads.values())[:LEADS]
    loose = [each.plus(*(_loose(own) for own in each.faults if own.is_present)) for each in pool]
    lead = min([*pool, *(fitted(objective, each) for each in loose)], key=objective.frame_loss)
    return min(best, _simplest(objective, lead), key=objective.frame_loss)


def _improved(objective: Objective, best: Hypothesis) -> Hypothesis:
    """By a fit with each further kind in turn, or with another plain choice."""
    for _ in range(ROUNDS):
        if objective.is_sharp(best := _covered(objective, best)):
            break
        pool = [best.plus(_loose(fault)) for fault in best.faults if fault.groups]
        pool += _shortlist(objective, _variants(objective, best))[:LEADS]
        lead = min((fitted(objective, each, 2) for each in pool), key=objective.frame_loss)
        lead = _simplest(objective, fitted(objective, lead))
        if objective.frame_loss(lead) > objective.frame_loss(best) - 1:
            break
        best = lead
    return best


def _simplest(objective: Objective, best: Hypothesis) -> Hypothesis:
    """Without the numbers that do not pay their price, and with the others fitted again."""
    for place in range(len(best.faults)):
        while simpler := [
            each
            for fault in best.faults[place].simpler()
            if objective.frame_loss(each := fitted(objective, best.plus(fault), 1))
            < objective.frame_loss(best)
        ]:
            best = min(simpler, key=objective.frame_loss)
    return best


def _loose(fault: CameraFault) -> CameraFault:
    return fault.with_numbers(np.where(fault.values % 1, fault.values, fault.values + LOOSE))
