"""The benchmark's tasks, and running one case on one of them."""

import hashlib
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.repair.linear import linear_policy
from tail_dist.envs.distortions import Truth, distort
from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Outcome, Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import MethodSettings
from tail_dist.methods.source.knowledge import WAVE
from tail_dist.policies.loading import load_policy
from tail_dist.report.scoring import mean_return
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

MakeEnv = Callable[[], gym.Env]


@dataclass(frozen=True)
class Task:
    id: str
    policy: str | None
    """The public policy's file. With none, a linear policy is trained."""
    episodes: int
    """Evaluation resets: more where one episode's return varies more."""
    curve_episodes: int = 20
    has_masses: bool = False


TASKS = {
    "CartPole": Task("CartPole-v1", "ppo-CartPole-v1.zip", 20),
    "Pendulum": Task("Pendulum-v1", "sac-Pendulum-v1.zip", 20),
    "LunarLander": Task("LunarLander-v3", "ppo-LunarLander-v2.zip", 100),
    "BipedalWalker": Task("BipedalWalker-v3", "ppo-BipedalWalker-v3.zip", 300, 300),
    "Hopper": Task("Hopper-v5", "ppo-Hopper-v3.zip", 40, has_masses=True),
    "HalfCheetah": Task("HalfCheetah-v5", "sac-HalfCheetah-v3.zip", 20, has_masses=True),
    # Held out: no failure on these may prompt a change.
    "DoublePendulum": Task("InvertedDoublePendulum-v5", None, 100, has_masses=True),
    "Swimmer": Task("Swimmer-v5", None, 20, has_masses=True),
}


class RememberingSource(LiveDomain):
    """Every run asks the source for the same training episodes, so simulate them once.

    Box2D's episodes depend on earlier ones. So those get environments of their own, as each run
    does, and a run comes out the same whatever ran before it.
    """

    def __init__(self, open_runner: Callable[[], Runner], known: dict[bytes, list[Episode]]):
        super().__init__(LocalPool(runner := open_runner()))
        self.close = runner.close
        self._open_runner, self._known = open_runner, known

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        if len(requests) != WAVE or any(
            type(getattr(each.behaviour, "policy", 0)) is not int for each in requests
        ):
            return super().collect(requests)
        key = hashlib.sha256(pickle.dumps(list(requests))).digest()
        if key not in self._known:
            with closing(self._open_runner()) as runner:
                self._known[key] = LiveDomain(LocalPool(runner)).collect(requests)
        return self._known[key]


class WatchedTarget(LiveDomain):
    """Keeps the episodes, so that the scorer knows which channels moved."""

    def __init__(self, pool: LocalPool, budget: int) -> None:
        super().__init__(pool, budget, rewards=False)
        self.episodes: list[Episode] = []

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        episodes = super().collect(requests)
        self.episodes += episodes
        return episodes


class Bench:
    """One source and its policy, with the scorer's baselines kept between cases."""

    def __init__(self, make_source: MakeEnv, policy: object, episodes: int, cache: Path) -> None:
        self.make_source, self.episodes, self.cache = make_source, episodes, cache
        with closing(Runner(make_source, Role.SOURCE)) as runner:
            self.observations, self.actions = runner.observations, runner.actions
        self.policy = load_policy(policy, self.observations, self.actions)
        with closing(make_source()) as env:
            self.horizon = env.spec.max_episode_steps
        self._returns: dict[tuple[str, int], float] = {}
        self._waves: dict[bytes, list[Episode]] = {}

    def open_source(self) -> closing[RememberingSource]:
        opener = partial(Runner, self.make_source, Role.SOURCE, [self.policy])
        return closing(RememberingSource(opener, self._waves))

    @classmethod
    def of(cls, task: Task, policies: Path, cache: Path) -> "Bench":
        policy = policies / task.policy if task.policy else linear_policy(task.id, cache)
        return cls(lambda: gym.make(task.id), policy, task.episodes, cache)

    def adapt(
        self, make_target: MakeEnv, steps: int, seed: int, method: str = "auto"
    ) -> tuple[Outcome, dict[str, object]]:
        """Adapt to a target whose rewards are withheld. Gives the outcome and what it cost."""
        started = time.process_time()
        with (
            closing(Runner(make_target, Role.TARGET, [self.policy])) as runner,
            self.open_source() as source,
        ):
            target = WatchedTarget(LocalPool(runner), steps)
            problem = Problem([self.policy], source, target, self.horizon, seed, cache=self.cache)
            outcome = run_method(problem, MethodSettings(method))
        seen = np.concatenate([episode.observations for episode in target.episodes])
        return outcome, {
            "steps_off_rest": (seen != np.median(seen, axis=0)).sum(axis=0).tolist(),
            "verdict": outcome.verdict,
            "target_steps": target.steps,
            "seconds": time.process_time() - started,
            "family": type(outcome.undo.transform).__name__,
            "reasons": outcome.reasons,
            "evidence": outcome.evidence,
            "undetermined": outcome.findings.undetermined,
        }

    def recovery(
        self,
        make_target: MakeEnv,
        undo: UndoMap | None,
        physics: Sequence[dict] = (),
        episodes: int | None = None,
    ) -> float:
        """`physics` lists the changes that remain behind the exact inverse, for the reference."""
        episodes, key = episodes or self.episodes, repr(physics)
        if (key, episodes) not in self._returns:
            behind_inverse = self.run(lambda: distort(self.make_source(), physics), None, episodes)
            self._returns[key, episodes] = mean_return(behind_inverse)
        adapted = mean_return(self.run(make_target, undo, episodes))
        return (adapted - self._random_return) / (
            self._returns[key, episodes] - self._random_return
        )

    def map_error(self, undo: UndoMap, true: Truth) -> float:
        misses = undo.transform(true.forward(self.states)) - self.states
        return float(np.sqrt(np.mean((misses / self.states.std(axis=0)) ** 2)))

    def run(self, make_env: MakeEnv, undo: UndoMap | None, episodes: int) -> list[Episode]:
        requests = [EpisodeRequest(Drive(0, undo), self.horizon, seed) for seed in range(episodes)]
        return self._scored(make_env, requests)

    @cached_property
    def states(self) -> np.ndarray:
        """(states, channels): what the policy sees in the source."""
        return np.concatenate([each.observations for each in self.run(self.make_source, None, 20)])

    @cached_property
    def _random_return(self) -> float:
        rng, horizon, actions = np.random.default_rng(0), self.horizon, self.actions
        scripts = [Script(actions.sample(rng, horizon)) for _ in range(20)]
        requests = [EpisodeRequest(script, horizon, seed) for seed, script in enumerate(scripts)]
        return mean_return(self._scored(self.make_source, requests))

    def _scored(self, make_env: MakeEnv, requests: list[EpisodeRequest]) -> list[Episode]:
        with closing(Runner(make_env, Role.SCORER, [self.policy])) as runner:
            return LiveDomain(LocalPool(runner)).collect(requests)
