"""What an estimator computes: a ridge regression, and a network for what that leaves."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from tail_dist.maps import AffineMap, ChannelMap, NeuralMap, fused, inverse

HIDDEN, UPDATES, BATCH, LEARNING_RATE = (128, 128, 128), 1200, 768, 0.03
LEAST_UPDATES, EPOCHS = 300, 12
"""Few rows need few updates."""
MOMENTUM, DECAY, RIDGE = 0.9, 0.05, 1e-4
BEFORE, AFTER = (0.5, -1.0), (2.0, 1.5)
"""The scale and offset on either side of a hidden unit's tanh, while it is trained."""


class Regression:
    """Of `misses`, (rows, channels): what the first of the `inputs`, (rows, inputs), lack."""

    def __init__(
        self, inputs: np.ndarray, misses: np.ndarray, may_read: np.ndarray, deviation: np.ndarray
    ) -> None:
        read = np.flatnonzero((np.ptp(inputs, axis=0) > 0) & may_read)
        self.mended = np.flatnonzero(np.abs(misses).max(axis=0) > 1e-5 * deviation)
        covariance = np.atleast_2d(np.cov(inputs[:, read].T))
        # Whitening brings out the differences between frames, which is where speeds lie.
        spread = np.sqrt(covariance.diagonal())
        powers, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        powers, whiten = powers.clip(0) + RIDGE, np.zeros((len(read), inputs.shape[1]))
        whiten[:, read] = (axes / np.sqrt(powers) / spread[:, None]).T
        white = AffineMap(whiten, -whiten @ inputs.mean(axis=0, dtype=float))
        x, misses = white(inputs), misses[:, self.mended].astype(float)
        self.into, level = np.eye(len(deviation))[:, self.mended], misses.mean(axis=0)
        self.linear = fused([white, AffineMap((misses - level).T @ x / len(x), level)])
        # A network would fit the noise in the faintest directions.
        self.features = AffineMap(whiten * powers[:, None] ** 0.25, white.bias * powers**0.25)
        left = (misses - self.linear(inputs)).std(axis=0)
        self.scale = np.sqrt(left * deviation[self.mended]) + 1e-12
        self.layers: Sequence[AffineMap] = ()

    def train(
        self, inputs: Sequence[np.ndarray], misses: Sequence[np.ndarray], device: str
    ) -> None:
        """The rows come in batches, so that they are never all held in float64."""
        features = np.concatenate([self.features(each).astype(np.float32) for each in inputs])
        foreseen = np.concatenate([self.linear(each) for each in inputs])
        left = (np.concatenate(misses)[:, self.mended] - foreseen) / self.scale
        self.layers = train_network(features, left, device, self.layers)

    def as_map(self) -> AffineMap | NeuralMap:
        """From the inputs to the first of them plus their misses."""
        weight = self.into @ self.linear.weight
        skip = AffineMap(weight + np.eye(*weight.shape), self.into @ self.linear.bias)
        if not self.layers:
            return skip
        first, *middle, last = self.layers
        out = AffineMap(self.into * self.scale, np.zeros(len(self.into)))
        return NeuralMap(skip, (fused([self.features, first]), *middle, fused([last, out])))


def train_network(
    inputs: np.ndarray, outputs: np.ndarray, device: str, start: Sequence[AffineMap] = ()
) -> list[AffineMap]:
    """The layers of a tanh network. With a `start`, the training goes on from those."""
    generator = torch.Generator().manual_seed(len(inputs))
    x, y = (torch.as_tensor(each, dtype=torch.float32, device=device) for each in (inputs, outputs))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        linears = [torch.nn.Linear(*sizes) for sizes in pairwise([x.shape[1], *HIDDEN, y.shape[1]])]
    for linear, layer in zip(linears, _folded(start, inverse), strict=False):
        linear.load_state_dict({key: torch.tensor(own) for key, own in vars(layer).items()})
    steps = [step for linear in linears for step in (linear, _Ramp())]
    network = torch.nn.Sequential(*steps[:-1]).to(device)
    updates = min(UPDATES, max(LEAST_UPDATES, EPOCHS * len(x) // BATCH))
    optimiser = _Muon(network.parameters(), {"lr": 0.0})
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        LEARNING_RATE / (2 if start else 1),
        total_steps=updates,
        pct_start=0.1,
        cycle_momentum=False,
    )
    with torch.enable_grad():
        for batch in torch.randint(len(x), (updates, BATCH), generator=generator).to(device):
            optimiser.zero_grad()
            torch.nn.functional.smooth_l1_loss(network(x[batch]), y[batch], beta=0.3).backward()
            optimiser.step()
            schedule.step()
    trained = [
        AffineMap(*(part.detach().cpu().double().numpy() for part in each.parameters()))
        for each in linears
    ]
    return _folded(trained, lambda line: line)


class _Ramp(torch.nn.Module):
    """A tanh about its lower bend. It learns contacts as well as a SiLU, which no map has."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return AFTER[0] * torch.tanh(BEFORE[0] * x + BEFORE[1]) + AFTER[1]


class _Muon(torch.optim.Optimizer):
    """Momentum whose singular values are all brought near 1 (Jordan et al., 2024).

    It fits more closely than Adam in the same time. Torch's own needs 2.9, and bfloat16.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weights in group["params"]:
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            momentum.lerp_(weights.grad, 1 - MOMENTUM)
            x = weights.grad.lerp(momentum, MOMENTUM).reshape(len(weights), -1)
            is_tall = len(x) > x.shape[1]
            x = (x.T if is_tall else x) / (x.norm() + 1e-12)
            for _ in range(4):  # Newton-Schulz
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            step = 0.2 * x.shape[1] ** 0.5 * (x.T if is_tall else x).reshape(weights.shape)
            weights -= group["lr"] * (step + DECAY * weights)


def _folded(
    layers: Sequence[AffineMap], way: Callable[[ChannelMap], ChannelMap]
) -> list[AffineMap]:
    """With the lines on either side of each ramp's tanh taken into the layers, or out again."""
    folded = list(layers)
    for at, size in enumerate(layer.outputs for layer in layers[:-1]):
        before, after = (
            way(ChannelMap(np.arange(size), np.full(size, scale), np.full(size, offset), size))
            for scale, offset in (BEFORE, AFTER)
        )
        folded[at : at + 2] = fused([folded[at], before]), fused([after, folded[at + 1]])
    return folded
