"""One entry point for every method. Each ends in the same verdict."""

from dataclasses import replace

import numpy as np

from tail_dist.methods.auto import run_auto
from tail_dist.methods.logs import assess_learned
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.methods.senses import map_finder, source_of
from tail_dist.methods.settings import MethodSettings
from tail_dist.methods.trials import Proposal, Trials
from tail_dist.methods.verify.assessment import Review, flat
from tail_dist.methods.verify.verdict import Judge


def run_method(problem: Problem, settings: MethodSettings) -> Outcome:
    """The same problem, seed and episodes always give the same outcome."""
    source = source_of(problem, settings.auto.source)
    if settings.method == "auto":
        return run_auto(source, settings.auto)

    from tail_dist.methods.tail import run_adversarial, run_tail

    judge, rng = Judge(source), np.random.default_rng([problem.seed, 1])
    finder, budget = map_finder(judge, rng), problem.target.steps_left()
    judge.nulls  # noqa: B018
    finder.prepare()
    held_back = min(
        min(budget, problem.first_cap) // 4, 4 * problem.horizon * max(1, len(problem.policies))
    )
    if settings.method == "tail":
        undo, learned = run_tail(problem, settings.tail, budget - held_back)
    else:
        undo, learned = run_adversarial(problem, settings.adversarial, budget - held_back)
    if log := [episode for episode in problem.target.recorded if episode.steps]:
        assessment = assess_learned(judge, undo, finder.review_map(undo, log), log)
        return replace(judge.outcome(assessment, log), learned_policy=learned)

    trials = Trials(judge, learned, rng)
    trial = trials.drive(Proposal(undo), held_back)
    review = finder.review_map(undo, flat(trial)) if flat(trial) else Review()
    assessment = judge.assess(undo, trial, review)
    problem.reporter.metrics({"behaviour_gap": assessment.gap}, undo)
    errors = assessment.review.prediction_errors
    if not assessment.is_good and errors.get("after", 0) > errors.get("before", np.inf):
        assessment = judge.abandoned(review)
    return replace(judge.outcome(assessment, trials.episodes), learned_policy=learned)
