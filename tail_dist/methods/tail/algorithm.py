"""Algorithm 1. The transport form and the adversarial form differ only in their critic."""

from collections.abc import Callable
from statistics import fmean

import torch

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.methods.frames.formats import matching_formats
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import AdversarialSettings, LoopSettings, TailSettings
from tail_dist.methods.tail.critics import Critic, Discriminator, TransportCritic
from tail_dist.methods.tail.frames import feature_count
from tail_dist.methods.tail.learner import Learner
from tail_dist.methods.tail.reuse import ReusingSampler
from tail_dist.methods.tail.sampling import LEAST_STEPS, Sampler
from tail_dist.methods.tail.schedule import Schedule
from tail_dist.methods.tail.snapshots import Snapshots
from tail_dist.policies.protocol import DifferentiablePolicy, Policy

FLOOR_ROUNDS = 20
"""The first half warms the critic up."""
MOST_CHANNELS = 2048
"""A dense map on more channels than this would fill the memory long before it was learned."""


NewCritic = Callable[[int, int, ActionSpec], Critic]
"""From a seed, the number of maps, and the range of the policy's actions."""


def run_tail(problem: Problem, settings: TailSettings, steps: int) -> tuple[UndoMap, Policy | None]:
    """Learn the map in at most `steps` target steps, and the policy if the problem has none."""

    def potentials(seed: int, maps: int, actions: ActionSpec) -> Critic:
        return TransportCritic(settings, _features(problem), seed, problem.device, maps, actions)

    return algorithm_1(problem, settings, steps, potentials)


def run_adversarial(
    problem: Problem, settings: AdversarialSettings, steps: int
) -> tuple[UndoMap, Policy | None]:
    """`run_tail`, with section 3.3's discriminator in the potentials' place."""

    def discriminator(seed: int, maps: int, _: ActionSpec) -> Critic:
        channels, actions = _features(problem), problem.source.actions
        return Discriminator(settings, channels, seed, problem.device, maps, actions)

    return algorithm_1(problem, settings, steps, discriminator)


def algorithm_1(
    problem: Problem, settings: LoopSettings, steps: int, new_critic: NewCritic
) -> tuple[UndoMap, Policy | None]:
    """The numbers are the paper's lines. Each policy has its own critic, and all share the map."""
    _check(problem, settings, min(steps, problem.target.steps_left()))
    problem.reporter.phase("Matching the target's episodes to the source's")
    sampler = (ReusingSampler if settings.reuse else Sampler)(problem, settings, steps)  # 1
    learner = Learner(problem, settings, sampler)  # 2
    seeds = range(problem.seed, problem.seed + len(sampler.source))
    critics = [new_critic(seed, settings.starts, sampler.actions) for seed in seeds]  # 2
    schedule = Schedule(settings.patience, _floor(sampler, learner, new_critic, settings))
    snapshots = Snapshots(problem.checkpoints, [sampler, learner, schedule, *critics])
    snapshots.restore()
    while not (schedule.done or sampler.exhausted):  # 3
        undo, pace = learner.undo(), schedule.pace(sampler.share_left)
        samples = sampler.draw(undo, learner.learned_policy())  # 4
        if not all(episode.steps for _, episodes in samples for episode in episodes):
            break  # A cap or the user held part of the batch back.
        losses, critiques = [], []
        for group, (critic, (source, episodes)) in enumerate(zip(critics, samples, strict=True)):
            target = learner.mapped(episodes)
            critic.compare(learner.as_is(source), target)
            for _ in range(settings.critic_steps):  # 5
                objective = critic.objective()  # 6
                critic.ascend(objective)  # 7
            critiques.append(critic.assess())
            losses.append(learner.loss(group, target, critiques[-1]))
        learner.descend(torch.stack(losses).mean(), pace)  # 9 and 10
        means = learner.rank(critiques)
        problem.reporter.metrics({**means, "wasserstein_floor": schedule.floor, "pace": pace}, undo)
        schedule.observe(means["wasserstein"])
        snapshots.tick()
    sampler.settle()
    return learner.undo(), learner.learned_policy()


def _features(problem: Problem) -> int:
    """The width of what a critic sees of an observation."""
    source, target = problem.source.observations, problem.target.observations
    return feature_count(matching_formats(source, target)[0]) if source.has_image else source.size


def _floor(
    sampler: Sampler, learner: Learner, new_critic: NewCritic, settings: LoopSettings
) -> float:
    """The distance that a perfect map would leave: that of the source to itself."""
    distances = []
    for group in range(len(sampler.source)):
        critic = new_critic(group, 1, sampler.actions)
        for round_ in range(FLOOR_ROUNDS):
            critic.compare(*map(learner.as_is, sampler.draw_alike(group)))
            for _ in range(settings.critic_steps):
                critic.ascend(critic.objective())
            if round_ >= FLOOR_ROUNDS // 2:
                distances += critic.assess().metrics["wasserstein"]
    return fmean(distances)


def _check(problem: Problem, settings: LoopSettings, steps: int) -> None:
    if problem.target.recorded and not settings.reuse:
        raise InputError(
            "The methods tail and adversarial act in the target, so it cannot be a recording "
            "unless their setting reuse is true. The method auto learns from one."
        )
    least = LEAST_STEPS * max(len(problem.policies), 1)
    if steps < least and not problem.target.recorded:
        raise InputError(
            f"The methods tail and adversarial need {least} target steps to learn from, and "
            f"usually tens of thousands, but have {steps}. Raise target_steps."
        )
    if not problem.policies and not problem.source.recorded:
        raise InputError("With no policy, the source must be a recording of demonstrations.")
    for name, domain in (("source", problem.source), ("target", problem.target)):
        if domain.recorded and not any(each.steps for each in domain.recorded):
            raise InputError(f"The {name}'s recording holds no steps.")
    if settings.explore and problem.source.recorded:
        raise InputError("explore takes random actions in the source, so it cannot be a recording.")
    channels = max(problem.source.observations.size, problem.target.observations.size)
    if channels > MOST_CHANNELS and not problem.source.observations.has_image:
        raise InputError(
            f"The methods tail and adversarial learn a dense map of up to {MOST_CHANNELS} "
            f"channels, but these observations have {channels}."
        )
    differentiable = [isinstance(policy, DifferentiablePolicy) for policy in problem.policies]
    if settings.reward_weight and problem.policies and not any(differentiable):
        raise InputError(
            "reward_weight acts through the policy's log-probabilities, and this policy has none."
        )
