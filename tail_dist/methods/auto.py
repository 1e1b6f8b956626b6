"""The default method: put a map forward, freeze it, try it, and learn from the trial."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.faults import Hypothesis
from tail_dist.methods.identify.finder import FaultFinder
from tail_dist.methods.logs import from_log
from tail_dist.methods.problem import Outcome
from tail_dist.methods.senses import has_faults, map_finder
from tail_dist.methods.settings import AutoSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.trials import TRIAL_STEPS, Proposal, Trials
from tail_dist.methods.verify.assessment import UNEXPLAINED, Assessment, Review, Trial, flat
from tail_dist.methods.verify.verdict import ABANDONED, PARTLY, Judge

MOST_ROUNDS = 8
LEAST_STEPS = 8
MOST_CHANNELS = 2000


class Finder(Protocol):
    def prepare(self) -> None:
        """Whatever can fail in the source is made to fail before the first target step."""

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        """The next map to try, if there is one. It may probe the target first."""

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        """What its trial's steps say of the map last put forward: at first, of no map."""


def run_auto(source: Source, settings: AutoSettings) -> Outcome:
    problem, learned = source.problem, None
    layouts = problem.source.observations, problem.target.observations
    if (size := max(each.size for each in layouts)) > MOST_CHANNELS and not layouts[0].has_image:
        raise InputError(f"The method auto takes up to {MOST_CHANNELS:,} channels, not {size:,}.")
    if not problem.policies:
        from tail_dist.methods.tail import clone_policy

        problem.reporter.phase("Learning a policy from the demonstrations")
        learned = clone_policy(source.domain.recorded, source.domain.actions, problem.seed)
    trials = Trials(Judge(source), learned, np.random.default_rng(problem.seed), settings.probes)
    if problem.target.recorded:
        if sum(episode.steps for episode in problem.target.recorded) < LEAST_STEPS:
            raise InputError(f"The target's recording needs {LEAST_STEPS} steps or more.")
    elif trials.budget < LEAST_STEPS:
        raise InputError(f"target_steps must be {LEAST_STEPS} or more, not {trials.budget}.")
    outcome = from_log(trials) if problem.target.recorded else _live(trials)
    return replace(outcome, learned_policy=learned)


def _live(trials: Trials) -> Outcome:
    """Faults that can be named come first. A learned model is for what they leave unexplained."""
    judge, source = trials.judge, trials.source
    faults = FaultFinder(source) if has_faults(source) else None
    finder: Finder = faults or map_finder(judge, trials.rng)
    finder.prepare()
    tried: list[Assessment] = []
    if source.nothing is not None:
        bare = Proposal(source.undo_map(source.nothing), is_guarded=faults is not None)
        if faults is not None and trials.budget >= 2 * judge.episode_steps:
            # A policy may fail without falling, and must leave steps for its repair.
            steps = max(judge.episode_steps, min(TRIAL_STEPS, trials.budget // 5))
            trial = trials.run(replace(bare, steps=steps))
        else:  # A run that cannot be whole only shows how the policy fails.
            trial = trials.drive(bare, min(trials.budget // 8, judge.episode_steps))
        _assess(trials, finder, bare, trial, tried)
    finalists = _pursue(trials, finder, tried)
    # Fitted numbers can mimic a reality gap, so a gap that excuses them does not bear them out.
    is_exact = faults is not None and faults.tried[-1].is_exact
    has_worked = any(each.looks_right or (each.is_good and is_exact) for each in tried[-1:])
    if faults is not None and faults.leaves_open(has_worked):
        learned = _pursue(trials, map_finder(judge, trials.rng), tried)
        # A learned map bends to a reality gap, so a sound interface yields only to an exact one.
        is_settled = has_worked and not faults.tried[-1].repaired
        if not is_exact and any(not each.review.objections for each in learned):
            # A rough wiring can look right for a few steps. Only a good verdict keeps it in.
            finalists = [each for each in finalists if each.is_good]
        finalists += [each for each in learned if each.review.is_tight or not is_settled]

    if not tried:  # A target of another width has no identity to fall back on.
        assert faults is not None
        finalists = [faults.untried(judge)]

    nothing = [each for each in tried if each.undo.is_identity][-1:]
    best, *others = [*nothing, *(each for each in finalists if not each.undo.is_identity)]
    for other in others:
        best = other if judge.is_better(other, best) else best
    if others and best.undo.is_identity and not best.is_good:
        if faults is not None:  # The later steps may have shown a cause that no map mends.
            best = judge.assess(best.undo, best.trial, faults.review_of(Hypothesis()))
        best = replace(best, reasons=(ABANDONED,) * (not best.is_good) + tuple(best.reasons))
    return judge.outcome(best, trials.episodes)


def _pursue(trials: Trials, finder: Finder, tried: list[Assessment]) -> list[Assessment]:
    """The last map that the finder puts forward, if any. A good one stays if no steps are left."""
    last = tried[-1] if tried else None
    found: list[Assessment] = []
    while len(found) < MOST_ROUNDS and (proposal := finder.propose(trials, last)):
        # A good map yields only to one that can be seen through a whole episode.
        whole = trials.judge.episode_steps if found and last and last.is_good else 1
        has_steps = trials.left >= max(whole, trials.budget // 10)
        if not has_steps and last and (proposal.undo is last.undo or (found and last.is_good)):
            break
        trials.problem.reporter.metrics({}, proposal.undo)
        last = _assess(trials, finder, proposal, trials.run(proposal) if has_steps else [], tried)
        # An untried refit has seen more steps than a map that did not explain its own trial.
        is_open = not found or UNEXPLAINED in found[-1].review.objections
        if last.trial or last.gap < PARTLY or is_open:
            found.append(last)
        if not last.trial:
            break
    return found[-1:]


def _assess(
    trials: Trials, finder: Finder, proposal: Proposal, trial: Trial, tried: list[Assessment]
) -> Assessment:
    """A map that is tried again answers for its earlier episodes too, unless those were cut."""
    review = finder.review(trials, flat(trial))
    same = [
        each
        for each in tried
        if each.undo is proposal.undo or (each.undo.is_identity and proposal.undo.is_identity)
    ]
    if trial and same and same[-1].trial:
        kept = [[each for each in own if not trials.was_cut(each)] for own in same[-1].trial]
        trial = [[*old, *new] for old, new in zip(kept, trial, strict=True)]
    tried.append(trials.judge.assess(proposal.undo, trial, review))
    trials.problem.reporter.metrics(tried[-1].metrics, proposal.undo)
    return tried[-1]
