"""Small problems on real environments, with policies that need no training."""

import gymnasium as gym
import numpy as np
import torch

from tail_dist.envs.distortions import distort, truth
from tail_dist.envs.grid import CELLS
from tail_dist.methods.problem import Problem
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner

GRID = "tail_dist.envs:Grid-v0"


class Linear:
    """A softmax over weight @ observation + bias."""

    def __init__(self, weight, bias):
        self.weight, self.bias = np.array(weight, float), np.array(bias, float)

    def act(self, observations, state=None, rng=None):
        logits = observations @ self.weight.T + self.bias
        return (logits + (0 if rng is None else rng.gumbel(size=logits.shape))).argmax(1), None

    def log_prob(self, observations, actions):
        weight, bias = observations.new_tensor(self.weight), observations.new_tensor(self.bias)
        logits = observations @ weight.T + bias
        return -torch.nn.functional.cross_entropy(logits, actions, reduction="none")


class HighEntropy:
    """On the grid: right or down at random, but not into a wall."""

    def logits(self, cells):
        onward = torch.nn.functional.logsigmoid(5 * (6.5 - cells))
        back = torch.full_like(onward, -8)
        return torch.stack([back, onward], dim=2).flatten(1)

    def act(self, observations, state=None, rng=None):
        logits = self.logits(torch.tensor(observations)).numpy()
        return (logits + (0 if rng is None else rng.gumbel(size=logits.shape))).argmax(1), None

    def log_prob(self, observations, actions):
        logits = self.logits(observations)
        return -torch.nn.functional.cross_entropy(logits, actions, reduction="none")


class ActionsOnly:
    def __init__(self, policy):
        self.act = policy.act


class Log:
    def __init__(self):
        self.values, self.maps = [], []

    def phase(self, name):
        pass

    def metrics(self, values, undo=None):
        self.values.append(values)
        self.maps.append(undo)


def domain(make_env, role, policies, **options):
    pool = LocalPool(Runner(make_env, role, policies))
    pool.role = Role.SOURCE  # Batched, for speed. The runner keeps the role's own seeds.
    return LiveDomain(pool, **options)


def problem_of(specs, policies, task=GRID, horizon=50, budget=10**9, rewards=False, **fields):
    def make_target():
        return distort(gym.make(task), specs)

    source = domain(lambda: gym.make(task), Role.SOURCE, policies)
    target = domain(make_target, Role.TARGET, policies, budget=budget, rewards=rewards)
    return Problem(policies, source, target, horizon, reporter=Log(), **fields)


def sample(domain, count, policy=0, undo=None, horizon=50):
    drive = Drive(policy, undo, deterministic=False)
    return domain.collect([EpisodeRequest(drive, horizon, seed) for seed in range(count)])


def rotation(degrees):
    return [{"kind": "rotate", "degrees": degrees}]


def grid_error(transform, specs):
    shown = truth(distort(gym.make(GRID), specs)).forward(CELLS)
    return np.square(transform(shown) - CELLS).sum(1).mean()
