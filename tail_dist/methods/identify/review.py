"""What a diagnosis says of the map that was tried."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.maps.findings import Findings
from tail_dist.methods.identify.diagnosis import Diagnosis
from tail_dist.methods.identify.rehearsal import controls, failure_distance
from tail_dist.methods.identify.repair import inverse_of, is_cut_short
from tail_dist.methods.problem import Replay
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.assessment import OUTDATED, PREDICTION, UNEXPLAINED, Review

FAILURE = "distance to the simulated failure"
STAND_IN = "An estimator stands in for what is lost, but the driver is the place to fix it."
CUT_SHORT = (
    "The declared action range stops a full repair, which would send more than it allows. Widen "
    "the range, or fix the driver."
)


def review_of(
    source: Source, diagnosis: Diagnosis, tried: Hypothesis, own_run: Sequence[Episode]
) -> Review:
    """`own_run` holds an episode that the policy drove with no map, if there is one."""
    objective, found = diagnosis.objective, diagnosis.hypothesis
    agrees = found.is_repaired_as(tried)
    # What no map repairs is part of the story, whichever map was tried.
    told = tried.plus(fault for fault in found if not fault.is_repairable)
    errors = {"source": 0.0, "after": max(0.0, objective.mean_misfit(found if agrees else told))}
    if source.nothing is not None:
        healthy = Hypothesis() + (
            found.of_kind(Physics)[0] if not found.named else Physics(source.structure)
        )
        errors["before"] = (
            max(0.0, objective.mean_misfit(healthy)) if tried.named else errors["after"]
        )

    objections, doubts = [], []
    # A policy that works with no map needs none, unless the steps are far from the source's.
    if errors["after"] > objective.tolerance * (1 if tried.repaired else 2):
        objections.append(UNEXPLAINED)
    elif tried.repaired and not found.includes(tried) and diagnosis.is_credible:
        doubts.append(OUTDATED)

    changes = []
    # So is what an estimator may fail to mend.
    story = told if tried.repaired else told.plus(f for f in found if f.needs_estimator)
    for fault in diagnosis.by_importance(story) if diagnosis.is_credible or tried.repaired else ():
        for change in fault.describe(objective.about(story)):
            notes = [STAND_IN] * (fault.needs_estimator and source.is_live and fault in tried)
            changes.append(replace(change, text=" ".join([change.text, *notes])))
    advice = [CUT_SHORT] if is_cut_short(source, inverse_of(source, tried)) else []
    is_sound = diagnosis.is_explained and not found.named and not tried.named
    evidence = {PREDICTION: errors}
    if own_run and told.named and source.is_live and all(fault.keeps_time for fault in told):
        evidence[FAILURE] = {
            name: failure_distance(source, hypothesis, own_run[0])
            for name, hypothesis in (("before", Hypothesis()), ("after", told))
        }
    findings = Findings(
        undetermined=tuple(at for fault in told for at in fault.undetermined.tolist()),
        source_mean=tuple(source.structure.mean.tolist()),
        source_deviation=tuple(source.structure.deviation.tolist()),
        changes=tuple(change.to_json() for change in changes),
    )
    replay = _replay(source, diagnosis, told, own_run)
    return Review(
        findings,
        objections,
        evidence,
        doubts=doubts + advice,
        replay=replay,
        advice=advice,
        is_sound=is_sound,
        controls=controls(source, objective) if source.is_live and source.nothing else None,
    )


def _replay(
    source: Source, diagnosis: Diagnosis, told: Hypothesis, own_run: Sequence[Episode]
) -> Replay | None:
    if source.nothing is None:
        return None
    objective = diagnosis.objective
    first = own_run[0].observations[0] if own_run else np.nan
    at = int(np.argmax([(each.observations[0] == first).all() for each in objective.episodes]))
    rows = np.s_[: objective.episodes[at].steps + 1, at]
    before, after = (objective.expected(each)[rows] for each in (Hypothesis(), told))
    return Replay(objective.logged[rows], before, after)
