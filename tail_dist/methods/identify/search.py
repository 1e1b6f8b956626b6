"""The search over faults: add or change the one that lowers the loss most, until none does."""

from collections.abc import Iterable, Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import FAULTS, Fault, Hypothesis, Stage
from tail_dist.faults.physics import Physics
from tail_dist.maps import ActionMap, UndoMap
from tail_dist.methods.identify.diagnosis import SHARP, Diagnosis
from tail_dist.methods.identify.objective import EXPLAINED, MOST_WINDOWS, Objective
from tail_dist.methods.identify.solver import STEPS, solve
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.simulators import Simulator

MOST_ROUNDS = 8
HALVING = ((8, 24), (16, 8), (STEPS, 3))
"""Successive halving: the steps replayed, and how many candidates of one kind go on."""
FINALISTS = 4
HOPE = 10.0
"""A candidate whose loss is further above the known one's is not polished."""
WHOLESALE = 0.8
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
    healthy = Hypothesis() + Physics(structure)
    known, named = known or healthy, [kind for kind in FAULTS if not kind.is_catch_all]
    catch_alls = [kind for kind in FAULTS if kind.is_catch_all]

    second = None
    if simulator.is_replay and layout.size == structure.size:
        second = Objective(structure, layout, source.linear_model, episodes, healthy)

    own_misfit: np.ndarray | float = 0.0
    if not simulator.is_replay:
        own = Objective(structure, structure.observations, simulator, source.reference, healthy)
        own_misfit = own.misfit.clip(0) if layout.size == structure.size else own.misfit.mean()

    def start(hypothesis: Hypothesis) -> Objective:
        return Objective(structure, layout, simulator, episodes, hypothesis, second, own_misfit)

    if layout.size != structure.size:
        objective, kinds = start(healthy), [kind for kind in FAULTS if kind.resizes]
        first = [
            each for kind in kinds for each in _shortlist(objective, kind.candidates(objective))
        ]
        objective.move_to(_best(objective, first, 1)[0])
        return _search(objective, kinds)

    # A catch-all costs no replays of its own. If it explains everything, few others need any.
    is_wired = any(fault.is_catch_all for fault in known)
    wired = _search(start(known if is_wired else healthy), catch_alls)
    changed = [len(fault.witnesses) for fault in wired.hypothesis if fault.is_catch_all]
    is_wholesale = wired.misfit < SHARP and sum(changed) > WHOLESALE * structure.size
    inner = Hypothesis(tuple(fault for fault in known if not fault.is_catch_all))
    found = _search(start(inner), named, may_act=not is_wholesale)
    if found.hypothesis.named and not is_wholesale:
        more = _search(start(found.hypothesis), catch_alls)
        # One that changes the same channels again would tell of one change twice.
        marks = np.arange(1.0, structure.size + 1)[None]
        taken = np.flatnonzero((found.hypothesis.show(marks) != marks)[0])
        added = [fault for fault in more.hypothesis if fault.is_catch_all]
        if added and (found.objective.simulator.is_replay or not found.is_sharp):
            is_twice = (
                np.isin(added[0].witnesses, taken).any() and not found.hypothesis.acting.named
            )
            found = found if is_twice else more
    if not changed:
        return found
    bare, ours = found.objective([healthy, found.hypothesis])
    theirs = wired.objective([wired.hypothesis])[0]
    # A catch-all's many numbers also soak up the simulator's own error.
    return wired if theirs < ours - CATCH_ALL_LEAD * (bare - ours) * found.is_sharp else found


def misfit_behind(
    source: Source, diagnosis: Diagnosis, undo: UndoMap, log: Sequence[Episode]
) -> float:
    """How well the healthy source explains a log behind any map without memory."""
    back = (
        undo.action_map.inverse() if isinstance(undo.action_map, ActionMap) else lambda sent: sent
    )
    seen = [Episode(undo.mapped(each), back(each.actions)) for each in log[: 2 * MOST_WINDOWS]]
    healthy = Hypothesis() + Physics(source.structure)
    objective = Objective(
        source.structure, undo.source, diagnosis.objective.simulator, seen, healthy
    )
    objective.own_misfit = (
        diagnosis.objective.own_misfit if undo.source.size == undo.target.size else 0.0
    )
    return objective.mean_misfit(healthy)


def _search(objective: Objective, kinds: Sequence[type[Fault]], may_act: bool = True) -> Diagnosis:
    if may_act and not kinds[0].is_catch_all:
        objective.move_to(_polished(objective, objective.hypothesis))
    visited = {objective.hypothesis}
    for _ in range(MOST_ROUNDS if may_act else 2):
        known = objective.hypothesis
        candidates = [
            solve(objective, each, [fault for fault in each if fault not in known], 2).hypothesis
            for kind in kinds
            if may_act or kind.stage >= Stage.SCALE
            for each in _shortlist(objective, kind.candidates(objective), may_act)
        ]
        bar, *losses = objective.losses([known, *candidates], STEPS).sum(axis=1)
        tried = [
            _simplified(objective, each, [fault for fault in each if fault not in known])
            for each, loss in zip(candidates, losses, strict=True)
            if loss < bar + objective.margin / 4
        ]
        tried = _best(objective, tried, len(tried))
        if not may_act and not any(objective.mean_misfit(each) < 2 * EXPLAINED for each in tried):
            return Diagnosis(objective, [])
        hopeful = [
            each
            for each in tried[:FINALISTS]
            if objective([each])[0] < objective([known])[0] + HOPE
        ]
        finalists = [
            _pruned(objective, each)
            for each in [known, *(_polished(objective, each) for each in hopeful)]
        ]
        best = _best(objective, finalists, 1)[0]
        is_over = best in visited or (best.includes(known) and known.includes(best))
        visited.add(best)
        if best != known:
            objective.move_to(best)
        if is_over:
            break
    others = [each for each in dict.fromkeys([*finalists, *tried]) if not each.includes(best)]
    others = [each for each in others if not each.is_repaired_as(best)]
    loss, *losses = objective([best, *others])
    limit = loss + RIVAL + RIVAL_SHARE * objective.margin
    return Diagnosis(objective, [others[at] for at in np.argsort(losses) if losses[at] < limit])


def _shortlist(
    objective: Objective, candidates: Iterable[Hypothesis], may_act: bool = True
) -> list[Hypothesis]:
    left = [
        each
        for each in dict.fromkeys(candidates)
        if may_act or each.acting == objective.hypothesis.acting
        if each != objective.hypothesis and all(f.price < np.inf or len(f.numbers) for f in each)
    ]
    for steps, kept in HALVING:
        if len(left) > kept:
            prices = [min(each.price, objective.hypothesis.price + 100) for each in left]
            share = min(1, steps / len(objective.actions))
            losses = objective.losses(left, steps).sum(axis=1) + share * np.array(prices)
            left = [left[at] for at in np.argsort(losses)[:kept]]
    return left


def _best(objective: Objective, hypotheses: Sequence[Hypothesis], count: int) -> list[Hypothesis]:
    distinct = [each for each in dict.fromkeys(hypotheses) if each.price < np.inf]
    return (
        [distinct[at] for at in np.argsort(objective(distinct), kind="stable")[:count]]
        if distinct
        else []
    )


def _polished(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    """With all its numbers fitted together, and then as simple as fits."""
    # The gap that was fitted before may have been standing in for a fault.
    start = _best(objective, [hypothesis, _with_usual_physics(objective, hypothesis)], 1)[0]
    if any(fault.is_catch_all for fault in start) and objective.mean_misfit(start) < SHARP / 2:
        return start
    solved = solve(objective, start, start.faults, 3).hypothesis
    best = _best(
        objective, [_simplified(objective, each, each.faults) for each in (start, solved)], 1
    )[0]
    usual = _with_usual_physics(objective, best)
    return usual if np.subtract(*objective([usual, best])) < RIVAL else best


def _simplified(
    objective: Objective, hypothesis: Hypothesis, faults: Sequence[Fault]
) -> Hypothesis:
    for fault in faults:
        options = [
            hypothesis + simpler for simpler in fault.simpler(hypothesis.inside(fault.stage))
        ]
        # The gap's strength may have taken up what a round factor would explain.
        options = [
            *(_with_usual_physics(objective, each) for each in options),
            *options * (not fault.absorbs_gap),
        ]
        for simplest in _best(objective, options, 1):
            # A tie goes to the simpler, and other actions bring another replay's luck.
            slack = np.inf if fault.absorbs_gap else 1 + fault.acts * objective.margin / 4
            if objective([simplest]) <= objective([hypothesis]) + slack:
                hypothesis = simplest
    return hypothesis


def _with_usual_physics(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    is_fault = any(physics.is_fault for physics in hypothesis.of_kind(Physics))
    return hypothesis if is_fault else hypothesis + Physics(objective.structure)


def _pruned(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    """Without the faults that the evidence does not bear out."""
    is_alike = objective.layout.size == objective.structure.size
    while faults := [fault for fault in hypothesis.named if is_alike or not fault.resizes]:
        supports = [_support(objective, fault, hypothesis) for fault in faults]
        if min(supports) > 0:
            break
        hypothesis = _without(objective, faults[np.argmin(supports)], hypothesis)
    return hypothesis


def _support(objective: Objective, fault: Fault, hypothesis: Hypothesis) -> float:
    # No reality gap stands in for a catch-all that explains that much, and asking costs replays.
    if fault.is_catch_all and objective.mean_misfit(hypothesis - fault) > 2 * EXPLAINED:
        return objective.support(fault, hypothesis, hypothesis - fault)
    return objective.support(fault, hypothesis, _without(objective, fault, hypothesis))


def _without(objective: Objective, fault: Fault, hypothesis: Hypothesis) -> Hypothesis:
    """The reality gap gets its chance to stand in for the fault."""
    rest = hypothesis - fault
    rest += (physics := (rest.of_kind(Physics) or [Physics(objective.structure)])[0])
    return _best(objective, [rest, solve(objective, rest, [physics], 2).hypothesis], 1)[0]
