"""Running and scoring one cell. The source's episodes and the baselines serve every cell."""

import pickle
import resource
import time
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.pixels import tasks
from benchmarks.pixels.faults import BUDGETS, SCENE_STEPS, distortions
from benchmarks.pixels.scenes import SCENES, STEPS
from tail_dist.envs.opening import open_distorted
from tail_dist.maps.explain import explain
from tail_dist.maps.storage import save_map
from tail_dist.methods.problem import Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import MethodSettings
from tail_dist.policies.loading import load_policy
from tail_dist.report.scoring import mean_return, true_map
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

HORIZON = 40
STEPS_A_FRAME = 0.8
"""Budgets are in frames, and every reset shows one too."""
EPISODES, NAIVE_EPISODES = 100, 20
SCENE_EPISODES = {"pong": 4, "breakout": 4, "racing": 3, "table": 30, "two cameras": 30}


class RememberingSource(LiveDomain):
    """Most of the method's source requests do not depend on the cell."""

    def __init__(self, pool):
        super().__init__(pool)
        self._known = {}
        self.spared = 0.0
        """The CPU seconds that the remembered episodes would have taken again."""

    def collect(self, requests):
        if any(getattr(each.behaviour, "undo", None) for each in requests):
            return super().collect(requests)
        key = pickle.dumps(requests)
        if key in self._known:
            self.spared += self._known[key][1]
        else:
            start = time.process_time()
            self._known[key] = super().collect(requests), time.process_time() - start
        return self._known[key][0]


class Goal:
    """A task with one of its goals, and the policy for it."""

    def __init__(self, task: str, cache: Path, other_goal: bool):
        self.task, self.horizon = task, STEPS.get(task, HORIZON)
        self.count = SCENE_EPISODES.get(task, EPISODES)
        if task in SCENES:
            self.make, policy = SCENES[task]
        else:
            self.make = partial(tasks.TASKS[task], other_goal)
            policy = tasks.policy(task, cache, other_goal).path
        spaces = Runner(self.make, Role.SOURCE)
        self.policy = load_policy(policy, spaces.observations, spaces.actions)

    def runner(self, specs, role):
        return Runner(partial(open_distorted, self.make, {}, specs), role, [self.policy])

    def pool(self, specs, role):
        return LocalPool(self.runner(specs, role))

    @cached_property
    def source(self):
        return RememberingSource(self.pool([], Role.SOURCE))

    def episodes(self, specs, undo, count=None):
        seeds = range(count or self.count)
        requests = [EpisodeRequest(Drive(0, undo), self.horizon, seed) for seed in seeds]
        with closing(self.runner(specs, Role.SCORER)) as runner:
            return LiveDomain(LocalPool(runner)).collect(requests)

    @cached_property
    def reference(self):
        """The policy in the undistorted source, which is stricter than behind a lossy inverse."""
        return self.episodes([], None)

    @cached_property
    def random(self):
        domain, rng = LiveDomain(self.pool([], Role.SCORER)), np.random.default_rng(0)
        scripts = [Script(domain.actions.sample(rng, self.horizon)) for _ in range(self.count)]
        return domain.collect([EpisodeRequest(s, self.horizon, n) for n, s in enumerate(scripts)])

    def recovery(self, specs, undo, count=None):
        reference, random = mean_return(self.reference[:count]), mean_return(self.random[:count])
        return (mean_return(self.episodes(specs, undo, count)) - random) / (reference - random)


def run_cell(goals: list[Goal], fault: str, seed: int, method: str, folder: Path) -> dict:
    first, *others = goals
    specs, resets = distortions(fault, first.task, seed), []
    target = LiveDomain(
        first.pool(specs, Role.TARGET),
        SCENE_STEPS if first.task in SCENES else int(STEPS_A_FRAME * BUDGETS[fault]),
        rewards=False,
        observer=lambda requests, _: resets.extend(requests),
    )
    start, spared = time.process_time(), first.source.spared
    problem = Problem([first.policy], first.source, target, first.horizon, seed)
    outcome = run_method(problem, MethodSettings(method))
    seconds, undo = time.process_time() - start + first.source.spared - spared, outcome.undo
    save_map(undo, folder, outcome.findings)
    states = np.concatenate([episode.observations for episode in first.reference])[:200]
    shown = true_map(partial(open_distorted, first.make, {}, specs), first.make).forward(states)
    can_act = undo.source.size == undo.target.size
    return {
        "distortions": specs,
        "verdict": outcome.verdict,
        "reasons": outcome.reasons,
        "explanation": explain(undo, outcome.findings).text(),
        "evidence": outcome.evidence,
        "frames": target.steps + len(resets),
        "exact": np.array_equal(undo.transform(shown), states),
        "recovery": first.recovery(specs, undo),
        "second": others[0].recovery(specs, undo) if others else None,
        "naive": first.recovery(specs, None, min(NAIVE_EPISODES, first.count // 2))
        if can_act
        else None,
        "seconds": seconds,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
