"""Algorithm 1. The transport form and the adversarial form differ only in their critic."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch

from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.tail.critics import Critic, Discriminator, TransportCritic
from tail_dist.methods.tail.learner import Learner
from tail_dist.methods.tail.sampling import Sampler
from tail_dist.methods.tail.schedule import Schedule
from tail_dist.methods.tail.settings import AdversarialSettings, LoopSettings, TailSettings
from tail_dist.policies.protocol import DifferentiablePolicy, Policy

MOST_CHANNELS = 2048
"""A dense map on more channels than this would fill the memory long before it was learned."""


def run_tail(problem: Problem, settings: TailSettings, steps: int) -> tuple[UndoMap, Policy | None]:
    """Learn the map in at most `steps` target steps, and the policy if the problem has none."""

    def potentials(seed: int) -> Critic:
        return TransportCritic(settings, problem.source.observations.size, seed, problem.device)

    return algorithm_1(problem, settings, steps, potentials)


def run_adversarial(
    problem: Problem, settings: AdversarialSettings, steps: int
) -> tuple[UndoMap, Policy | None]:
    """`run_tail`, with section 3.3's discriminator in the potentials' place."""

    def discriminator(seed: int) -> Critic:
        channels, actions = problem.source.observations.size, problem.source.actions
        return Discriminator(settings, channels, actions, seed, problem.device)

    return algorithm_1(problem, settings, steps, discriminator)


def algorithm_1(
    problem: Problem, settings: LoopSettings, steps: int, new_critic: Callable[[int], Critic]
) -> tuple[UndoMap, Policy | None]:
    """The numbers are the paper's lines. Each policy has its own critic, and all share the map."""
    _check(problem, settings)
    problem.reporter.phase("Matching the target's episodes to the source's")
    rng, schedule = np.random.default_rng(problem.seed), Schedule(settings.patience)

    sampler = Sampler(problem, settings, steps, rng)  # 1
    learner = Learner(problem, settings, [each for pool in sampler.source for each in pool], rng)
    critics = [new_critic(int(rng.integers(2**31))) for _ in learner.policies]  # 2
    while not (schedule.done or sampler.exhausted):  # 3
        undo, pace = learner.undo(), schedule.pace(sampler.steps_left / sampler.budget)
        samples = sampler.draw(undo, learner.learned_policy())  # 4
        losses, metrics = [], []
        for policy, critic, episodes in zip(learner.policies, critics, samples, strict=True):
            source, target = learner.batches(*episodes)
            critic.compare(source, target)
            for _ in range(settings.critic_steps):  # 5
                objective = critic.objective()  # 6
                critic.ascend(objective)  # 7
            assessment = critic.assess()
            losses.append(learner.loss(policy, target, assessment))
            metrics.append(assessment.metrics)
        learner.descend(torch.stack(losses).mean(), pace)  # 9 and 10
        problem.reporter.metrics({**_means(metrics), "pace": pace}, undo)
        schedule.observe(_means(metrics)["wasserstein"])
    return learner.undo(), learner.learned_policy()


def _means(metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: fmean(values[name] for values in metrics) for name in metrics[0]}


def _check(problem: Problem, settings: LoopSettings) -> None:
    if problem.target.recorded:
        raise InputError(
            "The methods tail and adversarial act in the target, so it cannot be a recording. "
            "The method auto learns from one."
        )
    if not problem.policies and not problem.source.recorded:
        raise InputError("With no policy, the source must be a recording of demonstrations.")
    if problem.source.recorded and not any(each.steps for each in problem.source.recorded):
        raise InputError("The source's recording holds no steps.")
    channels = max(problem.source.observations.size, problem.target.observations.size)
    if channels > MOST_CHANNELS:
        raise InputError(
            f"The methods tail and adversarial learn a dense map of up to {MOST_CHANNELS} "
            f"channels, but these observations have {channels}."
        )
    differentiable = [isinstance(policy, DifferentiablePolicy) for policy in problem.policies]
    if settings.reward_weight and problem.policies and not any(differentiable):
        raise InputError(
            "reward_weight acts through the policy's log-probabilities, and this policy has none."
        )
