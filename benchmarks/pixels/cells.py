"""Running and scoring one cell. The source's episodes and the baselines serve every cell."""

import resource
import time
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.pixels import tasks
from benchmarks.pixels.faults import BUDGETS, distortions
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


class RememberingSource(LiveDomain):
    """The method's source requests do not depend on the cell, unless they carry a map."""

    def __init__(self, pool):
        super().__init__(pool)
        self._known = {}

    def collect(self, requests):
        if any(getattr(each.behaviour, "undo", None) for each in requests):
            return super().collect(requests)
        key = tuple((type(each.behaviour), each.seed, each.max_steps) for each in requests)
        if key not in self._known:
            self._known[key] = super().collect(requests)
        return self._known[key]


class Goal:
    """A task with one of its goals, and the policy that was trained for it."""

    def __init__(self, task: str, cache: Path, other_goal: bool):
        self.task, self.make = task, partial(tasks.TASKS[task], other_goal)
        spaces = Runner(self.make, Role.SOURCE)
        path = tasks.policy(task, cache, other_goal).path
        self.policy = load_policy(path, spaces.observations, spaces.actions)

    def pool(self, specs, role):
        return LocalPool(Runner(partial(open_distorted, self.make, {}, specs), role, [self.policy]))

    @cached_property
    def source(self):
        return RememberingSource(self.pool([], Role.SOURCE))

    def episodes(self, specs, undo, count=EPISODES):
        requests = [EpisodeRequest(Drive(0, undo), HORIZON, seed) for seed in range(count)]
        return LiveDomain(self.pool(specs, Role.SCORER)).collect(requests)

    @cached_property
    def reference(self):
        """The policy in the undistorted source, which is stricter than behind a lossy inverse."""
        return self.episodes([], None)

    @cached_property
    def random(self):
        domain, rng = LiveDomain(self.pool([], Role.SCORER)), np.random.default_rng(0)
        scripts = [Script(domain.actions.sample(rng, HORIZON)) for _ in range(EPISODES)]
        return domain.collect([EpisodeRequest(s, HORIZON, n) for n, s in enumerate(scripts)])

    def recovery(self, specs, undo, count=EPISODES):
        reference, random = mean_return(self.reference[:count]), mean_return(self.random[:count])
        return (mean_return(self.episodes(specs, undo, count)) - random) / (reference - random)


def run_cell(first: Goal, second: Goal, fault: str, seed: int, method: str, folder: Path) -> dict:
    specs, resets = distortions(fault, first.task, seed), []
    target = LiveDomain(
        first.pool(specs, Role.TARGET),
        int(STEPS_A_FRAME * BUDGETS[fault]),
        rewards=False,
        observer=lambda requests, _: resets.extend(requests),
    )
    start = time.process_time()
    problem = Problem([first.policy], first.source, target, HORIZON, seed)
    outcome = run_method(problem, MethodSettings(method))
    seconds, undo = time.process_time() - start, outcome.undo
    save_map(undo, folder)
    states = np.concatenate([episode.observations for episode in first.reference])[:200]
    shown = true_map(partial(open_distorted, first.make, {}, specs), first.make).forward(states)
    can_act = undo.source.size == undo.target.size
    return {
        "distortions": specs,
        "verdict": outcome.verdict,
        "reasons": outcome.reasons,
        "explanation": explain(undo).text(),
        "evidence": outcome.evidence,
        "family": undo.transform.family,
        "frames": target.steps + len(resets),
        "exact": np.array_equal(undo.transform(shown), states),
        "recovery": first.recovery(specs, undo),
        "second": second.recovery(specs, undo),
        "naive": first.recovery(specs, None, NAIVE_EPISODES) if can_act else None,
        "seconds": seconds,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
