"""A model of the source's next state, p(s' | s, a), precise enough to calibrate sensors against.

A linear fit comes first. Its errors are then decorrelated, which exposes relations such as "a
position moves by its mean velocity" that hold even when forces differ. A network predicts the
mean and the Student-t scale of what remains: the *innovations*. Two-valued channels (contact
flags) have no density, so a second network gives their probability.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tail_dist.methods.source.transitions import Transitions

DEGREES_OF_FREEDOM = 4.0
PRECISION = 1e-3
"""No prediction is trusted to better than this share of a channel's deviation."""
WIDTH, DEPTH = 128, 3
MOST_LEVELS = 32


class Prediction(NamedTuple):
    error: Tensor
    """(steps, smooth): the innovations' error."""
    learned_scale: Tensor
    """(steps, smooth): the size of the source's own errors in such steps."""
    scale: Tensor
    """(steps, smooth): the same, widened by what the model cannot know."""


class Dynamics(nn.Module):
    """Works on *states*: the smooth channels of an observation, standardised."""

    mean: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    smooth: Tensor
    """Indices of the channels that take more than two values."""
    flags: Tensor
    """Indices of the two-valued channels. The others are constant."""
    spacing: Tensor
    """(smooth,) the step between a state's values if they lie on a lattice, else 0."""
    linear: Tensor
    """(smooth + actions + 1, smooth): the linear fit of a state's change."""
    decorrelate: Tensor
    first_mean: Tensor
    first_deviation: Tensor

    def __init__(self, statistics: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Dynamics.__annotations__:
            self.register_buffer(name, statistics[name].contiguous())
        sizes = [len(self.linear) - 1] + [WIDTH] * DEPTH
        self.hidden = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.head = nn.Linear(WIDTH, 2 * len(self.smooth))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.flagger = nn.Sequential()
        if len(self.flags):
            inputs = sizes[0] + len(self.smooth)
            self.flagger.extend([nn.Linear(inputs, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()])
            self.flagger.append(nn.Linear(64, len(self.flags)))

    @classmethod
    def untrained(cls, steps: Transitions) -> "Dynamics":
        """The linear part, fitted; the network, at zero."""
        seen = steps.observations
        mean, deviation = seen.mean(axis=0), seen.std(axis=0)
        levels = [np.unique(channel) for channel in seen.T]
        counts = np.array([len(values) for values in levels])
        deviation[counts == 1] = 1
        smooth = np.flatnonzero(counts > 2)
        before, after, firsts = (
            ((values - mean) / deviation)[:, smooth]
            for values in (steps.before, steps.after, steps.firsts)
        )
        inputs = np.column_stack([before, steps.actions, np.ones(len(steps))])
        ridge = PRECISION**2 * len(steps) * np.eye(inputs.shape[1])
        linear = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ (after - before))
        statistics = {
            "mean": mean,
            "deviation": deviation,
            "low": seen.min(axis=0),
            "high": seen.max(axis=0),
            "smooth": smooth,
            "flags": np.flatnonzero(counts == 2),
            "spacing": np.float32([_spacing(levels[at]) / deviation[at] for at in smooth]),
            "linear": np.float32(linear),
            "decorrelate": np.float32(_decorrelation(after - before - inputs @ linear)),
            "first_mean": np.float32(firsts.mean(axis=0)),
            "first_deviation": np.float32(firsts.std(axis=0)),
        }
        return cls({name: torch.as_tensor(values) for name, values in statistics.items()})

    def states(self, observations: np.ndarray) -> Tensor:
        """(..., channels) -> (..., smooth)"""
        standard = (torch.tensor(observations) - self.mean) / self.deviation
        return standard[..., self.smooth].float()

    def forward(self, before: Tensor, actions: Tensor, after: Tensor) -> Prediction:
        known, beyond = self.nearest_known(before)
        prediction = self.judge(
            torch.cat([known, actions], dim=1), self.innovations(before, actions, after)
        )
        # Outside the states that it has seen, the model is as unsure as its linear part, or more.
        return prediction._replace(scale=prediction.scale + beyond.norm(dim=1, keepdim=True))

    def innovations(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        change = torch.cat([before, actions], dim=1) @ self.linear[:-1] + self.linear[-1]
        return (after - before - change) @ self.decorrelate.T

    def judge(self, inputs: Tensor, innovations: Tensor) -> Prediction:
        """The network's part, on known states joined to actions."""
        for layer in self.hidden:
            inputs = functional.silu(layer(inputs))
        mean, log_scale = self.head(inputs).tensor_split(2, dim=1)
        learned = log_scale.clamp(max=5).exp()
        return Prediction(innovations - mean, learned, learned + self.floor)

    def flag_logits(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """(steps, flags): that each flag is raised after a step. A contact shows as a jolt."""
        jolts = self.innovations(before, actions, after).asinh()
        return self.flagger(torch.cat([self.nearest_known(before)[0], actions, jolts], dim=1))

    @property
    def floor(self) -> Tensor:
        """(smooth,) the least scale of each innovation."""
        return PRECISION * self.decorrelate.diagonal()

    def nearest_known(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The closest states in the source's range and on its lattice; and the excess over it."""
        low, high = (
            ((bound - self.mean) / self.deviation)[self.smooth].float()
            for bound in (self.low, self.high)
        )
        inside = states.clamp(low, high)
        on_lattice = low + self.spacing * ((inside - low) / self.spacing.clamp(min=1e-9)).round()
        beyond = ((states - inside).abs() - self.spacing / 2).clamp(min=0)
        return torch.where(self.spacing > 0, on_lattice, inside), beyond

    def expected_after(self, before: Tensor, actions: Tensor) -> Tensor:
        error = self(before, actions, before).error
        return before - torch.linalg.solve(self.decorrelate, error.T).T

    def jacobian(self, before: Tensor, actions: Tensor) -> Tensor:
        """(steps, smooth, smooth + actions): d error / d (state, action), at a fixed change."""
        known, beyond = self.nearest_known(before)
        values, slopes = torch.cat([known, actions], dim=1), []
        for layer in self.hidden:
            raw = layer(values)
            gate = raw.sigmoid()
            values = raw * gate
            slopes.append(gate + values * (1 - gate))
        chain = self.head.weight[: len(self.smooth)]
        for layer, slope in zip(reversed(self.hidden), reversed(slopes), strict=True):
            chain = (chain * slope[:, None]) @ layer.weight
        chain[..., : len(self.smooth)] *= ((beyond == 0) & (self.spacing == 0))[:, None]
        return chain.add_(self.decorrelate @ self.linear[:-1].T).neg_()


def student_loss(error: Tensor, scale: Tensor) -> Tensor:
    """The negative log density of Student's t, less a constant."""
    spread = torch.log1p((error / scale).square() / DEGREES_OF_FREEDOM)
    return scale.log() + (DEGREES_OF_FREEDOM + 1) / 2 * spread


def _spacing(levels: np.ndarray) -> float:
    gaps = np.diff(levels)
    multiples = gaps / gaps.min()
    regular = len(levels) <= MOST_LEVELS and np.allclose(multiples, multiples.round(), atol=1e-3)
    return float(gaps.min()) if regular else 0.0


def _decorrelation(errors: np.ndarray) -> np.ndarray:
    """Whitens errors so that each channel is conditioned on the less predictable ones."""
    covariance = errors.T @ errors / len(errors) + PRECISION**2 * np.eye(errors.shape[1])
    order = np.argsort(-np.diag(covariance), kind="stable")
    whitening = np.empty_like(covariance)
    whitening[np.ix_(order, order)] = np.linalg.inv(
        np.linalg.cholesky(covariance[np.ix_(order, order)])
    )
    return whitening
