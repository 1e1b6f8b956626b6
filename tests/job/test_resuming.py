"""Resuming after the target has, or has not, changed."""

import json
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tail_dist
from tail_dist.episodes.files import load_episodes
from tail_dist.errors import InputError
from tail_dist.job.resuming import ResumeRefused, TargetCheck
from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import Cost, StoredLedger
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tests.robots import GRID, QUARTER_TURN, staircase, stored_episodes

adapt = partial(tail_dist.adapt, workers=0, tracking=False, progress=False, out="run", resume=True)


@dataclass
class Rig:
    """A target that can be rewired between attempts. A noisy one also ignores seeds."""

    task: str
    wiring: np.ndarray | float = 1.0
    noise: float = 0.0
    steps: int = 0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __call__(self):
        return _Rigged(gym.make(self.task), self)


class _Rigged(gym.ObservationWrapper):
    def __init__(self, env, rig):
        super().__init__(env)
        self.rig = rig
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, float)

    def reset(self, seed=None, options=None):
        return super().reset(seed=int(self.rig.rng.integers(2**31)) if self.rig.noise else seed)

    def step(self, action):
        self.rig.steps += 1
        return super().step(action)

    def observation(self, seen):
        return np.dot(self.rig.wiring, seen) + self.rig.noise * self.rig.rng.normal(size=len(seen))


@pytest.mark.parametrize("method", ["auto", pytest.param("tail", marks=pytest.mark.slow)])
def test_a_rewired_target_is_refused_and_the_finished_run_is_untouched(method):
    rig = Rig(GRID, QUARTER_TURN)
    run = partial(adapt, staircase, GRID, rig, method=method)
    run(target_steps=600)
    files = {file: file.read_bytes() for file in Path("run").glob("*.json")}
    kept = len(stored_episodes("run"))
    rig.wiring = -QUARTER_TURN
    with pytest.raises(InputError, match="target has changed"):
        run(target_steps=900)
    assert len(stored_episodes("run")) == kept
    assert files == {file: file.read_bytes() for file in files}
    rig.wiring = QUARTER_TURN
    assert run(target_steps=900).target_steps == rig.steps


def test_the_same_target_costs_one_short_episode_and_needs_room_for_it():
    rig = Rig(GRID, QUARTER_TURN)
    first = adapt(staircase, GRID, rig, target_steps=1000)
    with pytest.raises(InputError, match=r"fresh steps.*Raise target_steps to \d+"):
        adapt(staircase, GRID, rig, target_steps=first.target_steps)
    assert rig.steps == first.target_steps
    again = adapt(staircase, GRID, rig, target_steps=1000)
    assert first.target_steps < again.target_steps == rig.steps <= first.target_steps + 12
    assert (again.verdict, again.resets) == ("restored", first.resets + 1)


def test_on_a_noisy_target_a_good_verdict_rests_on_a_whole_fresh_episode(monkeypatch):
    def method(problem, settings):
        """Judges by the end of one episode, where the check does not look."""
        (trial,) = problem.target.collect([EpisodeRequest(Drive(), 50, 0)])
        layout = problem.source.observations
        verdict = Verdict.UNCHANGED if trial.terminated else Verdict.FAILED
        return Outcome(UndoMap(tail_dist.maps.ChannelMap.identity(2), layout, layout), verdict)

    def blind_near_the_goal():
        return gym.wrappers.TransformObservation(rig(), lambda x: x * (x.sum() < limit), None)

    monkeypatch.setattr("tail_dist.job.adaptation.run_method", method)
    rig, limit = Rig(GRID, noise=0.05), np.inf
    assert adapt(staircase, GRID, blind_near_the_goal).verdict == "unchanged"
    limit = 9.5
    assert adapt(staircase, GRID, blind_near_the_goal).verdict == "failed"


def swing(seen):
    return np.clip(seen[:, 2:] * (1 - seen[:, :1]) - 4 * seen[:, 1:2] * (seen[:, :1] > 0.8), -2, 2)


def balance(seen):
    return (seen @ [0.1, 0.3, 5, 1] > 0) * 1


def is_refused(folder, rig, policy, driven, wiring):
    """Whether the check refuses a dozen probes or episodes of the policy, after a rewiring."""
    runner, rng = Runner(rig, Role.TARGET), rig.rng
    spaces = runner.observations, runner.actions
    runner.policies = [load_policy(policy, *spaces)]
    behaviours = [Drive() if driven else Script(runner.actions.sample(rng, 25)) for _ in range(12)]
    requests = [EpisodeRequest.draw(each, 25, rng) for each in behaviours]
    for _ in range(2):
        ledger = StoredLedger(
            folder, *spaces, runner.policies, spaces[0].size, 1000, lambda _: None
        )
        domain = LiveDomain(LocalPool(runner), 1000, ledger=ledger)
        domain.collect(requests)
        rig.wiring = wiring
    try:
        TargetCheck()(domain, ledger)
    except ResumeRefused:
        return True
    finally:
        assert ledger.spent.steps == rig.steps
    return False


@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize(
    ("task", "policy", "noise", "order"),
    [("Pendulum-v1", swing, 0.02, [1, 0, 2]), ("CartPole-v1", balance, 0.002, [0, 3, 2, 1])],
)
def test_noise_and_wide_resets_are_told_from_a_swap(tmp_path, task, policy, noise, order, driven):
    for seed in range(4):
        for swapped, wiring in enumerate((1.0, np.eye(len(order))[order])):
            rig = Rig(task, noise=noise, rng=np.random.default_rng(seed))
            folder = tmp_path / f"{seed}-{swapped}"
            assert is_refused(folder, rig, policy, driven, wiring) == swapped


def test_the_first_releases_ledger_gives_its_resets_and_falls(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "cli/version_1/run", tmp_path / "run")
    episodes = [each for file in run.glob("episodes/*.npz") for each in load_episodes(file)]
    undo = tail_dist.load(run)
    ledger = StoredLedger(run / "episodes", undo.target, None, [], 4, 1000, lambda _: None)
    steps = json.loads((run / "result.json").read_text())["target_steps"]
    assert ledger.spent == Cost(steps, len(episodes), sum(each.terminated for each in episodes))
    assert len(ledger.earlier) == len(episodes)
