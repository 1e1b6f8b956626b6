"""An environment that resets inside `step` never has its reset stored as a final observation."""

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.rollout.requests import EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner


class Resetting(gym.Wrapper):
    def __init__(self, env, key=None):
        super().__init__(env)
        self.key = key

    def step(self, action):
        seen, *outcome, info = self.env.step(action)
        if any(outcome[1:]):
            seen, info = self.env.reset()[0], {self.key: seen}
        return seen, *outcome, info


class Swinging(gym.Env):
    """Joints that start near rest, and swing about it in long steps."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (12,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-0.05, 0.05, 12), {}

    def step(self, action):
        return np.sign(action), 1.0, False, False, {}


def played(env, seed):
    """The episode, and how many steps the runner owns to."""
    runner = Runner(lambda: env, Role.TARGET)
    actions = runner.actions.sample(np.random.default_rng(seed), 300)
    [episode] = runner.run([EpisodeRequest(Script(actions), 300, seed)])
    return episode, episode.steps + runner.unseen_steps()


def negated(env):
    return gym.wrappers.TransformObservation(env, np.negative, env.observation_space)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("key", "wrap", "is_told"),
    [
        ("final_obs", gym.Wrapper, True),
        ("terminal_observation", gym.Wrapper, True),
        ("final_obs", negated, False),
        (None, gym.Wrapper, False),
    ],
)
def test_the_episode_is_that_of_an_environment_that_waits(key, wrap, is_told, seed):
    true, taken = played(wrap(gym.make("CartPole-v1")), seed)
    episode, charged = played(wrap(Resetting(gym.make("CartPole-v1"), key)), seed)
    assert true.steps == taken == charged
    np.testing.assert_array_equal(episode.observations, true.observations[: taken + is_told])
    assert episode.terminated and episode.rewards.sum() == true.rewards.sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_reset_at_the_time_limit_of_a_gait(seed):
    env = gym.wrappers.TimeLimit(Swinging(), 50)
    assert played(env, seed)[0].steps == 50
    episode, charged = played(Resetting(env), seed)
    assert (episode.steps, charged, episode.truncated) == (49, 50, True)


def test_a_crash_is_no_reset():
    pytest.importorskip("Box2D")
    for seed in range(10):
        episode, taken = played(gym.make("LunarLander-v3"), seed)
        assert episode.terminated and episode.steps == taken
