"""A policy learned from demonstrations: cloned first, then updated by line 10."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.methods.tail.trainable import Scaling
from tail_dist.transport.potentials import perceptron

HIDDEN = 64
UPDATES = 1000
BATCH = 256
LEARNING_RATE = 0.01
SMOOTHING = 0.05
"""The share of each Discrete label that goes to random actions, so that the policy explores."""
LEAST_DEVIATION = 0.02
"""Its counterpart for Box actions, as a share of the half range."""


class LearnedPolicy(nn.Module):
    """A small network: a softmax over Discrete actions, or a Gaussian clipped to a Box."""

    def __init__(self, scaling: Scaling, actions: ActionSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.scaling, self.actions = scaling, actions
        sizes = [len(scaling.mean), HIDDEN, HIDDEN, actions.size]
        self.network = perceptron(sizes, nn.Tanh, generator)
        self.log_deviation = nn.Parameter(torch.full((actions.size,), -1.0))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """(N, channels) -> (N, size) logits, or mean actions in the environment's units."""
        outputs = self.network(self.scaling.standardise(observations.to(self.log_deviation.device)))
        if self.actions.is_discrete:
            return outputs
        return outputs.new_tensor(self.actions.centre) + outputs * self._radius()

    @torch.no_grad()
    def act(
        self, observations: np.ndarray, state: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, Any]:
        outputs = self(torch.tensor(observations, dtype=torch.float64)).cpu().numpy()
        if self.actions.is_discrete:
            noise = 0 if rng is None else rng.gumbel(size=outputs.shape)
            return self.actions.start + (outputs + noise).argmax(1), None
        if rng is not None:
            outputs = outputs + self._deviation().cpu().numpy() * rng.standard_normal(outputs.shape)
        return outputs.clip(self.actions.low, self.actions.high), None

    def log_prob(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        outputs = self(observations)
        if self.actions.is_discrete:
            chosen = actions.to(outputs.device).long() - self.actions.start
            log_probs = -nn.functional.cross_entropy(outputs, chosen, reduction="none")
            return log_probs.to(observations.device)
        actions, deviation = actions.to(outputs), self._deviation()
        errors = (actions - outputs) / deviation
        density = -0.5 * errors.square() - (deviation * (2 * torch.pi) ** 0.5).log()
        # An action at a limit stands for the whole tail beyond it.
        at_low = actions <= actions.new_tensor(self.actions.low)
        at_high = actions >= actions.new_tensor(self.actions.high)
        tail = torch.special.log_ndtr(torch.where(at_low, errors, -errors))
        return torch.where(at_low | at_high, tail, density).sum(1).to(observations.device)

    def _radius(self) -> torch.Tensor:
        return self.log_deviation.new_tensor(self.actions.radius).clamp(min=1e-12)

    def _deviation(self) -> torch.Tensor:
        return (LEAST_DEVIATION + self.log_deviation.exp()) * self._radius()


def clone_policy(episodes: Sequence[Episode], actions: ActionSpec, seed: int) -> LearnedPolicy:
    """Behaviour cloning, on the CPU: the policy under which the demonstrations are likeliest."""
    if not any(episode.steps for episode in episodes):
        raise InputError("A policy cannot be learned from demonstrations that hold no steps.")
    generator = torch.Generator().manual_seed(seed)
    policy = LearnedPolicy(Scaling.of(episodes), actions, generator)
    seen = torch.tensor(np.concatenate([episode.observations[:-1] for episode in episodes]))
    taken = torch.tensor(np.concatenate([episode.actions for episode in episodes]))
    optimiser = torch.optim.Adam(policy.parameters(), fused=True)
    for update in range(UPDATES):
        rows = torch.randint(len(taken), (BATCH,), generator=generator)
        if actions.is_discrete:
            labels = taken[rows].long() - actions.start
            loss = nn.functional.cross_entropy(
                policy(seen[rows]), labels, label_smoothing=SMOOTHING
            )
        else:
            loss = -policy.log_prob(seen[rows], taken[rows]).mean()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / UPDATES)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    optimiser.zero_grad()
    return policy
