"""A policy learned from demonstrations: cloned first, then updated by line 10."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.methods.tail.trainable import Scaling
from tail_dist.policies.filters import Standardize
from tail_dist.policies.heads import Categorical, Gaussian
from tail_dist.policies.mlp import Dense, Mlp
from tail_dist.policies.network import StochasticPolicy
from tail_dist.transport.potentials import perceptron

HIDDEN = 64
UPDATES = 1000
BATCH = 256
LEARNING_RATE = 0.01
LEAST_NOISE = 0.02
"""Keeps a clone of deterministic demonstrations from growing ever more certain."""


class TrainablePolicy(nn.Module):
    """A small network: a softmax over Discrete actions, or a Gaussian clipped to a Box."""

    def __init__(self, scaling: Scaling, actions: ActionSpec, generator: torch.Generator) -> None:
        super().__init__()
        self._scaling, self._discrete = scaling, actions.is_discrete
        self._head = (
            Categorical(actions.start) if self._discrete else Gaussian(actions, stretch=True)
        )
        sizes = [len(scaling.mean), HIDDEN, HIDDEN, actions.size]
        self.network = perceptron(sizes, nn.Tanh, generator)
        self.spread = nn.Parameter(torch.full((0 if self._discrete else actions.size,), -1.0))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """(N, channels) -> logits, or means and then the logarithms of deviations."""
        outputs = self.network(self._scaling.standardise(observations))
        return torch.cat([outputs, self._log_deviations().expand(len(outputs), -1)], dim=1)

    def log_prob(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return self._head.log_prob(self(observations), actions)

    @torch.no_grad()
    def freeze(self) -> StochasticPolicy:
        """The policy as it stands, in NumPy: quick to run, and ready to save or export."""
        *hidden, last = (
            (layer.weight.detach().cpu(), layer.bias.detach().cpu())
            for layer in self.network
            if isinstance(layer, nn.Linear)
        )
        layers = [Dense.from_torch(weight, bias, "tanh") for weight, bias in hidden]
        layers.append(Dense.from_torch(*last).with_constants(self._log_deviations().cpu()))
        mean, deviation = self._scaling.mean, self._scaling.deviation
        standardize = Standardize(mean, deviation, np.full_like(mean, np.inf))
        return StochasticPolicy((standardize,), Mlp(tuple(layers)), self._head)

    def _log_deviations(self) -> torch.Tensor:
        return (LEAST_NOISE + self.spread.exp()).log()


def clone_policy(episodes: Sequence[Episode], actions: ActionSpec, seed: int) -> StochasticPolicy:
    """Behaviour cloning: the policy under which the demonstrations' actions are likeliest."""
    return trainable_clone(episodes, actions, seed, LEAST_NOISE).freeze()


def trainable_clone(
    episodes: Sequence[Episode], actions: ActionSpec, seed: int, noise: float
) -> TrainablePolicy:
    """`noise` is the chance of a random Discrete action, or a deviation in a Box's half range."""
    if not any(episode.steps for episode in episodes):
        raise InputError("A policy cannot be learned from demonstrations that hold no steps.")
    generator = torch.Generator().manual_seed(seed)
    policy = TrainablePolicy(Scaling.of(episodes), actions, generator)
    seen = torch.tensor(np.concatenate([each.observations[:-1] for each in episodes], dtype=float))
    taken = torch.tensor(np.concatenate([each.actions for each in episodes]))
    optimiser = torch.optim.Adam(policy.parameters(), fused=True)
    for update in range(UPDATES):
        rows = torch.randint(len(taken), (BATCH,), generator=generator)
        if actions.is_discrete:
            logits, labels = policy(seen[rows]), taken[rows].long() - actions.start
            loss = nn.functional.cross_entropy(logits, labels, label_smoothing=noise)
        else:
            loss = -policy.log_prob(seen[rows], taken[rows]).mean()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / UPDATES)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        policy.spread.clamp_(min=math.log(max(noise - LEAST_NOISE, 1e-6)))
    return policy
