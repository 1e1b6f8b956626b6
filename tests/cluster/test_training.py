"""Training source policies with real RLlib, and the rules that stop it."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from tail_dist.cluster.training import TrainingSettings, train_source
from tail_dist.cluster.training_regimes import Round, Stopper
from tail_dist.cluster.training_task import Task, returns
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy


def grid():
    return gym.make("tail_dist.envs:Grid-v0")


class Aim(gym.Env):
    """Ten times, say where the mark is, which a Dict shows in units far from 1."""

    observation_space = gym.spaces.Dict({"mark": gym.spaces.Box(-np.inf, np.inf, (1,))})
    action_space = gym.spaces.Box(0, 4, (1,))

    def __init__(self, bonus_at=99):
        self.bonus_at = bonus_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        reward = -abs(action[0] - self.mark) + (action[0] == self.bonus_at)
        self.steps += 1
        return self.show(), reward, False, self.steps == 10, {}

    def show(self):
        self.mark = self.np_random.uniform(1, 3)
        return {"mark": np.float32([5000 + 100 * self.mark])}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def narrow(ray_cluster, cache):
    return train_source(grid, TrainingSettings(target_return=-14), cache=cache)


def test_the_low_entropy_policy_takes_few_shortest_paths_on_raw_observations(narrow):
    from ray.rllib.core.rl_module import RLModule

    seen = narrow.behaviour
    assert narrow.met_regime
    assert not narrow.cached
    assert seen.mean_steps == pytest.approx(14, abs=0.05)
    assert seen.entropy < 0.01
    assert 15 <= seen.cells <= 25
    module, env = RLModule.from_checkpoint(narrow.path), grid()
    observation, _ = env.reset()
    for _ in range(14):
        logits = module.forward_inference({"obs": torch.tensor(observation)[None]})
        observation, _, arrived, *_ = env.step(int(logits["action_dist_inputs"].argmax()))
    assert arrived


def test_entropy_is_a_knob_on_one_training_run(narrow, cache):
    lines, settings = [], TrainingSettings(target_return=-14)
    trained = [
        train_source(grid, replace(settings, entropy=entropy), cache=cache, report=lines.append)
        for entropy in (0.2, 0.5, 0.9)
    ]
    assert lines == []
    assert [one.behaviour.entropy for one in trained] == pytest.approx([0.2, 0.5, 0.9], abs=0.03)
    assert np.diff([one.behaviour.mean_steps for one in trained]).min() > 0
    assert {one.behaviour.greedy_return for one in trained} == {-14}


def test_a_folder_is_reused_for_the_same_policy_and_never_overwritten(narrow, cache):
    settings, out = TrainingSettings(target_return=-14), Path("policy")
    assert train_source(grid, settings, cache=cache) == replace(narrow, cached=True)
    assert train_source(grid, settings, out, cache=cache).path == out
    assert train_source(grid, settings, out).cached
    with pytest.raises(InputError, match="in use"):
        train_source(grid, replace(settings, seed=1), out)
    record = json.loads((out / "training.json").read_text())
    (out / "training.json").write_text(json.dumps(record | {"version": 99}))
    with pytest.raises(InputError, match="version 99"):
        train_source(grid, settings, out)


def test_the_fingerprint_tells_environments_apart():
    makers = [
        grid,
        lambda: gym.make("tail_dist.envs:Grid-v0", slip=1e-9),
        lambda: gym.make("tail_dist.envs:Grid-v0", max_episode_steps=40),
        lambda: gym.wrappers.TransformReward(grid(), lambda reward: 2 * reward),
        lambda: gym.wrappers.TransformReward(grid(), lambda reward: 3 * reward),
        Aim,
        lambda: Aim(bonus_at=4),  # Random actions never find the difference.
    ]
    first, second = ([Task(make).fingerprint for make in makers] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(makers)


@pytest.mark.usefixtures("ray_cluster")
def test_ppo_learns_box_actions_from_a_dict_and_says_when_it_falls_short(tmp_path):
    settings = TrainingSettings(target_return=1, max_steps=4_000, discount=0.1)
    trained = train_source(Aim, settings, tmp_path / "out")
    assert not trained.met_regime
    with closing(Task(Aim)) as task:
        policy = load_policy(trained.path, task.observations, task.actions)
        greedy = returns(task.run(policy, 200, deterministic=True)).mean()
    assert greedy == pytest.approx(trained.behaviour.greedy_return, abs=1e-3)
    assert greedy > -2.5  # The best constant action earns -5.


@pytest.mark.usefixtures("ray_cluster")
def test_a_seed_gives_one_policy_and_leaves_torch_alone(tmp_path):
    before = torch.get_rng_state()
    first, second = (
        train_source(Aim, TrainingSettings(max_steps=1), tmp_path / name) for name in "ab"
    )
    assert first.behaviour == second.behaviour
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.usefixtures("ray_cluster")
def test_sac_learns_the_tree(monkeypatch):
    monkeypatch.setattr("tail_dist.cluster.training_regimes.PATIENCE", 300)
    monkeypatch.setattr("tail_dist.cluster.training_rllib.SAC_WARM_UP", 500)

    def tree():
        return gym.make("tail_dist.envs:Tree-v0")

    trained = train_source(tree, TrainingSettings("sub-optimal", target_return=1), Path("out"))
    assert trained.met_regime
    assert 0.4 < trained.behaviour.mean_return < 0.8


def stopped(regime, curve, target=None):
    """A round each 1,000 steps, with random actions at -50. Gives (last, chosen, met, wanted)."""
    stopper = Stopper(regime, random=-50, spread=1, target=target)
    for number, (greedy, sampled) in enumerate(curve):
        stopper.add(Round(SimpleNamespace(steps=1000 * number), greedy, sampled))
        if stopper.done:
            break
    choice = stopper.choice()
    wanted = () if choice.wanted_return is None else (round(choice.wanted_return, 2),)
    return number, choice.snapshot.steps // 1000, choice.met_regime, *wanted


CURVE = [(-50, -50), (-50, -38), (-50, -49), (-14, -31), (-50, -22), (-14, -16), (-14, -15)]
CURVE += [(-14, -14.5), *[(-14, -14.2)] * 6]


@pytest.mark.parametrize(
    ("regime", "target", "expected"),
    [
        ("low-entropy", -14, (5, 5, True)),
        ("high-entropy", -14, (8, 8, True)),
        ("sub-optimal", -14, (5, 3, True)),
        ("low-entropy", None, (7, 7, True)),
        ("high-entropy", None, (8, 8, True)),
        ("sub-optimal", None, (7, 3, True)),
        ("low-entropy", -10, (13, 8, False)),
    ],
)
def test_each_regime_stops_on_its_behaviour(regime, target, expected):
    assert stopped(regime, CURVE, target) == expected


def test_samples_that_never_catch_up_are_left_to_the_temperature():
    assert stopped("high-entropy", [(-14, -45)] * 20) == (4, 4, True, -14.36)
    assert stopped("sub-optimal", [(-14, -45)] * 20, target=-14) == (4, 0, True, -30.2)


def test_a_sub_optimal_policy_also_works_without_sampling():
    curve = [(-50, -30), (-14, -20)]
    assert stopped("sub-optimal", curve, target=-14) == (1, 1, True, -30.2)


def test_a_plateau_at_the_level_of_random_actions_is_not_optimal():
    assert stopped("low-entropy", [(-49.5, -49.5)] * 20) == (19, 0, False)


@pytest.mark.parametrize(
    "bad",
    [{"regime": "fast"}, {"entropy": 1.5}, {"max_steps": 0}, {"hidden": ()}, {"discount": 0}],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        TrainingSettings(**bad)


def test_an_endless_episode_is_named(monkeypatch):
    monkeypatch.setattr("tail_dist.cluster.training_task.LONGEST_EPISODE", 30)
    with pytest.raises(InputError, match="time limit"):
        train_source(lambda: gym.make("Pendulum-v1").unwrapped, TrainingSettings())
