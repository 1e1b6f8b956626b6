"""One entry point for every method. Each ends in the same verdict."""

import numpy as np

from tail_dist.methods.auto import run_auto
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.methods.senses import judge_for, source_of
from tail_dist.methods.settings import MethodSettings
from tail_dist.methods.tail import run_adversarial, run_tail
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.verdict import flat


def run_method(problem: Problem, settings: MethodSettings) -> Outcome:
    """The same problem, seed and episodes always give the same outcome."""
    source = source_of(problem, settings.auto.source)
    if settings.method == "auto":
        return run_auto(source, settings.auto, settings.tail)

    judge, budget = judge_for(source), problem.target.steps_left()
    judge.prepare()
    held_back = min(
        min(budget, problem.first_cap) // 4, 4 * problem.horizon * max(1, len(problem.policies))
    )
    if settings.method == "tail":
        undo, learned = run_tail(problem, settings.tail, budget - held_back)
    else:
        undo, learned = run_adversarial(problem, settings.adversarial, budget - held_back)
    estimate = Estimate(undo.transform, strain=np.inf)
    trial = Trials(source, learned, np.random.default_rng([problem.seed, 1])).drive(undo, held_back)
    assessment = judge.assess(estimate, trial)
    problem.reporter.metrics({"behaviour_gap": assessment.gap}, undo)
    return judge.outcome(estimate, assessment, flat(trial), learned)
