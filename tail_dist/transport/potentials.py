"""Neural potentials: functions from a trajectory of any length to a number."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

WAYPOINTS = 12
HIDDEN = 64


@torch.no_grad()
def describe(trajectories: Sequence[torch.Tensor]) -> torch.Tensor:
    """N standardised trajectories (length, dim) -> (N, features), with no gradient.

    The features are evenly spaced waypoints, each channel's mean and deviation, and the length.
    They are taken once a batch, so a dual step costs the same for long episodes as for short.
    """
    steps, counts = torch.cat(list(trajectories)).float(), [each.shape[0] for each in trajectories]
    device = steps.device
    lengths = torch.tensor(counts, device=device)[:, None]
    # pad_sequence would launch a copy for each trajectory, which is most of a GPU's time.
    padded = steps.new_zeros(len(counts), max(counts), steps.shape[1])
    padded[torch.arange(max(counts), device=device) < lengths] = steps
    times = (torch.linspace(0, 1, WAYPOINTS, device=device) * (lengths - 1)).round().long()
    waypoints = padded.take_along_dim(times[..., None], dim=1).flatten(1)
    mean = padded.sum(1) / lengths
    deviation = (padded.square().sum(1) / lengths - mean.square()).clamp(min=0).sqrt()
    # A poor map can leave a channel at hundreds of deviations; asinh keeps the network in range.
    shape = torch.cat([waypoints, mean, deviation], dim=1).asinh()
    return torch.cat([shape, lengths.log()], dim=1)


def potential(dim: int, copies: int, generator: torch.Generator) -> nn.Module:
    """Networks from `describe`'s (copies, N, features) to (copies, N), for `dim` channels."""
    network = perceptron([(WAYPOINTS + 2) * dim + 1, HIDDEN, HIDDEN, 1], nn.ReLU, generator)
    return stacked(network, copies).append(nn.Flatten(1))


def stacked(network: nn.Sequential, copies: int) -> nn.Sequential:
    """Copies that start alike, learn apart and run as one, on (copies, N, inputs)."""
    layers = (_Stack(each, copies) if isinstance(each, nn.Linear) else each for each in network)
    return nn.Sequential(*layers)


class _Stack(nn.Module):
    def __init__(self, layer: nn.Linear, copies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.detach().repeat(copies, 1, 1))
        self.bias = nn.Parameter(layer.bias.detach().repeat(copies, 1, 1))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if len(self.weight) == 1:  # The batched product rounds differently, and runs diverge.
            return nn.functional.linear(inputs[0], self.weight[0], self.bias[0, 0])[None]
        return torch.baddbmm(self.bias, inputs, self.weight.mT)


def perceptron(
    sizes: Sequence[int], activation: type[nn.Module], generator: torch.Generator
) -> nn.Sequential:
    """Linear layers with `activation` between them. It leaves torch's global seed alone."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layer = nn.utils.skip_init(nn.Linear, inputs, outputs)
        for values in layer.parameters():
            nn.init.uniform_(values, -(inputs**-0.5), inputs**-0.5, generator)
        layers += [layer, activation()]
    return nn.Sequential(*layers[:-1])
