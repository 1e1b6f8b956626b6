import gymnasium as gym
import pytest

from tail_dist.envs.grid import Grid
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.horizon import find_horizon
from tail_dist.rollout.runner import Role, Runner
from tests.robots import GRID, staircase


class HiddenLimit(Grid):
    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def step(self, action):
        self.steps += 1
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, self.steps == 30, info


def horizon(make_env, policy=staircase, limit=None):
    runner = Runner(make_env, Role.SOURCE)
    runner.policies = [load_policy(policy, runner.observations, runner.actions)]
    return find_horizon(runner, limit)


def test_the_horizon_is_the_time_limit_unless_one_is_given():
    assert horizon(lambda: gym.make(GRID)) == 50
    assert horizon(lambda: gym.make(GRID), limit=20) == 20


def test_a_limit_that_the_policy_never_meets_is_found():
    assert horizon(HiddenLimit) == 30


def test_episodes_that_are_cut_at_varied_steps_give_the_longest():
    class Varied(HiddenLimit):
        def reset(self, **arguments):
            start = super().reset(**arguments)
            self.steps = 25 - arguments["seed"] % 7
            return start

    assert horizon(Varied, lambda batch: [0] * len(batch)) == 11


def test_a_source_that_never_ends_is_refused():
    with pytest.raises(InputError, match=r"never ends an episode.*max_episode_steps"):
        horizon(Grid, lambda batch: [0] * len(batch))
