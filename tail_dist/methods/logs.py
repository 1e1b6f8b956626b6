"""The default method on a recorded target, in which no map can be tried."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.maps import UndoMap
from tail_dist.methods.agreement import aligned, drove
from tail_dist.methods.identify.diagnosis import MOST_LEARNED_CHANNELS, Diagnosis
from tail_dist.methods.identify.finder import PROBES
from tail_dist.methods.identify.objective import EXPLAINED
from tail_dist.methods.identify.probes import choose_probes
from tail_dist.methods.identify.repair import repair_of
from tail_dist.methods.identify.review import review_of
from tail_dist.methods.identify.search import diagnose, misfit_behind
from tail_dist.methods.problem import Outcome
from tail_dist.methods.senses import has_faults, map_finder
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.assessment import Assessment, Review
from tail_dist.methods.verify.verdict import Judge, mapped

STEPS_TO_LEARN = 10
"""The steps a channel from which a log is worth a learned model."""
CONFIRM = "record the policy acting behind this map, and adapt again from that log"
OTHER_POLICY = (
    "The log's actions are not what this policy gives for the log's observations. Unless they are "
    "probes, the robot ran another policy file, or ran it without its normaliser, or the log's "
    "`columns` are not what the deploy code does."
)


def from_log(trials: Trials) -> Outcome:
    judge, source = trials.judge, trials.source
    log, notes = aligned(source, [each for each in source.problem.target.recorded if each.steps])
    diagnosis = _diagnosis(source, log) if has_faults(source) else None
    learned = None
    if diagnosis is None or _is_worth_learning(source, diagnosis, log):
        learned = map_finder(judge, trials.rng).from_log(log)
    if diagnosis is not None and not (learned and _fits_better(source, learned[0], diagnosis, log)):
        assessment, is_guess = _assess_named(judge, diagnosis, log), not diagnosis.is_established
        probes = partial(_chosen_probes, trials, diagnosis)
    else:
        assert learned is not None
        assessment = assess_learned(judge, *learned, log)
        is_guess = all(each.objections or each.doubts for each in (learned[1], assessment.review))
        probes = partial(_random_probes, trials)
    source.problem.reporter.metrics(assessment.metrics, assessment.undo)
    is_settled = assessment.is_good and not assessment.review.findings.undetermined
    return replace(
        judge.outcome(assessment, log),
        reasons=(*notes, *assessment.reasons),
        suggested_probes=() if is_settled else probes(),
        is_guess=is_guess and not assessment.is_good,
    )


def _diagnosis(source: Source, log: Sequence[Episode]) -> Diagnosis:
    """By replay, unless the log begins on the move, as no reset does."""
    by_replay = (
        diagnose(source, source.simulator, log) if _may_start_at_reset(source, log) else None
    )
    if by_replay is not None and (
        by_replay.is_explained or not source.is_live or _starts_at_rest(source, by_replay)
    ):
        return by_replay
    return diagnose(source, source.linear_model, log)


def _may_start_at_reset(source: Source, log: Sequence[Episode]) -> bool:
    """Not if its first row echoes an action. In a rewired log, the echoes are elsewhere."""
    echoes = [echo for echo in source.structure.echoes if echo.lag == 1]
    if not (source.is_live and echoes) or source.nothing is None or source.actions.is_discrete:
        return True
    channels, actions, _, scales, offsets = np.array(echoes).T
    shown = (log[0].observations[:, channels.astype(int)] - offsets) / scales
    is_echo = np.allclose(shown[1:], log[0].actions[:, actions.astype(int)], atol=1e-2)
    return not is_echo or bool(np.abs(shown[0]).max() < 1e-2)


def _starts_at_rest(source: Source, diagnosis: Diagnosis) -> bool:
    errors = diagnosis.objective.start_errors(diagnosis.hypothesis)
    speeds = source.structure.joints.speeds
    return (
        not len(speeds)
        or len(errors) != source.structure.size
        or np.mean(errors[speeds] != 0) < 0.8
    )


def _is_worth_learning(source: Source, diagnosis: Diagnosis, log: Sequence[Episode]) -> bool:
    size = source.structure.size
    is_long = sum(episode.steps for episode in log) >= STEPS_TO_LEARN * size
    return (
        is_long
        and size <= MOST_LEARNED_CHANNELS
        and not (diagnosis.is_sharp and diagnosis.hypothesis.is_exact)
    )


def _fits_better(
    source: Source, undo: UndoMap, diagnosis: Diagnosis, log: Sequence[Episode]
) -> bool:
    """A learned map has many numbers to bend to a reality gap, so it must explain the steps."""
    ours, theirs = misfit_behind(source, diagnosis, undo, log), diagnosis.misfit
    return ours < max(EXPLAINED, theirs / 2) and ours < theirs + 0.25


def assess_learned(
    judge: Judge, undo: UndoMap, review: Review, log: Sequence[Episode]
) -> Assessment:
    errors = review.prediction_errors
    if review.objections and errors.get("after", 0) > errors.get("before", np.inf):
        return judge.abandoned(review)
    return judge.untried(undo, review, _unproven(judge, undo, review.is_tight, log))


def _assess_named(judge: Judge, diagnosis: Diagnosis, log: Sequence[Episode]) -> Assessment:
    source = judge.source
    has_lead = diagnosis.is_credible or diagnosis.is_explained or source.nothing is None
    hypothesis = diagnosis.hypothesis if has_lead else Hypothesis()
    undo = repair_of(judge, hypothesis, diagnosis.objective)
    is_own_run = source.nothing is not None and drove(source, source.undo_map(source.nothing), log)
    review = review_of(
        source,
        diagnosis,
        hypothesis,
        log[:1] if is_own_run and diagnosis.objective.simulator.is_replay else (),
    )
    if source.is_live and (is_own_run if undo.is_identity else drove(source, undo, log)):
        # The log is a trial of this very map. One that is cut short shows as much as it shows.
        return judge.assess(
            undo, [log] * len(judge.nulls), review, needs_whole=not undo.is_identity
        )
    doubts = [*review.doubts]
    if diagnosis.rivals:
        rivals = "".join(f"\n  - {line}" for line in diagnosis.rival_lines())
        doubts.append(
            f"This is a guess, so do not deploy it. The log fits these as well:{rivals}\n"
            "Play the probe file, and adapt again with that log too."
        )
    elif hypothesis.named and not diagnosis.is_established:
        doubts.append("This is a guess, so do not deploy it. Play the probe file, and adapt again.")
    elif hypothesis.named:
        doubts.append(f"The cause is established, and its repair awaits a trial: {CONFIRM}.")
    else:
        doubts.append("The interface looks sound, but the log does not show the policy at work.")
    if source.problem.policies and source.nothing is not None and not is_own_run:
        doubts.append(OTHER_POLICY)
    if (
        diagnosis.is_tight
        and not diagnosis.rivals
        and not undo.has_memory
        and not _unproven(judge, undo, True, log)
    ):
        doubts = []
    return judge.untried(undo, replace(review, doubts=doubts), None)


def _unproven(judge: Judge, undo: UndoMap, is_tight: bool, log: Sequence[Episode]) -> str | None:
    """Why a log's steps alone cannot vouch for the policy, if they cannot."""
    source, seen = judge.source, mapped(log, undo)
    missed: Sequence[int] = []
    # A camera has few parameters, so a log need not light every pixel as the policy does.
    if not source.domain.observations.has_image:
        states = np.concatenate([episode.observations for episode in seen])
        low, high = np.quantile(source.usual_states, [0.1, 0.9], axis=0)
        slack = 0.25 * source.spread[1]
        missed = np.flatnonzero(
            (states.min(axis=0) > low + slack) | (states.max(axis=0) < high - slack)
        ).tolist()
    advice = CONFIRM
    if missed:
        cause = (
            f"The log never reaches the policy's usual values in {source.structure.label(missed)}."
        )
    elif not is_tight:
        cause = "The log is noisier than the source, or its physics differ a little."
    elif not source.is_live and source.problem.policies:
        cause = "With no simulator, the policy itself could not be run."
    else:
        return None
    if source.is_live and not judge.behaviour([seen], False)[1]:
        return None
    if not source.is_live and source.problem.policies:
        advice = "measure the policy's return behind this map, as tail-dist evaluate does"
    return f"{cause} The map may well be right. To confirm it, {advice}."


def _chosen_probes(trials: Trials, diagnosis: Diagnosis) -> list[np.ndarray]:
    return choose_probes(trials, diagnosis, trials.settings.length)[: 2 * PROBES]


def _random_probes(trials: Trials) -> list[np.ndarray]:
    """A learned map has many numbers, so it takes many."""
    layout, settings = trials.source.domain.observations, trials.settings
    steps = 1000 if layout.has_image else max(1000, 60 * min(layout.size, 100))
    return [
        trials.source.probe(settings.length, trials.rng, settings.amplitude)
        for _ in range(steps // settings.length + 1)
    ]
