"""A policy that does not work in its own source is refused before the target moves."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import tail_dist
from tail_dist.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")


class Started(Exception):
    """The run got as far as the method, which alone takes target steps."""


@pytest.fixture(autouse=True)
def _no_method(monkeypatch):
    def start(*_, **__):
        raise Started

    monkeypatch.setattr("tail_dist.job.adaptation.run_method", start)


def outcome(policy, source, **settings):
    with pytest.raises((Started, InputError)) as caught:
        tail_dist.adapt(policy, source, source, workers=0, tracking=False, **settings)
    return "accepted" if caught.type is Started else str(caught.value)


def balance(batch):
    return batch @ [0.1, 0.3, 3, 1] > 0


def lean(batch):
    return batch[:, 2] > 0


def test_a_policy_that_falls_is_refused_unless_the_user_insists():
    assert outcome(balance, "CartPole-v1") == "accepted"
    assert "The policy does not work in its own source: it falls" in outcome(lean, "CartPole-v1")
    assert "Policy 2 does not work" in outcome([balance, lean], "CartPole-v1")
    assert outcome(lean, "CartPole-v1", check_policy=False) == "accepted"


def test_a_robot_that_falls_is_refused_though_it_outlasts_random_actions():
    pup = Path(__file__).parents[2] / "examples/pup"
    trot, robot = f"{pup / 'trot.py'}:trot", str(pup / "robot.yaml")
    assert outcome(trot, robot) == "accepted"
    assert "it falls" in outcome(trot, {"robot": robot, "args": {"action_scale": 1.5}})


class Slide(gym.Env):
    """A push of minus the position brings it home."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, limit=5):
        self.action_space, self.pushes = gym.spaces.Box(-limit, limit, (2,)), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-3, 3, 2), 0
        return np.float32(self.place), {}

    def step(self, action):
        self.pushes.append(action)
        self.place, self.steps = self.place + action, self.steps + 1
        return np.float32(self.place), -np.abs(self.place).sum(), False, self.steps == 3, {}


def linear(gain):
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = gain * torch.eye(2)
    return layer


def saved(gain):
    torch.save(linear(gain), "policy.pt")
    return "policy.pt"


def test_a_policy_no_better_than_random_actions_is_refused_where_rewards_tell():
    assert "and random actions" in outcome(saved(1), Slide)
    assert "and random actions" in outcome(lambda batch: 2 * np.sign(batch[:, :1]), "Pendulum-v1")
    for reward in (0.0, None):
        silent = lambda reward=reward: TransformReward(Slide(), lambda _: reward)  # noqa: E731
        assert outcome(saved(1), silent) == "accepted"


def test_the_user_s_own_code_and_own_rewards_earn_only_a_warning(capsys):
    assert outcome(lambda place: place, Slide) == "accepted"
    assert "The policy may not work in its own source" in capsys.readouterr().err


def test_the_convention_that_works_is_named():
    assert outcome(saved(-1), Slide) == "accepted"
    assert "with `outputs: normalized`" in outcome(saved(-0.2), Slide)
    for outputs in ("normalized", "actions"):
        assert outcome({"path": saved(-0.2), "outputs": outputs}, Slide) == "accepted"


def test_an_assumed_activation_is_said_and_a_better_one_is_named(capsys):
    def checkpoint(scale, bias):
        """Its gain is `scale` with ReLU and no bias, and twice that with a large bias."""
        first = torch.cat([torch.eye(2), -torch.eye(2)])
        weights = {"actor.0.weight": first, "actor.0.bias": torch.full((4,), bias)}
        weights |= {"actor.2.weight": scale * first.T, "actor.2.bias": torch.zeros(2)}
        torch.save({"model_state_dict": weights, "iter": 0}, "model_0.pt")
        return "model_0.pt"

    assert outcome(checkpoint(-0.5, 9.0), Slide) == "accepted"
    assert "rsl_rl's default, ELU" in capsys.readouterr().err
    assert "with `activation: relu`" in outcome(checkpoint(-1, 0.0), Slide)


def test_under_wide_bounds_the_check_keeps_to_the_policy_s_own_range():
    env = Slide(limit=100)
    assert "does not work" in outcome(saved(0.5), lambda: env, max_episode_steps=3)
    assert np.abs(env.pushes).max() <= 0.5 * 3 * 1.5**2


@pytest.mark.parametrize("normalised", [False, True])
def test_an_off_policy_zip_is_asked_for_its_statistics_only_if_it_had_some(normalised):
    def make():
        env = gym.make("Pendulum-v1")
        env.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
        return env

    env = DummyVecEnv([make])
    model = SAC("MlpPolicy", VecNormalize(env) if normalised else env, learning_starts=999, seed=0)
    model.learn(450).save("model.zip")
    assert ("need VecNormalize statistics" in outcome("model.zip", make)) == normalised
