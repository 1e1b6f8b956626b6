"""Trainable maps and cloning."""

import pickle

import numpy as np
import pytest
import torch

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap
from tail_dist.methods.tail import Scaling, clone_policy, trainable, with_network
from tail_dist.methods.tail.cloning import trainable_clone
from tail_dist.policies.protocol import DifferentiablePolicy

INPUTS = Scaling(np.array([1e3, 0, -2, 5]), np.array([1e-2, 1, 50, 1]))
OUTPUTS = Scaling(np.array([0, 7, 1.0]), np.array([1, 1e-3, 20]))
AFFINE = AffineMap(np.arange(12.0).reshape(3, 4), np.ones(3))
NEURAL = with_network(AFFINE, INPUTS, np.random.default_rng(0))


@pytest.mark.parametrize("start", [AFFINE, NEURAL], ids=lambda each: type(each).__name__)
def test_a_module_starts_as_its_map_steps_in_deviations_and_freezes_exactly(start):
    rng = np.random.default_rng(0)
    channels = INPUTS.mean + INPUTS.deviation * rng.normal(size=(50, 4))
    module = trainable(start, INPUTS, OUTPUTS)
    before = module.freeze()
    np.testing.assert_allclose(module(torch.tensor(channels)).detach(), start(channels))
    for weights in module.parameters():
        weights.data += 0.01 * torch.tensor(rng.normal(size=weights.shape))
    frozen = module.freeze()
    assert type(frozen) is type(start)
    np.testing.assert_allclose(frozen(channels), module(torch.tensor(channels)).detach())
    np.testing.assert_array_equal(before(channels), start(channels))
    moved = np.abs(frozen(channels) - start(channels)).mean(0) / OUTPUTS.deviation
    assert 0.001 < moved.min() <= moved.max() < 0.05


def test_a_constant_channel_keeps_its_units():
    observations = np.array([[0, 0.1, 1e-6], [0, 0.1, 3e-6], [0, 0.1, 2e-6]])
    deviation = Scaling.of([Episode(observations, np.zeros(2))]).deviation
    np.testing.assert_allclose(deviation, [1, 1, observations[:, 2].std()])


def demonstrations(expert):
    states = np.random.default_rng(0).normal([500, 0], [100, 0.01], (10, 51, 2))
    return [Episode(each, expert(each[:-1])) for each in states]


def test_a_clone_learns_discrete_actions_that_do_not_start_at_zero():
    def expert(states):
        return 5 + (states[:, 0] > 500) + (states[:, 1] > 0).astype(int)

    policy = pickle.loads(pickle.dumps(clone_policy(demonstrations(expert), ActionSpec(3, 5), 0)))
    assert isinstance(policy, DifferentiablePolicy)
    unseen = np.random.default_rng(1).normal([500, 0], [100, 0.01], (500, 2))
    assert np.mean(policy.act(unseen)[0] == expert(unseen)) > 0.95


def test_a_clone_learns_box_actions_and_freezes_to_the_same_distribution():
    def expert(states):
        return np.clip(np.c_[states[:, 0] / 50, 100 * states[:, 1]], [0, -1], [12, 1])

    shown, actions = demonstrations(expert), ActionSpec(low=(0, -1), high=(12, 1))
    module = trainable_clone(shown, actions, seed=0, noise=0.3)
    policy, states = module.freeze(), shown[0].observations
    assert np.abs(policy.act(states)[0] - expert(states)).mean(0).max() < 0.1
    noisy = policy.act(np.tile([300, 0.0], (2000, 1)), rng=np.random.default_rng(0))[0]
    np.testing.assert_allclose(noisy.std(0), 0.3 * actions.radius, rtol=0.1)
    pair = torch.tensor(states[:-1]).float(), torch.tensor(shown[0].actions)
    torch.testing.assert_close(policy.log_prob(*pair), module.log_prob(*pair), atol=1e-3, rtol=0)


def test_cloning_needs_a_step():
    with pytest.raises(InputError, match="no steps"):
        clone_policy([Episode(np.zeros((1, 2)), np.zeros(0))], ActionSpec(2), 0)
