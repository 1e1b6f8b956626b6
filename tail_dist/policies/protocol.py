"""What the rest of the package asks of a policy."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    import torch


class Policy(Protocol):
    """A frozen policy over the source's observations. It pickles, to reach rollout actors."""

    def act(
        self, observations: np.ndarray, state: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, Any]:
        """Flat observations (N, channels) -> actions (N,) or (N, size), and the next state.

        The actions are ready for the environment. `state` is None at an episode's start, and
        stays None unless the policy is recurrent. All randomness comes from `rng`; with none,
        the policy takes its most likely action.
        """
        ...


@runtime_checkable
class DifferentiablePolicy(Policy, Protocol):
    """A stochastic policy, for which the map's gradient has a score-function part."""

    def log_prob(self, observations: "torch.Tensor", actions: "torch.Tensor") -> "torch.Tensor":
        """(N, channels) and the actions that `act` gave -> (N,), on the observations' device."""
        ...
