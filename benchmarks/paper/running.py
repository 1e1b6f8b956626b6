"""Running one case with one seed, and scoring the map that comes of it."""

import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.paper.cases import DEMONSTRATIONS, GRID, HIGH, LOW, Case
from benchmarks.paper.sources import Sources
from tail_dist.envs.distortions import distort
from tail_dist.envs.grid import CELLS
from tail_dist.episodes.stored import atomic_path, check_version
from tail_dist.maps.storage import save_map
from tail_dist.methods.problem import Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.settings import AdversarialSettings, MethodSettings, TailSettings
from tail_dist.methods.tail import run_adversarial, run_tail
from tail_dist.report.scoring import Scorer, mean_return, mean_steps, true_map
from tail_dist.rollout.domains import LiveDomain, RecordedDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner

FORMAT, VERSION = "tail-dist paper result", 1
SAMPLED_EPISODES = 200


class World:
    """A case's two environments, and all that only the scorer may know."""

    def __init__(self, case: Case, seed: int, sources: Sources) -> None:
        self.policies = [sources.policy(case.task, name) for name in case.policies]
        self.make_source = partial(
            gym.make, case.task, **({"slip": case.slip} if case.slip else {})
        )
        self.make_target = lambda: distort(self.make_source(), case.specs(seed))
        self.horizon = self.make_source().spec.max_episode_steps or 50
        self.truth = true_map(self.make_target, self.make_source)
        domains = (self.domain(make, Role.SCORER) for make in (self.make_source, self.make_target))
        self.scorer = Scorer(*domains, self.truth, self.horizon)

    def domain(self, make_env, role: Role, side_by_side: bool = False, **options) -> LiveDomain:
        pool = LocalPool(Runner(make_env, role, self.policies))
        if side_by_side:
            # This target is a simulator, so it may be batched as a source is. It keeps its seeds.
            pool.role = Role.SOURCE
        return LiveDomain(pool, **options)

    def sample(self, domain, drive: Drive, count: int = SAMPLED_EPISODES, first_seed: int = 0):
        seeds = range(first_seed, first_seed + count)
        return domain.collect([EpisodeRequest(drive, self.horizon, seed) for seed in seeds])

    def error(self, undo, states: np.ndarray) -> float:
        """The paper's undo error: the mean of |u(T(s)) - s|² over `states`."""
        misses = undo.transform(self.truth.forward(states)) - states
        return float(np.square(misses).sum(1).mean())


class Curves:
    """A reporter that keeps the three curves of section 4.3, and the error over all cells."""

    def __init__(self, world: World, on_grid: bool) -> None:
        self.world, self.on_grid, self.points, self.steps = world, on_grid, [], 0
        sampled = world.sample(world.scorer.source, Drive(deterministic=False), 20 + 180 * on_grid)
        self.visited = np.concatenate([episode.observations for episode in sampled])

    def observe(self, requests, episodes) -> None:
        self.steps += sum(episode.steps for episode in episodes)
        self.latest_return = mean_return(episodes)

    def phase(self, name) -> None:
        pass

    def metrics(self, values, undo=None) -> None:
        if self.on_grid and "wasserstein_floor" in values:
            point = {"steps": self.steps, "target_return": self.latest_return}
            point["undo_error"] = self.world.error(undo, self.visited)
            self.points.append({**point, **values, "error": self.world.error(undo, CELLS)})


def result_folder(results: Path, case: Case, seed: int) -> Path:
    return results / f"{case.key}-{seed}"


def result_of(case: Case, seed: int, sources: Sources, results: Path) -> dict:
    """The stored result, or else a new one, which is then stored."""
    path = result_folder(results, case, seed) / "result.json"
    if not path.exists():
        undo, measured = run(case, seed, sources)
        save_map(undo, path.parent / "map")
        header = {"format": FORMAT, "version": VERSION, "case": asdict(case), "seed": seed}
        with atomic_path(path) as partial_path:
            partial_path.write_text(json.dumps({**header, **measured}))
    result = json.loads(path.read_text())
    check_version(result, FORMAT, VERSION)
    return result


def run(case: Case, seed: int, sources: Sources):
    world = World(case, seed, sources)
    curves = Curves(world, case.task == GRID)
    source = world.domain(world.make_source, Role.SOURCE)
    if case.demonstrations:
        drive = Drive(deterministic=False)
        shown = world.sample(source, drive, DEMONSTRATIONS, seed * DEMONSTRATIONS)
        shown = [episode.without_rewards() for episode in shown]
        source = RecordedDomain(source.observations, source.actions, shown)
    target = world.domain(
        world.make_target,
        Role.TARGET,
        side_by_side=case.method != "auto",
        budget=case.budget,
        rewards="reward_weight" in case.settings,
        observer=curves.observe,
    )
    policies = [] if case.demonstrations else world.policies
    problem = Problem(policies, source, target, world.horizon, seed, curves, cache=sources.cache)
    verdict = None
    if case.method == "auto":
        outcome = run_method(problem, MethodSettings())
        undo, learned, verdict = outcome.undo, outcome.learned_policy, outcome.verdict
    elif case.method == "tail":
        undo, learned = run_tail(problem, TailSettings(**case.settings), case.budget)
    else:
        undo, learned = run_adversarial(problem, AdversarialSettings(**case.settings), case.budget)
    measured = {"steps": target.steps, "verdict": verdict, "curves": curves.points}
    measured |= _returns(world, undo, learned) | {"family": type(undo.transform).__name__}
    if case.task == GRID:
        measured |= _on_the_grid(world, undo, learned, curves.visited, sources)
    return undo, measured


def _returns(world: World, undo, learned) -> dict:
    """A learned policy is measured against the demonstrator behind the exact inverse."""
    score = world.scorer.score(undo)
    adapted = score.adapted
    if learned is not None:
        adapted = mean_return(replace(world.scorer, policy=learned).in_target(undo))
    span = score.reference - score.random
    recovery = (adapted - score.random) / span if span > 0 else float("nan")
    return {
        "return": adapted,
        "naive return": score.naive,
        "recovery": recovery,
        "map error": score.map_error,
    }


def _on_the_grid(world: World, undo, learned, visited: np.ndarray, sources: Sources) -> dict:
    target = world.scorer.target
    agents = range(len(world.policies)) if learned is None else [learned]
    drives = [Drive(agent, undo, deterministic=False) for agent in agents]
    sampled = [episode for drive in drives for episode in world.sample(target, drive)]
    return {
        "error": world.error(undo, CELLS),
        "visited error": world.error(undo, visited),
        "goal": float(np.mean([episode.terminated for episode in sampled])),
        "length": mean_steps(sampled),
    } | {
        f"{regime} steps": world.sample(target, Drive(sources.policy(GRID, regime), undo), 1)[
            0
        ].steps
        for regime in (LOW, HIGH)
    }
