"""How collecting target episodes scales with rollout actors, and where the learner limits it.

    python -m benchmarks.rollout_scaling [simulator] [hardware] [search] [learner]
    python -m benchmarks.rollout_scaling search --robot g1 --robots ROBOTS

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

from benchmarks.robots.cases import Bench
from benchmarks.robots.faults import make_faults
from benchmarks.robots.robots import ROBOTS
from tail_dist.cluster.embedded import ray_session
from tail_dist.cluster.placement import place
from tail_dist.cluster.rollouts import RolloutActors
from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.sources import SourceActors
from tail_dist.cluster.threads import threads_limited
from tail_dist.config import environment
from tail_dist.envs.servos import read_servos
from tail_dist.methods.identify.search import diagnose
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings, TailSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.simulators import Replayer
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

TURNS = 10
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


def search(robot: str, folder: Path) -> None:
    """A whole search for a flipped joint, from one run with a gap.

    A shared machine's speed drifts by a quarter within minutes, so the ways take many turns.
    """
    bench = Bench(ROBOTS[robot].settings(folder), 0, folder)
    [made] = make_faults("flip", bench.make_source().unwrapped, 0)
    target = Runner(
        partial(bench.target, [{"kind": "gap"}, made.spec]), Role.TARGET, [bench.policy]
    )
    log = target.run([EpisodeRequest(Drive(0), 100, 0)])
    local = LiveDomain(LocalPool(Runner(bench.make_source, Role.SOURCE, [bench.policy])))
    servos = read_servos(bench.make_source())
    source = Source(
        Problem([bench.policy], local, local, bench.horizon, servos=servos), SourceSettings()
    )
    ways = {"in process": source.simulator}
    with ExitStack() as stack, threads_limited(1):
        for workers in (1, 2):
            placement = place(ClusterSettings(), 0)
            actors = SourceActors({"source": (bench.make_source, Role.SOURCE)}, placement, workers)
            domain = LiveDomain(stack.enter_context(closing(actors)).pool("source"))
            while domain.pool.size < workers:
                domain.collect([EpisodeRequest(Script(log[0].actions), 10, 0)] * 10)
            ways[f"{workers} source actors"] = Replayer(domain, source.structure)
        seconds, found = {way: [] for way in ways}, set()
        for _ in range(TURNS):
            for way, simulator in ways.items():
                start = time.perf_counter()
                found.add(diagnose(source, simulator, log).hypothesis)
                seconds[way].append(time.perf_counter() - start)
    one = np.array(seconds["1 source actors"])
    for way, taken in seconds.items():
        print(
            f"{robot}, {way}: {np.mean(taken):.1f} s, {sum(one) / sum(taken):.2f}× "
            f"(single turns {min(one / taken):.2f}× to {max(one / taken):.2f}×)"
        )
    print("The same result each time." if len(found) == 1 else "THE RESULTS DIFFER.")


class Clocked(LiveDomain):
    seconds = 0.0

    def collect(self, requests):
        start = time.perf_counter()
        episodes = super().collect(requests)
        self.seconds += time.perf_counter() - start
        return episodes


def learner_limit() -> None:
    """Split Algorithm 1's time. The learner's share does not shrink with more actors."""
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
    "search": search,
    "learner": learner_limit,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--robot", default="pup", choices=ROBOTS, help="for the search")
    parser.add_argument("--robots", type=Path, default=Path(), help="the public robots' folder")
    options = parser.parse_args()
    parts = PARTS | {"search": partial(search, options.robot, options.robots)}
    with ray_session():
        for part in options.parts or parts:
            parts[part]()
