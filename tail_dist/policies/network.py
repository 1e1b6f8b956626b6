"""The one shape that every loaded policy has: filters, then a network, then a head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tail_dist.policies.filters import Filter
from tail_dist.policies.heads import Head
from tail_dist.policies.protocol import Policy

if TYPE_CHECKING:
    import torch


class Network(Protocol):
    """If it also has `differentiable(channels)`, that is the same function on tensors."""

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        """(N, channels) -> outputs (N, width), and the next state."""
        ...


@dataclass(frozen=True, eq=False)
class RowByRow:
    """Runs a network that is recurrent, or takes only a batch of one, on each row alone.

    The state is a list with an entry a row, which is None at the start of that row's episode.
    """

    network: Network

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        rows = zip(channels[:, None], state or [None] * len(channels), strict=True)
        outputs, states = zip(*(self.network(row, own, rng) for row, own in rows), strict=True)
        return np.concatenate(outputs), None if states[0] is None else list(states)


@dataclass(frozen=True, eq=False)
class CopyPerEpisode:
    """For a network that keeps its memory inside. The state holds a copy made by its `fresh()`."""

    network: Any

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        own, handed = state or (self.network.fresh(), None)
        outputs, handed = own(channels, handed, rng)
        return outputs, (own, handed)


@dataclass(frozen=True, eq=False)
class NetworkPolicy:
    filters: tuple[Filter, ...]
    network: Network
    head: Head
    rivals: Mapping[str, "NetworkPolicy"] = field(default_factory=dict)
    """Other ways to read the same network, by the setting that chooses each."""
    last_inputs: np.ndarray | None = None
    """(2, inputs) from training: an observation, then either the next or itself normalised."""

    def behind(self, step: Filter | None) -> "NetworkPolicy":
        if step is None:
            return self
        rivals = {setting: rival.behind(step) for setting, rival in self.rivals.items()}
        return replace(self, filters=(step, *self.filters), rivals=rivals)

    def inputs(self, observations: np.ndarray) -> np.ndarray:
        for step in self.filters:
            observations = step(observations)
        return observations

    def act(
        self, observations: np.ndarray, state: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, Any]:
        outputs, state = self.network(self.inputs(observations), state, rng)
        return self.head(outputs, rng), state


class StochasticPolicy(NetworkPolicy):
    """Its network has gradients and its head a distribution."""

    network: Any
    head: Any

    def log_prob(self, observations: "torch.Tensor", actions: "torch.Tensor") -> "torch.Tensor":
        for step in self.filters:
            observations = step.differentiable(observations)
        return self.head.log_prob(self.network.differentiable(observations), actions)


def assemble(filters: Sequence[Filter | None], network: Network, head: Head) -> NetworkPolicy:
    """A policy that is differentiable whenever its parts allow."""
    has_gradient = hasattr(network, "differentiable") and hasattr(head, "log_prob")
    kind = StochasticPolicy if has_gradient else NetworkPolicy
    return kind(tuple(step for step in filters if step is not None), network, head)


def exploring(policy: Policy) -> Policy:
    """For the methods that learn from sampled actions, outputs of unstated meaning are logits."""
    return getattr(policy, "rivals", {}).get("outputs: logits", policy)
