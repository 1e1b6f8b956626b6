"""A quaternion in the observation, on a satellite whose attitude SciPy keeps."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import DelayObservation, TransformObservation
from scipy.spatial.transform import Rotation

from tail_dist.methods.identify.repair import inverse_of
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.methods.faults.conftest import studied
from tests.methods.faults.test_naming import named

GOAL, STEPS = Rotation.from_rotvec([0.9, -0.5, 0.7]), 30


class Satellite(gym.Env):
    """Observes its attitude as w, x, y, z, and its rates. The actions are torques."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.attitude = Rotation.from_rotvec(self.np_random.normal(0, 0.02, 3))
        self.rates = np.zeros(3)
        return self.observe(), {}

    def step(self, action):
        self.rates = 0.95 * self.rates + [0.2, 0.3, 0.1] * np.clip(action, -1, 1)
        self.attitude *= Rotation.from_rotvec(0.1 * self.rates)
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return np.r_[self.attitude.as_quat(scalar_first=True), self.rates]


def point(seen):
    left = GOAL.as_quat(scalar_first=True)[1:] - seen[:, 1:4]
    return np.clip(4 * left - seen[:, 4:], -1, 1)


@pytest.fixture(scope="module")
def satellite():
    return studied(Satellite, point, STEPS)


def run_of(satellite, make):
    runner = Runner(make, Role.TARGET, satellite.problem.policies)
    return replace(runner.run([EpisodeRequest(Drive(0), STEPS, 0)])[0], rewards=None)


@pytest.mark.parametrize(
    ("order", "signs", "words"),
    [
        ([1, 2, 3, 0], [1, 1, 1, 1], ["given as xyzw, where the policy expects wxyz"]),
        ([0, 1, 2, 3], [-1, -1, -1, -1], ["negated: the same rotation"]),
        ([1, 2, 3, 0], [-1, -1, -1, 1], ["given as xyzw", "conjugated"]),
    ],
)
def test_its_order_and_signs_are_named_and_undone_exactly(satellite, order, signs, words):
    def shown(true):
        return np.r_[true[order] * signs, true[4:]]

    run = run_of(satellite, lambda: TransformObservation(Satellite(), shown, None))
    diagnosis, changes = named(satellite, run)
    assert all(own in change["text"] for own, change in zip(words, changes, strict=True))
    true = np.random.default_rng(0).normal(size=7)
    assert (inverse_of(satellite, diagnosis.hypothesis)(shown(true)) == true).all()


def test_a_delay_whose_buffer_starts_with_zeros(satellite):
    (change,) = named(satellite, run_of(satellite, lambda: DelayObservation(Satellite(), 2)))[1]
    assert (change["kind"], change["steps"], change["side"]) == ("delay", 2, "sensors")
