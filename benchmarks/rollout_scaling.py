"""How collecting target episodes scales with rollout actors, and where the learner limits it.

    python -m benchmarks.rollout_scaling [simulator] [hardware] [replays] [learner]

Target episodes take the path of a real run: the step ledger, and its files on disk.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from tail_dist.cluster.embedded import ray_session
from tail_dist.cluster.placement import place
from tail_dist.cluster.rollouts import RolloutActors
from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.sources import SourceActors
from tail_dist.cluster.threads import threads_limited
from tail_dist.config import environment
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

STEP_SECONDS = 0.01
REPEATS = 3
make_simulator = environment("HalfCheetah-v5").maker()


class Waiting(gym.Wrapper):
    """Waits for each step, as hardware does."""

    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


def make_hardware() -> gym.Env:
    return Waiting(gym.make("Pendulum-v1"))


def steps_per_second(
    make_env: Callable[[], gym.Env], workers: int, count: int, steps: int
) -> float:
    """The median of several collections of `count` episodes, after one that opens the targets."""
    settings, rng = ClusterSettings(), np.random.default_rng(0)
    environments = {"target": (make_env, Role.TARGET)}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(RolloutActors(environments, place(settings, workers), workers)) as actors,
    ):
        pool = actors.pool("target")
        ledger = StoredLedger(
            Path(folder), pool.observations, pool.actions, [], 1, 10**9, lambda _: None
        )
        domain = LiveDomain(pool, ledger=ledger)

        def rate(episodes: int) -> float:
            scripts = [Script(pool.actions.sample(rng, steps)) for _ in range(episodes)]
            requests = [EpisodeRequest.draw(script, steps, rng) for script in scripts]
            start = time.perf_counter()
            taken = sum(episode.steps for episode in domain.collect(requests))
            return taken / (time.perf_counter() - start)

        rate(workers)
        return float(np.median([rate(count) for _ in range(REPEATS)]))


def compare(name: str, make_env: Callable[[], gym.Env], many: int, count: int, steps: int) -> None:
    one = steps_per_second(make_env, 1, count, steps)
    several = steps_per_second(make_env, many, count * many, steps)
    print(f"{name}: 1 actor {one:,.0f} steps/s, {many} actors {several:,.0f}: {several / one:.2f}×")


def replays(name: str = "HalfCheetah-v5", count: int = 1000, steps: int = 25) -> None:
    """Short scripts in the source, as a search asks for them. The ways take turns."""
    make_env, rng = environment(name).maker(), np.random.default_rng(0)
    env, runner = make_env(), Runner(make_env, Role.SOURCE)
    scripts = [Script(runner.actions.sample(rng, steps)) for _ in range(count)]
    requests = [EpisodeRequest.draw(script, steps, rng) for script in scripts]

    def bare_loop(requests: list[EpisodeRequest]) -> None:
        for request in requests:
            env.reset(seed=request.seed)
            for action in request.behaviour.actions:
                env.step(action)

    ways = {"a bare loop": bare_loop, "in process": LiveDomain(LocalPool(runner)).collect}
    with ExitStack() as stack:
        for workers in (1, 2):
            placement = place(ClusterSettings(), 0)
            actors = SourceActors({"source": (make_env, Role.SOURCE)}, placement, workers)
            domain = LiveDomain(stack.enter_context(closing(actors)).pool("source"))
            while domain.pool.size < workers:
                domain.collect(requests[:100])
            ways[f"{workers} source actors"] = domain.collect
        seconds = {way: [] for way in ways}
        for _ in range(2 * REPEATS):
            for way, collect in ways.items():
                start = time.perf_counter()
                collect(requests)
                seconds[way].append(time.perf_counter() - start)
    for way, taken in seconds.items():
        print(f"{name}, {steps} steps, {way}: {count / min(taken):,.0f} replays/s")


class Clocked(LiveDomain):
    seconds = 0.0

    def collect(self, requests):
        start = time.perf_counter()
        episodes = super().collect(requests)
        self.seconds += time.perf_counter() - start
        return episodes


def learner_limit() -> None:
    """Split Algorithm 1's time. The learner's share does not shrink with more actors."""
    from tail_dist.methods.problem import Problem
    from tail_dist.methods.settings import TailSettings
    from tail_dist.methods.tail import run_tail
    from tail_dist.policies.loading import load_policy

    weights = np.random.default_rng(0).normal(size=(17, 6))
    runners = [Runner(make_simulator, role) for role in (Role.SOURCE, Role.TARGET)]
    policy = load_policy(
        lambda x: np.tanh(x @ weights), runners[0].observations, runners[0].actions
    )
    for runner in runners:
        runner.policies = [policy]
    with threads_limited(1):
        # The first pass compiles the kernels.
        for steps in (2_000, 100_000):
            source, target = Clocked(LocalPool(runners[0])), Clocked(LocalPool(runners[1]), steps)
            start = time.perf_counter()
            run_tail(Problem([policy], source, target, horizon=1000), TailSettings(), steps)
            learning = time.perf_counter() - start - source.seconds - target.seconds
    per_step = learning / target.steps
    print(
        f"learner: method tail, 17 channels, one thread: {1 / per_step:,.0f} target steps/s. "
        f"That is the pace of {target.seconds / learning:.1f} actors on HalfCheetah, "
        f"or {STEP_SECONDS / per_step:,.0f} on hardware."
    )


PARTS = {
    "simulator": partial(compare, "HalfCheetah", make_simulator, many=2, count=30, steps=1000),
    "hardware": partial(compare, "10 ms a step", make_hardware, many=16, count=4, steps=50),
    "replays": replays,
    "learner": learner_limit,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    with ray_session():
        for part in parser.parse_args().parts or PARTS:
            PARTS[part]()
