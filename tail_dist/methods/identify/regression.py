"""What an estimator computes: a ridge regression, and a network for what that leaves."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from tail_dist.maps import AffineMap, NeuralMap, fused

HIDDEN, BATCH, LEARNING_RATE = (160, 160, 160, 160), 2048, 0.04
UPDATES, EPOCHS = (200, 900), 16
"""A training passes over the rows so many times, within these updates."""
MOMENTUM, DECAY, RIDGE = 0.9, 0.01, 1e-4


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
        self.network: Network | None = None

    def train(
        self, inputs: Sequence[np.ndarray], misses: Sequence[np.ndarray], device: str
    ) -> None:
        """The rows come in batches, so that they are never all held in float64."""
        features = np.concatenate([self.features(each).astype(np.float32) for each in inputs])
        foreseen = np.concatenate([self.linear(each) for each in inputs])
        left = (np.concatenate(misses)[:, self.mended] - foreseen) / self.scale
        self.network = self.network or Network(features.shape[1], left.shape[1], device)
        self.network.train(features, left)

    def as_map(self) -> AffineMap | NeuralMap:
        """From the inputs to the first of them plus their misses."""
        weight = self.into @ self.linear.weight
        skip = AffineMap(weight + np.eye(*weight.shape), self.into @ self.linear.bias)
        if self.network is None:
            return skip
        first, *middle, last = self.network.tanh_layers()
        out = AffineMap(self.into * self.scale, np.zeros(len(self.into)))
        return NeuralMap(skip, (fused([self.features, first]), *middle, fused([last, out])))


class Network:
    """A hidden unit is 4 σ(x − 2) − ½, which is 2 tanh(x / 2 − 1) + 1½.

    That is a tanh about its lower bend. It learns contacts as well as a SiLU, which no map has.
    """

    def __init__(self, inputs: int, outputs: int, device: str) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            linears = [torch.nn.Linear(*sizes) for sizes in pairwise([inputs, *HIDDEN, outputs])]
        self.linears, self.device = torch.nn.ModuleList(linears).to(device), device
        # bfloat16 is quicker on a CPU that has it, and far slower on any other.
        cpu: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        self.dtype = torch.bfloat16 if device == "cpu" and cpu.get("avx512_bf16") else torch.float32
        self.rate = LEARNING_RATE

    def train(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """It goes on from the last training. Later rows are drawn more often."""
        x = torch.as_tensor(inputs, dtype=self.dtype, device=self.device)
        y = torch.as_tensor(outputs, dtype=torch.float32, device=self.device)
        updates = int(np.clip(EPOCHS * len(x) / BATCH, *UPDATES))
        draws = np.random.default_rng(len(x)).triangular(0, len(x), len(x), (updates, BATCH))
        weights = list(self.linears.parameters())
        momenta = [torch.zeros_like(each) for each in weights]
        for done, batch in enumerate(torch.as_tensor(draws.astype(int), device=self.device)):
            with torch.enable_grad(), torch.autocast("cpu", enabled=self.dtype == torch.bfloat16):
                hidden = x.index_select(0, batch)
                for linear in self.linears[:-1]:
                    hidden = 4 * torch.sigmoid(linear(hidden) - 2) - 0.5
                loss = torch.nn.functional.smooth_l1_loss(self.linears[-1](hidden), y[batch])
            rate = self.rate * min(20 * (done + 1) / updates, 1 - done / updates)
            gradients = torch.autograd.grad(loss, weights)
            for own, gradient, momentum in zip(weights, gradients, momenta, strict=True):
                step = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
                step = _orthogonal((step / (step.norm() + 1e-12)).to(self.dtype))
                own.data.mul_(1 - rate * DECAY).sub_(step, alpha=0.2 * rate * max(own.shape) ** 0.5)
        self.rate = LEARNING_RATE / 2

    def tanh_layers(self) -> list[AffineMap]:
        """The same function, with a plain tanh between the layers."""
        layers = [
            AffineMap(*(part.detach().cpu().double().numpy() for part in each.parameters()))
            for each in self.linears
        ]
        layers[1:] = [
            AffineMap(2 * own.weight, own.bias + 1.5 * own.weight.sum(1)) for own in layers[1:]
        ]
        return [*(AffineMap(own.weight / 2, own.bias / 2 - 1) for own in layers[:-1]), layers[-1]]


def _orthogonal(step: torch.Tensor) -> torch.Tensor:
    """A step of norm 1, with all its singular values brought near 1 by Newton-Schulz.

    This is Muon (Jordan et al., 2024), which fits more closely than Adam in the same time.
    Torch's own needs 2.9, and always takes bfloat16.
    """
    if step.ndim == 1:
        return step
    if len(step) > step.shape[1]:
        return _orthogonal(step.T).T
    for _ in range(4):
        gram = step @ step.T
        step = step.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), step, beta=3.4445)
    return step
