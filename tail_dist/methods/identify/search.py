"""The search over faults: add or change the one that lowers the loss most, until none does."""

from collections.abc import Iterable, Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import FAULTS, Fault, Hypothesis
from tail_dist.faults.fault import ANY_FAULT
from tail_dist.faults.physics import Physics
from tail_dist.maps import ActionMap, UndoMap
from tail_dist.methods.identify.diagnosis import SHARP, Diagnosis
from tail_dist.methods.identify.objective import MOST_WINDOWS, Objective, own_losses
from tail_dist.methods.identify.selection import best_of, settled, simplified
from tail_dist.methods.identify.solver import STEPS, solve
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.simulators import Simulator

MOST_ROUNDS = 8
HALVING = ((8, 24), (16, 8), (STEPS, 3))
"""Successive halving: the steps replayed, and how many candidates of one kind go on."""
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
        own = Objective(structure, structure.observations, simulator, source.reference, healthy)
        own_misfit = own.misfit.clip(0) if layout.size == structure.size else own.misfit.mean()
    bare = Objective(structure, layout, simulator, episodes, healthy, own_misfit)
    if layout.size != structure.size:
        kinds = [kind for kind in FAULTS if kind.resizes]
        first = [each for kind in kinds for each in _shortlist(bare, kind.candidates(bare))]
        return _search(bare.at(best_of(bare, first)[0]), kinds)

    # A catch-all can mimic the named kinds, so it is searched for apart from them.
    catch_alls = [kind for kind in FAULTS if kind.is_catch_all]
    inner = Hypothesis(tuple(fault for fault in known or healthy if not fault.is_catch_all))
    wired = _search(bare if known in (None, inner) else bare.at(known), catch_alls)
    changed = sum(len(fault.witnesses) for fault in wired.hypothesis if fault.is_catch_all)
    if simulator.is_replay and wired.misfit < SHARP and changed > WHOLESALE * structure.size:
        return wired
    # First readings that are mostly wrong, and that no wiring explains, are a dense mix's.
    if not wired.is_explained and np.mean(bare.start_errors(healthy) != 0) > 0.5:
        return Diagnosis(bare, [])
    found = _search(bare.at(inner), [kind for kind in FAULTS if not kind.is_catch_all])
    if found.hypothesis.named and (simulator.is_replay or not found.is_sharp):
        both = _search(found.objective, catch_alls)
        found = both if _adds_to(both.hypothesis, found.hypothesis) else found
    if not changed:
        return found
    nothing, ours, theirs = _compared([bare, found.objective, wired.objective])
    # A catch-all's many numbers also soak up the simulator's own error.
    return wired if theirs < ours - CATCH_ALL_LEAD * (nothing - ours) * found.is_sharp else found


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
    objective = Objective(source.structure, undo.source, old.simulator, seen, healthy, own_misfit)
    return objective.mean_misfit(healthy)


def _search(objective: Objective, kinds: Sequence[type[Fault]]) -> Diagnosis:
    """Candidates are ranked under the best one's noise model, and finalists under all of theirs."""
    visited = {objective.hypothesis}
    for _ in range(MOST_ROUNDS):
        known, tried = objective.hypothesis, _candidates(objective, kinds)
        gains = objective([known]) - objective(tried)
        least = HOPE_SHARE * gains.max(initial=0) - HOPE
        hopeful = [each for each, gain in zip(tried, gains, strict=True) if gain > least]
        finalists = [settled(objective.at(each)) for each in [known, *hopeful[:FINALISTS]]]
        handicaps = [0, *(_handicap(each.hypothesis, known) for each in finalists[1:])]
        losses = _compared(finalists) + objective.margin * np.array(handicaps)
        objective = objective.at(best := finalists[losses.argmin()].hypothesis)
        if best in visited or (best.includes(known) and known.includes(best)):
            break
        visited.add(best)
    others = dict.fromkeys([*(each.hypothesis for each in finalists), *tried])
    rivals = [each for each in others if not (each.includes(best) or each.is_repaired_as(best))]
    limit = objective([best])[0] + RIVAL + RIVAL_SHARE * objective.margin
    return Diagnosis(objective, [h for h in best_of(objective, rivals) if objective([h]) < limit])


def _compared(objectives: Sequence[Objective]) -> np.ndarray:
    """The loss of each one's hypothesis: half under its own noise model, and half under all.

    The first is noisy. The second favours smooth replays over rough ones that are right.
    """
    hypotheses = [each.hypothesis for each in objectives]
    shared = np.mean([each(hypotheses) for each in objectives], axis=0)
    return (own_losses(objectives) + shared) / 2


def _handicap(new: Hypothesis, known: Hypothesis) -> float:
    """In margins. The same kinds, fitted afresh, always differ a little and are no better for that,
    unless more steps have made them far more precise.
    """
    ours, theirs = ({(type(f), f.site) for f in each.named} for each in (new, known))
    errors = [max(fault.error for fault in each) for each in (new, known)]
    return (ours == theirs) * (-1 if errors[0] < 0.6 * errors[1] else 1 / 3)


def _candidates(objective: Objective, kinds: Sequence[type[Fault]]) -> list[Hypothesis]:
    """The most promising of each kind, with their new numbers fitted. The best come first."""
    known = objective.hypothesis
    offered = [list(dict.fromkeys(kind.candidates(objective))) for kind in kinds]
    fitted = [
        solve(objective, each, [fault for fault in each if fault not in known], 2).hypothesis
        for own in offered
        for each in _shortlist(objective, own)
    ]
    bar, *losses = objective.losses([known, *fitted], STEPS).sum(axis=1)
    promising = [
        simplified(objective, each, [fault for fault in each if fault not in known])
        for each, loss in zip(fitted, losses, strict=True)
        if loss < bar + objective.margin / 4
    ]
    promising += [each for own in offered for each in _early_lead(objective, own)]
    return [each for each in best_of(objective, promising) if each != known]


def _early_lead(objective: Objective, candidates: Sequence[Hypothesis]) -> list[Hypothesis]:
    """The one that is clearly best in the first steps. If it makes the robot wild, its one longer
    replay soon drifts off, though it is right.
    """
    possible = [each for each in candidates if each.price < np.inf]
    bar, *losses = objective.losses([objective.hypothesis, *possible], HALVING[0][0]).sum(axis=1)
    return [possible[at] for at in np.argsort(losses)[:1] if losses[at] < bar - ANY_FAULT]


def _shortlist(objective: Objective, candidates: Iterable[Hypothesis]) -> list[Hypothesis]:
    left = [
        each
        for each in dict.fromkeys(candidates)
        if each != objective.hypothesis and all(f.price < np.inf or len(f.numbers) for f in each)
    ]
    for steps, kept in HALVING:
        if len(left) > kept:
            prices = [min(each.price, objective.hypothesis.price + 100) for each in left]
            share = min(1, steps / len(objective.actions))
            losses = objective.losses(left, steps).sum(axis=1) + share * np.array(prices)
            left = [left[at] for at in np.argsort(losses)[:kept]]
    return left


def _adds_to(both: Hypothesis, named: Hypothesis) -> bool:
    """Whether it has a catch-all that does not tell of the named faults' changes once more."""
    added = [fault for fault in both if fault.is_catch_all]
    if not added or named.acting.named:
        return bool(added)
    marks = np.arange(1.0, added[0].structure.size + 1)[None]
    return not (named.show(marks) != marks)[0, added[0].witnesses].any()
