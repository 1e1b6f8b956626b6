"""The two parts of the map's gradient, each against an oracle that uses no gradients of ours."""

import itertools

import numpy as np
import pytest
import torch
from tslearn.metrics import dtw_path_from_metric

from tail_dist.envs.tree import BEST_PATH, INVERTED_LABELS
from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap
from tail_dist.methods.settings import TailSettings
from tail_dist.methods.tail import Scaling, trainable, with_network
from tail_dist.methods.tail.critics import Batch, Critique, TransportCritic
from tail_dist.methods.tail.learner import Learner
from tail_dist.methods.tail.sampling import Sampler
from tail_dist.transport.dual import target_shares
from tests.methods.tail.worlds import Linear, problem_of
from tests.transport.test_dual import capped_transport


def dtw(x, y):
    return dtw_path_from_metric(x, y, metric="euclidean")[1]


def finite_differences(function, module, count=None, step=1e-6):
    """The slope of `function(frozen map)` along the first `count` weights of each tensor."""
    slopes = []
    for weights in module.parameters():
        for weight in weights.data.view(-1)[:count]:
            weight += step
            above = function(module.freeze())
            weight -= 2 * step
            slopes.append((above - function(module.freeze())) / (2 * step))
            weight += step
    return np.array(slopes)


def gradient(loss, module, count=None):
    parts = torch.autograd.grad(loss, list(module.parameters()))
    return torch.cat([part.flatten()[:count] for part in parts]).numpy()


@pytest.mark.parametrize("neural", [False, True])
def test_the_pathwise_gradient_equals_finite_differences(neural):
    rng = np.random.default_rng(1)
    source, target = (
        [Episode(rng.normal(size=(n + 1, 2)).cumsum(0), np.zeros(n)) for n in (3, 5, 4, 7, 6)]
        for _ in range(2)
    )
    scaling, alpha = Scaling.of(source), 2.5
    start = AffineMap(rng.normal(size=(2, 2)), rng.normal(size=2))
    module = trainable(with_network(start, scaling, rng) if neural else start, scaling, scaling)
    for weights in module.parameters():
        weights.data += 0.1 * torch.tensor(rng.normal(size=weights.shape))

    def costs(transform):
        xs = [each.observations / scaling.deviation for each in source]
        ys = [transform(each.observations) / scaling.deviation for each in target]
        return np.array([[dtw(x, y) for y in ys] for x in xs])

    critic = TransportCritic(TailSettings(alpha=alpha, critic_learning_rate=3e-4), 2, 0, "cpu")

    def pathwise():
        critic.compare(*(Batch.of(each, scaling, "cpu", u) for each, u in sides))
        return gradient(critic.assess().distance, module, count=4)

    # With the potentials held still, the objective is the mean of the lowest 1 / α of the slack.
    sides = (source, None), (target, module)
    slope = pathwise()
    h, g = critic._h(critic._source)[0], critic._g(critic._target)[0]
    paid = (critic._unit * (h[:, None] + g)).detach().numpy()
    expected = finite_differences(lambda u: np.sort(costs(u) - paid, None)[:10].mean(), module, 4)
    np.testing.assert_allclose(slope, expected, rtol=1e-3, atol=1e-4)

    # With the potentials trained, it is the linear program's. Pairs on the hinge's kink flicker on
    # and off, so this holds for the mean over dual steps.
    slopes = []
    for step in range(450):
        critic.ascend(critic.objective())
        if step >= 350:
            slopes.append(pathwise())
    expected = finite_differences(lambda u: capped_transport(costs(u), alpha)[0], module, 4)
    assert np.linalg.norm(np.mean(slopes, axis=0) - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("reward_weight", [0, 2])
def test_the_score_function_gradient_equals_that_of_exact_enumeration(reward_weight):
    """On the tree, with fixed potentials: the mean over every batch of two of its eight paths."""
    policy, alpha = Linear([[1.0], [-1.0]], [-0.5, 0.5]), 3.0
    settings = TailSettings(score_weight=1, start_weight=0, reward_weight=reward_weight)
    problem = problem_of(INVERTED_LABELS, [policy], "tail_dist.envs:Tree-v0")
    learner = Learner(problem, settings, Sampler(problem, settings, 1000))
    module, paths = learner._maps.maps[0], list(itertools.product([0, 1], repeat=3))
    episodes = [
        Episode(1.0 - np.array([0, *path])[:, None], np.array(path), np.r_[0, 0, path == BEST_PATH])
        for path in paths
    ]
    rng = np.random.default_rng(0)
    h, g, costs = rng.normal(size=5), rng.normal(size=8), rng.uniform(0, 1, (5, 8))

    def chances(transform):
        def chance(episode):
            odds = np.exp(transform(episode.observations[:-1]) @ policy.weight.T + policy.bias)
            return np.prod(odds[np.arange(3), episode.actions] / odds.sum(1))

        return np.array([chance(episode) for episode in episodes])

    def objective(transform):
        odds = chances(transform)
        hinge = np.maximum(h[:, None] + g - costs, 0).mean(0)
        returns = np.array([episode.rewards.sum() for episode in episodes])
        return h.mean() + odds @ (g - alpha * hinge - reward_weight * returns)

    odds, mean = chances(module.freeze()), 0
    for pair in map(list, itertools.product(range(8), repeat=2)):
        batch = learner.mapped([episodes[at] for at in pair])
        shares = target_shares(*map(torch.tensor, (h, g[pair], costs[:, pair])), alpha)
        critique = Critique(torch.zeros(1), batch.advantage(shares[None]), {})
        mean += odds[pair].prod() * gradient(learner.loss(0, batch, critique), module)
    expected = finite_differences(objective, module)
    assert np.abs(expected).min() > 0.01
    np.testing.assert_allclose(mean, expected, rtol=1e-4)
