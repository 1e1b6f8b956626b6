"""The learner on a GPU beside the CPU, and what it gains from working while actors collect.

python -m benchmarks.learner [devices] [overlap]
"""

import argparse
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.methods.identify.regression import Network
from tail_dist.methods.problem import Outcome, Problem, SilentReporter, Verdict
from tail_dist.methods.settings import TailSettings
from tail_dist.methods.source.training import train
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.tail import run_tail
from tail_dist.methods.tail.reuse import COLLECTING_ITERATIONS
from tail_dist.rollout.domains import LiveDomain, RecordedDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.requests import Domain
from tail_dist.rollout.runner import Role

CHANNELS, STEPS, ACTIONS = 17, 50, ActionSpec(low=(-1,) * 6, high=(1,) * 6)
SHAPES = ((1, 32), (1, 128), (8, 128), (32, 128))
"""Starts, and episodes in a batch."""
WARM_UP, TIMED = 3, 10
CPU_THREADS = 4
UPDATES = 2000
OVERLAP = TailSettings(explore=1, action_weight=1, reuse=True, max_length=25)
OVERLAP_STARTS = (8, 32)
OVERLAP_ITERATIONS, OVERLAP_BUDGET = 60, 20_000
OVERLAP_EPISODES = OVERLAP_BUDGET // (COLLECTING_ITERATIONS * OVERLAP.max_length)
"""New ones an iteration."""


class Enough(Exception):
    pass


class Clock(SilentReporter):
    """Notes when each iteration ends, and stops the loop after `iterations`."""

    def __init__(self, iterations: int) -> None:
        self.iterations, self.times = iterations, []

    def metrics(self, values, undo=None) -> None:
        self.times.append(time.perf_counter())
        self.undo = undo
        if len(self.times) > self.iterations:
            raise Enough


class Still:
    """A policy that never has to act: the episodes are recorded or random."""

    def act(self, observations, state=None, rng=None):
        return np.sign(observations[:, :1]), None


def walks(count: int, seed: int) -> list[Episode]:
    rng = np.random.default_rng(seed)
    return [
        Episode(rng.normal(size=(STEPS + 1, CHANNELS)).cumsum(0), ACTIONS.sample(rng, STEPS))
        for _ in range(count)
    ]


def iteration_seconds(starts: int, batch: int, device: str) -> float:
    """Between two recordings, so that all the time is the learner's."""
    layout, clock = ObservationLayout.vector(CHANNELS), Clock(WARM_UP + TIMED)
    sides = (RecordedDomain(layout, ACTIONS, walks(batch, seed)) for seed in (0, 1))
    settings = TailSettings(action_weight=1, reuse=True, starts=starts, episodes=batch // 4)
    with suppress(Enough):
        run_tail(Problem([Still()], *sides, STEPS, reporter=clock, device=device), settings, 0)
    return float(np.median(np.diff(clock.times[WARM_UP:])))


def training_seconds(device: str) -> float:
    steps = Transitions.of(walks(400, 0), ACTIONS)
    train(steps, 10, device)
    start = time.perf_counter()
    train(steps, UPDATES, device)
    return time.perf_counter() - start


def estimator_seconds(device: str) -> float:
    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(30_000, 250)), rng.normal(size=(30_000, 30))
    start = time.perf_counter()
    Network(250, 30, device).train(inputs, outputs)
    return time.perf_counter() - start


def report_devices() -> None:
    if not torch.cuda.is_available():
        print("devices: not measured. It needs a CUDA device.")
        return
    torch.set_num_threads(CPU_THREADS)
    print(f"{torch.cuda.get_device_name()} beside {CPU_THREADS} CPU threads")
    jobs = {
        f"an iteration, {starts} starts × {batch} episodes": partial(
            iteration_seconds, starts, batch
        )
        for starts, batch in SHAPES
    }
    jobs[f"the dynamics model, {UPDATES} updates"] = training_seconds
    jobs["an estimator's network"] = estimator_seconds
    for name, job in jobs.items():
        cpu, gpu = job("cpu"), job("cuda")
        print(f"  {name:42} CPU {cpu * 1e3:6.0f} ms  GPU {gpu * 1e3:6.0f} ms  {cpu / gpu:.1f}×")


class Waiting(gym.Wrapper):
    """Waits before each episode, as hardware does."""

    def __init__(self, seconds: float) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        self._seconds = seconds

    def reset(self, **arguments):
        time.sleep(self._seconds)
        return self.env.reset(**arguments)


def timed_loop(problem: Problem, starts: int, in_turns: bool) -> Outcome:
    """Runs in the learner's actor. With `in_turns`, it waits for every collection at once."""
    clock, waits = Clock(WARM_UP + OVERLAP_ITERATIONS), []

    def collect(submit, requests):
        start, episodes = time.perf_counter(), submit(requests)()
        if len(clock.times) > WARM_UP:
            waits.append(time.perf_counter() - start)
        return episodes

    for domain in (problem.source, problem.target) if in_turns else ():
        domain.collect = partial(collect, domain.submit)
        domain.submit = partial(Domain.submit, domain)
    settings = replace(OVERLAP, starts=starts)
    with suppress(Enough):
        run_tail(replace(problem, reporter=clock), settings, problem.target.steps_left())
    total = clock.times[-1] - clock.times[WARM_UP]
    seconds = {"all": total, "collecting": sum(waits), "learning": total - sum(waits)}
    means = {name: each / OVERLAP_ITERATIONS for name, each in seconds.items()}
    return Outcome(clock.undo, Verdict.FAILED, evidence={"seconds": means})


def overlap_run(starts: int, waiting: float, in_turns: bool) -> tuple[dict[str, float], np.ndarray]:
    """Seconds an iteration, and the last map's weights. Episodes go through a ledger's files."""
    from tail_dist.cluster.settings import ClusterSettings
    from tail_dist.job.engines import ray_engine

    environments = {
        "source": (partial(Waiting, 0), Role.SOURCE),
        "target": (partial(Waiting, waiting), Role.TARGET),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        ray_engine(environments, ClusterSettings(learner_cpus=1), 1, 1) as engine,
    ):
        engine.use_policies([Still()])
        source, target = map(engine.pool, environments)
        spaces = target.observations, target.actions
        ledger = StoredLedger(Path(folder), *spaces, [Still()], 3, OVERLAP_BUDGET, lambda _: None)
        domains = LiveDomain(source), LiveDomain(target, OVERLAP_BUDGET, ledger=ledger)
        method = partial(timed_loop, starts=starts, in_turns=in_turns)
        outcome = engine.learn(method, lambda: Problem([Still()], *domains, 200))
    return outcome.evidence["seconds"], outcome.undo.transform.weight


def report_overlap() -> None:
    from tail_dist.cluster.embedded import ray_session

    with ray_session(cpus=4):
        for starts in OVERLAP_STARTS:
            compare_overlap(starts)


def compare_overlap(starts: int) -> None:
    quick, _ = overlap_run(starts, 0, in_turns=True)
    waiting = max(quick["learning"] - quick["collecting"], 0) / OVERLAP_EPISODES
    turns, first = overlap_run(starts, waiting, in_turns=True)
    together, second = overlap_run(starts, waiting, in_turns=False)
    if not np.array_equal(first, second):
        raise SystemExit("Overlapping changed the map.")
    times = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in turns.items())
    print(f"{starts} starts, an iteration in turns: {times}")
    print(f"  overlapped: {together['all'] * 1e3:.0f} ms, {turns['all'] / together['all']:.2f}×")


def main() -> None:
    parts = {"devices": report_devices, "overlap": report_overlap}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    for part in chosen or parts:
        parts[part]()


if __name__ == "__main__":
    main()
