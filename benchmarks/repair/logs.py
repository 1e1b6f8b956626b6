"""Repairs from recordings, with no live step in the target."""

import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from benchmarks.repair.tasks import Bench, MakeEnv
from tail_dist.envs.distortions import distort, truth
from tail_dist.methods.problem import Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import MethodSettings
from tail_dist.rollout.domains import LiveDomain, RecordedDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

LOGGED_TASKS = ("CartPole", "Hopper", "HalfCheetah")
FAILING_POLICY, RANDOM_ACTIONS = LOGS = ("failing policy, simulator", "two random logs")
LOG_STEPS = 5000
ACTION_NOISE = 0.2
"""As `tail-dist record` adds by default."""


@dataclass(frozen=True)
class Logged:
    task: str
    log: str
    seed: int

    def run(self, bench: Bench) -> dict[str, object]:
        def make_target():
            return distort(bench.make_source(), [{"kind": "wiring", "seed": self.seed}])

        target = self._record(bench, make_target, Role.TARGET)
        with bench.open_source() as source:
            if self.log == RANDOM_ACTIONS:
                source = self._record(bench, bench.make_source, Role.SOURCE)
            horizon = max((each.steps for each in source.recorded), default=bench.horizon)
            started = time.process_time()
            problem = Problem([bench.policy], source, target, horizon, self.seed, cache=bench.cache)
            outcome = run_method(problem, MethodSettings())
            seconds = time.process_time() - started
        with closing(make_target()) as env:
            map_error = bench.map_error(outcome.undo, truth(env))
        return {
            "verdict": outcome.verdict,
            "reasons": outcome.reasons,
            "seconds": seconds,
            "map_error": map_error,
            "recovery": bench.recovery(make_target, outcome.undo, episodes=20),
        }

    def _record(self, bench: Bench, make_env: MakeEnv, role: Role) -> RecordedDomain:
        rng, episodes = np.random.default_rng([self.seed, role is Role.TARGET]), []
        with closing(Runner(make_env, role, [bench.policy])) as runner:
            domain = LiveDomain(LocalPool(runner), LOG_STEPS, rewards=False)
            while length := min(bench.horizon, domain.steps_left()):
                behaviour = Drive(0, action_noise=ACTION_NOISE)
                if self.log == RANDOM_ACTIONS:
                    behaviour = Script(domain.actions.sample(rng, length))
                episodes += domain.collect([EpisodeRequest.draw(behaviour, length, rng)])
        return RecordedDomain(domain.observations, domain.actions, episodes)
