"""One run of `adapt` on a faulty robot, and its score."""

import json
import resource
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import tail_dist
from benchmarks.robots.faults import GROUP_OF, Made, is_right, make_faults
from benchmarks.robots.robots import ROBOTS, Zoo
from tail_dist.config import make_config
from tail_dist.envs.distortions import distort
from tail_dist.episodes.stored import atomic_path
from tail_dist.maps import UndoMap
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.horizon import find_horizon
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner

LOG_ROWS = (15, 100)
"""A log ends at the fall, but has at least and at most this many rows."""
MakeEnv = Callable[[], gym.Env]


@dataclass(frozen=True)
class Case:
    robot: str
    fault: str
    mode: str
    seed: int

    @property
    def name(self) -> str:
        return "-".join(map(str, asdict(self).values()))

    @property
    def cap(self) -> int:
        return 2000 if GROUP_OF[self.fault] in ("single", "together", "healthy") else 3000

    @property
    def applies(self) -> bool:
        if isinstance(robot := ROBOTS[self.robot], Zoo):
            return self.fault in robot.faults
        has_linvel = self.robot in ("go1", "g1")
        return self.fault != "dead_speeds" and (has_linvel or "linvel" not in self.fault)

    def run(self, folder: Path, results: Path, episodes: int, cache: Path | None) -> dict:
        """Call it in a fresh process, whose peak memory is then that of `adapt`."""
        settings, out = ROBOTS[self.robot].settings(folder), results / "runs" / self.name
        bench = Bench(settings, episodes, results / "returns" / self.robot)
        with closing(bench.make_source()) as source:
            faults = make_faults(self.fault, source.unwrapped, self.seed)
        gap = [] if isinstance(ROBOTS[self.robot], Zoo) else [{"kind": "gap", "seed": self.seed}]
        specs = [*gap, *(made.spec for made in faults)]
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)

        cost = Cost()
        target: MakeEnv | Path = lambda: Watched(bench.target(specs), cost)  # noqa: E731
        if self.mode == "log":
            bench.log(target(), self.seed).to_csv(target := out / "log.csv", index=False)
        options = {"workers": 0, "tracking": False, "progress": False, "cache": cache or False}
        started, undo = time.process_time(), None
        try:
            result = tail_dist.adapt(
                **settings, **options, target=target, target_steps=self.cap, seed=self.seed, out=out
            )
            undo = result.undo
            found = {"verdict": result.verdict, "reasons": result.reasons}
            found |= {"changes": result.changes, "right": is_right(result.changes, faults)}
        except Exception as error:
            # It stays in the tables, and is scored with no map.
            found = {"verdict": "error", "reasons": [repr(error)], "changes": [], "right": False}
        row = asdict(self) | found | asdict(cost)
        row |= {
            "seconds": time.process_time() - started,
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
            "is_identity": undo is not None and undo.is_identity,
            "distortions": specs,
        }
        return row | bench.score(undo, gap, faults)


@dataclass
class Cost:
    steps: int = 0
    resets: int = 0
    falls: int = 0
    largest_action: float = 0.0


class Watched(gym.Wrapper):
    """Counts what is done to the target, and withholds its reward and its info."""

    def __init__(self, env: gym.Env, cost: Cost) -> None:
        super().__init__(env)
        self.cost = cost

    def reset(self, **options):
        self.cost.resets, self._fell = self.cost.resets + 1, False
        return self.env.reset(**options)[0], {}

    def step(self, action):
        observation, _, fell, ended, _ = self.env.step(action)
        self.cost.steps += 1
        self.cost.falls += bool(fell) and not self._fell
        self._fell |= bool(fell)
        self.cost.largest_action = max(self.cost.largest_action, float(np.abs(action).max()))
        return observation, 0.0, fell, ended, {}


class Bench:
    """A source and its policy. Returns that several cases share are kept in `folder`."""

    def __init__(self, settings: dict, episodes: int, folder: Path) -> None:
        config = make_config(settings)
        self.make_source, self.episodes, self.folder = config.source.maker(), episodes, folder
        with closing(Runner(self.make_source, Role.SOURCE)) as runner:
            self.actions = runner.actions
            self.policy = config.policy[0].load(runner.observations, runner.actions)
            runner.policies = [self.policy]
            self.horizon = find_horizon(runner)

    def target(self, specs: Sequence[dict]) -> gym.Env:
        return distort(self.make_source(), specs)

    def log(self, target: gym.Env, seed: int) -> pd.DataFrame:
        """What a deploy script would write: the time, the observation and the action sent."""
        observation, _ = target.reset(seed=len(Role) * seed + Role.TARGET)
        rows, state, fell = [], None, False
        while len(rows) < LOG_ROWS[0 if fell else 1]:
            [action], state = self.policy.act(observation[None].astype(float), state, None)
            rows.append([target.unwrapped.dt * len(rows), *observation, *action])
            observation, _, has_fallen, _, _ = target.step(action)
            fell |= has_fallen
        columns = [f"obs_{at}" for at in range(len(observation))]
        columns += [f"action_{at}" for at in range(len(action))]
        return pd.DataFrame(rows, columns=["time", *columns])

    def score(self, undo: UndoMap | None, gap: list[dict], faults: Sequence[Made]) -> dict:
        """The reference is the healthy driver on the same physics, from the same resets."""
        physics = gap + [made.spec for made in faults if made.kind == "physics"]
        specs = gap + [made.spec for made in faults]
        source, reference = self._kept([], "policy"), self._kept(physics, "policy")
        random = np.mean(self._kept([], "random")["returns"])
        is_reference = specs == physics and (undo is None or undo.is_identity)
        adapted = reference if is_reference else self._run(specs, "policy", undo)
        gains, full = (np.array(each["returns"]) - random for each in (adapted, reference))
        recovery = gains.mean() / full.mean()
        return {
            "recovery": recovery,
            # Of a ratio of paired means, to first order.
            "recovery_error": pd.Series(gains - recovery * full).sem() / abs(full.mean()),
            "of_source": gains.mean() / (np.mean(source["returns"]) - random),
            "healthy_of_source": full.mean() / (np.mean(source["returns"]) - random),
            "policy_largest_action": source["largest_action"],
        }

    def _kept(self, physics: list[dict], actor: str) -> dict:
        words = [actor, self.episodes, *(value for spec in physics for value in spec.values())]
        path = self.folder / f"{'-'.join(map(str, words))}.json"
        if not path.exists():
            save(path, self._run(physics, actor))
        return json.loads(path.read_text())

    def _run(self, specs: list[dict], actor: str, undo: UndoMap | None = None) -> dict:
        def request(seed: int) -> EpisodeRequest:
            script = Script(self.actions.sample(np.random.default_rng(seed), self.horizon))
            return EpisodeRequest(script if actor == "random" else drive, self.horizon, seed)

        drive = Drive(0, undo)
        with closing(Runner(partial(self.target, specs), Role.SCORER, [self.policy])) as runner:
            runs = LiveDomain(LocalPool(runner)).collect(list(map(request, range(self.episodes))))
        return {
            "returns": [run.rewards.sum() for run in runs],
            "largest_action": max(np.abs(run.actions).max() for run in runs),
        }


def save(path: Path, row: dict) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(row))
