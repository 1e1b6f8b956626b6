"""The search over faults: add or change the one that lowers the loss most, until none does."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import FAULTS, Fault, Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.maps import ActionMap, UndoMap
from tail_dist.methods.identify.candidates import promising, shortlist
from tail_dist.methods.identify.diagnosis import SHARP, Diagnosis
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.selection import TIE, best_of, settled
from tail_dist.methods.identify.windows import MOST_WINDOWS
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.simulators import Simulator

MOST_ROUNDS = 8
FINALISTS = 4
HOPE, HOPE_SHARE = 10.0, 0.4
"""A finalist gains at least this share of what the best one gains, less so many nats."""
WHOLESALE = 0.8
"""The share of channels from which a rewiring that fits leaves no room for a named fault."""
CATCH_ALL_LEAD = 0.5
"""It must gain this share more than named faults that leave little to explain."""
RIVAL, RIVAL_SHARE = 5.0, 0.15
"""A rival's loss is within this of the best, plus this share of the margin."""


def diagnose(
    source: Source,
    simulator: Simulator,
    episodes: Sequence[Episode],
    known: Hypothesis | None = None,
) -> Diagnosis:
    """`episodes` come most telling first. The search begins at what is `known`."""
    source.problem.reporter.phase("Searching for faults")
    structure, layout = source.structure, source.problem.target.observations
    healthy, own_misfit = Hypothesis() + Physics(structure), np.zeros(1)
    if not simulator.is_replay:
        own = Objective(source, structure.observations, simulator, source.reference, healthy)
        own_misfit = own.misfit.clip(0) if layout.size == structure.size else own.misfit.mean()
    bare = Objective(source, layout, simulator, episodes, healthy, own_misfit)
    if layout.size != structure.size:
        kinds = [kind for kind in FAULTS if kind.resizes]
        return _search(bare.at(best_of(bare, shortlist(bare, kinds))[0]), kinds)

    # A catch-all can mimic the named kinds, so it is searched for apart from them.
    catch_alls = [kind for kind in FAULTS if kind.is_catch_all]
    inner = Hypothesis(tuple(fault for fault in known or healthy if not fault.is_catch_all))
    kinds = [kind for kind in FAULTS if not kind.is_catch_all]
    named = bare if inner == healthy else bare.at(inner)
    if known == inner and inner.named and named.is_complete:
        return _search(named, kinds)
    wired = _search(bare if known in (None, inner) else bare.at(known), catch_alls)
    changed = sum(len(fault.witnesses) for fault in wired.hypothesis if fault.is_catch_all)
    is_wholesale = simulator.is_replay and changed > WHOLESALE * structure.size
    if is_wholesale and wired.misfit < SHARP / 2:
        return wired
    if (is_wholesale or not wired.is_explained) and _starts_mixed(bare):
        return wired if wired.is_explained else Diagnosis(bare, [])
    found = _search(named, kinds)
    if found.hypothesis.named and (simulator.is_replay or not found.is_sharp):
        both = _search(found.objective, catch_alls)
        found = both if _adds_to(both.hypothesis, found.hypothesis) else found
    if not changed:
        return found
    objectives = [bare, found.objective, wired.objective]
    nothing, ours, theirs = _losses(objectives, [each.hypothesis for each in objectives]).mean(0)
    # A catch-all's many numbers also soak up the simulator's own error.
    lead = CATCH_ALL_LEAD * (nothing - ours) * (found.is_sharp and found.hypothesis.is_exact)
    return wired if theirs < ours - lead else found


def likeliest(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    """Of searches over the same episodes."""
    if len(diagnoses) == 1:
        return diagnoses[0]
    objectives = [each.objective for each in diagnoses]
    return diagnoses[_losses(objectives, [each.hypothesis for each in diagnoses]).mean(0).argmin()]


def misfit_behind(
    source: Source, diagnosis: Diagnosis, undo: UndoMap, log: Sequence[Episode]
) -> float:
    """How well the healthy source explains a log behind any map without memory."""
    back = (
        undo.action_map.inverse() if isinstance(undo.action_map, ActionMap) else lambda sent: sent
    )
    seen = [Episode(undo.mapped(each), back(each.actions)) for each in log[: 2 * MOST_WINDOWS]]
    healthy, old = Hypothesis() + Physics(source.structure), diagnosis.objective
    own_misfit = old.own_misfit if undo.source.size == undo.target.size else 0.0
    objective = Objective(source, undo.source, old.simulator, seen, healthy, own_misfit)
    return objective.mean_misfit(healthy)


def _starts_mixed(bare: Objective) -> bool:
    """Whether first readings are mostly wrong, as behind a dense mix, and not only in the servos
    and the IMU, which named faults can shift. The joints' speeds start too scattered to tell."""
    structure, is_wrong = bare.structure, bare.start_errors(bare.hypothesis) != 0
    joints = structure.joints
    named = np.concatenate(
        [joints.positions[: len(joints) * joints.are_servos], *structure.vectors.values()]
    )
    others = np.setdiff1d(structure.sensed, named)
    return bool(np.delete(is_wrong, joints.speeds).mean() > 0.5 and is_wrong[others].sum() > 1)


def _search(objective: Objective, kinds: Sequence[type[Fault]]) -> Diagnosis:
    """Candidates are ranked under the best one's noise model, and finalists under all of theirs."""
    visited, contenders = {objective.hypothesis}, list[Hypothesis]()
    for _ in range(MOST_ROUNDS):
        known, tried = objective.hypothesis, promising(objective, kinds)
        gains = objective([known]) - objective(tried)
        least = HOPE_SHARE * gains.max(initial=0) - HOPE
        hopeful = [each for each, gain in zip(tried, gains, strict=True) if gain > least]
        objectives = [objective.at(each) for each in [known, *hopeful[:FINALISTS]]]
        finalists = [settled(each) for each in objectives]
        losses = _losses(objectives, finalists)
        # A tie goes to the more precise, and then to what is known.
        tied = compress(finalists, losses.mean(axis=0) < losses.mean(axis=0).min() + TIE)
        objective = objective.at(best := min(tied, key=lambda each: each.error))
        if best in visited or (best.includes(known) and known.includes(best)):
            break
        visited.add(best)
        leads = losses[:, [finalists.index(best)]] - losses
        contenders = list(compress(finalists, (leads > TIE).any(axis=0)))

    def others(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
        kept = [h for h in hypotheses if not (h.includes(best) or h.is_repaired_as(best))]
        return best_of(objective, kept)

    # The best one's noise model flatters it, so one that beat it under another is a rival too.
    limit = objective([best])[0] + RIVAL + RIVAL_SHARE * objective.margin
    close = [each for each in others([*finalists, *tried]) if objective([each]) < limit]
    return Diagnosis(objective, others([*close, *contenders]))


def _losses(objectives: Sequence[Objective], hypotheses: Sequence[Hypothesis]) -> np.ndarray:
    """(objectives, hypotheses). A noise model suits the hypothesis that it was fitted to."""
    return np.array([objective(hypotheses) for objective in objectives])


def _adds_to(both: Hypothesis, named: Hypothesis) -> bool:
    """Whether it has a catch-all that does not tell of the named faults' changes once more."""
    added = [fault for fault in both if fault.is_catch_all]
    if not added or named.acting.named:
        return bool(added)
    marks = np.arange(1.0, added[0].structure.size + 1)[None]
    return not (named.show(marks) != marks)[0, added[0].witnesses].any()
