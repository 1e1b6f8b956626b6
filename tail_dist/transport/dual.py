"""The hinge dual of optimal transport between two batches of trajectories.

    W = max over h, g of   mean h(τ) + mean g(τ') - α · mean [h(τ) + g(τ') - c(τ, τ')]₊

It equals exact transport with each entry of the N × M plan capped at α / (N M).
Leading axes, written `...`, hold problems that are independent of each other.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tail_dist.transport.arguments import check_alpha
from tail_dist.transport.potentials import describe, potential


def target_shares(
    h: torch.Tensor, g: torch.Tensor, costs: torch.Tensor, alpha: float
) -> torch.Tensor:
    """h (..., N), g (..., M), costs (..., N, M) -> (..., M) each g less its share of the hinge."""
    return g - alpha * (h[..., None] + g[..., None, :] - costs).relu().mean(-2)


def dual_objective(
    h: torch.Tensor, g: torch.Tensor, costs: torch.Tensor, alpha: float
) -> torch.Tensor:
    """Line 6 of Algorithm 1. For any h and g, a lower bound on W."""
    return h.mean(-1) + target_shares(h, g, costs, alpha).mean(-1)


def levelled(h: torch.Tensor, g: torch.Tensor, costs: torch.Tensor, alpha: float) -> torch.Tensor:
    """h plus the constant that maximises the objective, which leaves 1 / α of the hinges active.

    So the map has a gradient from the first step on, however far the networks lag. The constant
    is differentiable: it carries the gradient when every pair sits on the hinge's kink, as those
    of a deterministic policy do.
    """
    slack = (costs - h[..., None] - g[..., None, :]).flatten(-2)
    return h + slack.kthvalue(math.ceil(slack.shape[-1] / alpha), keepdim=True).values


class Dual:
    """Two neural potentials for each of S maps, which carry over from one batch to the next."""

    def __init__(
        self,
        dim: int,
        alpha: float,
        learning_rate: float,
        seed: int,
        device: str = "cpu",
        maps: int = 1,
    ) -> None:
        check_alpha(alpha)
        self.alpha, self._maps = alpha, maps
        generator = torch.Generator().manual_seed(seed)
        self._h, self._g = (potential(dim, maps, generator).to(device) for _ in range(2))
        self._networks = torch.nn.ModuleList([self._h, self._g])
        weights = self._networks.parameters()
        self._optimiser = torch.optim.Adam(weights, learning_rate, maximize=True, fused=True)

    def load(
        self, source: Sequence[torch.Tensor], target: Sequence[torch.Tensor], costs: torch.Tensor
    ) -> None:
        """Take up new standardised trajectories (length, dim), and their (N, S · M) costs.

        `target` holds the M trajectories behind the first map, then behind the second, and so on.
        """
        self._source = describe(source).expand(self._maps, -1, -1)
        self._target = describe(target).unflatten(0, (self._maps, -1))
        self._costs = costs.unflatten(1, (self._maps, -1)).transpose(0, 1).contiguous()
        # The networks work in units of the mean cost, so one learning rate suits every task.
        self._unit = self._costs.detach().abs().mean((1, 2))[:, None].clamp(min=1e-12)

    def objective(self) -> torch.Tensor:
        """The maps' summed objectives in the networks' units, with a gradient for h and g alone."""
        h, g, costs = self._h(self._source), self._g(self._target), self._costs.detach()
        costs = costs / self._unit[..., None]
        return dual_objective(levelled(h, g, costs, self.alpha), g, costs, self.alpha).sum()

    def ascend(self, objective: torch.Tensor) -> None:
        self._optimiser.zero_grad()
        objective.backward()
        self._optimiser.step()

    def estimate(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(S,) W, with a gradient through the costs alone, and the (S, M) `target_shares`."""
        with torch.no_grad():
            h, g = self._unit * self._h(self._source), self._unit * self._g(self._target)
        h = levelled(h, g, self._costs, self.alpha)
        shares = target_shares(h, g, self._costs, self.alpha)
        return h.mean(-1) + shares.mean(-1), shares.detach()

    def state_dict(self) -> dict[str, Any]:
        return {"networks": self._networks.state_dict(), "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._networks.load_state_dict(state["networks"])
        self._optimiser.load_state_dict(state["optimiser"])
