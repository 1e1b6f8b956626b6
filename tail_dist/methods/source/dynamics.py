"""A model of the source's next state, p(s' | s, a), precise enough to calibrate sensors against.

A linear fit comes first. Its errors are decorrelated, which exposes relations such as "a position
moves by its mean velocity" that hold even when forces differ. A network predicts the mean and the
Student-t scale of these *innovations*. A *state* is an observation's smooth channels, standardised.
*Rare* channels take two values or mostly rest at one, so they have no density: a second network
says what to expect of them.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.methods.source.transitions import Transitions

DEGREES_OF_FREEDOM = 4.0
PRECISION = 1e-3
"""No prediction is trusted to better than this share of a channel's deviation."""
WIDTH = 96
MOST_LEVELS = 32
RESTING, HELD = 0.6, 0.95
"""The shares of steps at one value that make a channel rare, and with no change, a goal."""


class Network(nn.Module):
    """A perceptron that starts at zero. The last row of each layer's matrix is its bias."""

    def __init__(self, *sizes: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        layers = [
            torch.randn(a + 1, b, generator=generator) / (a + 1) ** 0.5 for a, b in pairwise(sizes)
        ]
        self.layers = nn.ParameterList([*layers[:-1], 0 * layers[-1]])

    def forward(self, values: Tensor) -> Tensor:
        for depth, layer in enumerate(self.parameters()):
            values = functional.linear(
                functional.silu(values) if depth else values, layer[:-1].T, layer[-1]
            )
        return values


class Dynamics(nn.Module):
    mean: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    rest: Tensor
    """Each channel's most common value."""
    levels: Tensor
    """How many values each channel takes."""
    smooth: Tensor
    rare: Tensor
    """Indices. The channels that are in neither are constant."""
    spacing: Tensor
    """(smooth,) the step between a state's values if they lie on a lattice, else 0."""
    linear: Tensor
    """(smooth + actions + 1, smooth): the linear fit of a state's change."""
    decorrelate: Tensor
    """(smooth, smooth): from that fit's errors to innovations."""
    is_heeded: Tensor
    """(smooth + actions,) all inputs but those that hold their value, such as a goal. A fit would
    read the network's ripple along these as evidence."""
    freedom: Tensor
    """(smooth,) each state's deviation, given all the others."""
    first_mean: Tensor
    first_covariance: Tensor

    def __init__(self, statistics: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Dynamics.__annotations__:
            # A fresh copy: rounding depends on alignment, and a cached model must match a new one.
            self.register_buffer(name, statistics[name].contiguous().clone())
        inputs, smooth = len(self.linear) - 1, len(self.smooth)
        self.network = Network(inputs, WIDTH, WIDTH, WIDTH, 2 * smooth)
        self.events = Network(inputs + smooth, WIDTH, WIDTH, len(self.rare))
        self.requires_grad_(False)

    @classmethod
    def untrained(cls, steps: Transitions) -> "Dynamics":
        """The linear part, fitted; the networks, at zero."""
        seen = steps.observations
        values, visits = zip(*(np.unique(each, return_counts=True) for each in seen.T), strict=True)
        levels = np.array([len(each) if np.ptp(each) > 1e-9 else 1 for each in values])
        mean, deviation = seen.mean(axis=0), np.where(levels > 1, seen.std(axis=0), 1)
        spacing = np.array([_spacing(each) for each in values])
        rests = (np.array([each.max() for each in visits]) > RESTING * len(seen)) & (spacing == 0)
        is_held = np.mean(steps.before == steps.after, axis=0) > HELD
        is_smooth = (levels > 2) & ~rests
        smooth = np.flatnonzero(is_smooth)
        before, after, firsts = (
            (each - mean) / deviation for each in (steps.before, steps.after, steps.firsts)
        )
        # Each error is conditioned on those of the less predictable channels, which come first.
        for _ in range(2):
            is_heeded = np.append(~is_held[smooth], np.ones(steps.actions.shape[1], bool))
            inputs = is_heeded * np.hstack([before[:, smooth], steps.actions])
            inputs = np.column_stack([inputs, np.ones(len(steps))])
            changes, ridge = (after - before)[:, smooth], PRECISION**2 * np.eye(inputs.shape[1])
            linear = np.linalg.solve(inputs.T @ inputs + len(steps) * ridge, inputs.T @ changes)
            errors = changes - inputs @ linear
            used, smooth = smooth, smooth[np.argsort(-errors.var(axis=0), kind="stable")]
        statistics = {
            "mean": mean,
            "deviation": deviation,
            "low": seen.min(axis=0),
            "high": seen.max(axis=0),
            "rest": np.array([each[at.argmax()] for each, at in zip(values, visits, strict=True)]),
            "levels": levels,
            "smooth": used,
            "rare": np.flatnonzero((levels > 1) & ~is_smooth),
            "spacing": np.float32((spacing / deviation)[used]),
            "linear": np.float32(linear),
            "decorrelate": np.float32(np.linalg.inv(np.linalg.cholesky(_moments(errors)))),
            "is_heeded": is_heeded,
            "freedom": np.float32(np.linalg.inv(_moments(before[:, used])).diagonal() ** -0.5),
            "first_mean": np.float32(firsts.mean(axis=0)[used]),
            "first_covariance": np.atleast_2d(np.cov(firsts.T, bias=True))[np.ix_(used, used)],
        }
        return cls({name: torch.as_tensor(each) for name, each in statistics.items()})

    def states(self, observations: np.ndarray | Tensor) -> Tensor:
        """(..., channels) -> (..., smooth)"""
        values = observations if isinstance(observations, Tensor) else torch.tensor(observations)
        return ((values - self.mean) / self.deviation)[..., self.smooth].float()

    def forward(self, before: Tensor, actions: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """(..., smooth) twice: the innovations' errors, and the size of the source's own."""
        return self.errors(self.inputs(before, actions), self.innovations(before, actions, after))

    def errors(self, inputs: Tensor, innovations: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_scale = self.network(inputs * self.is_heeded).tensor_split(2, dim=-1)
        return innovations - mean, log_scale.clamp(
            max=5
        ).exp() + PRECISION * self.decorrelate.diagonal()

    def inputs(self, before: Tensor, actions: Tensor) -> Tensor:
        """The network gets states within the source's range, and on its lattice if it has one."""
        low, high = self.states(torch.stack([self.low, self.high]))
        known = before.clamp(low, high)
        if self.spacing.any():
            # A smooth staircase, since rounding would leave jumps in a fit's loss.
            phase = 2 * torch.pi * (known - low) / self.spacing.clamp(min=1e-9)
            known = known - self.spacing * phase.sin() / (2 * torch.pi)
        return torch.cat([known, actions], dim=-1)

    def innovations(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        change = torch.cat([before, actions], dim=-1) @ self.linear[:-1] + self.linear[-1]
        return (after - before - change) @ self.decorrelate.T

    def expected_events(self, inputs: Tensor, innovations: Tensor) -> Tensor:
        """(steps, rare): each one's distance from its rest after the step, in deviations."""
        return self.events(torch.cat([inputs, innovations.asinh()], dim=1))

    def misses(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        """(steps, smooth): the states after, less their prediction."""
        return torch.linalg.solve(self.decorrelate, self(before, actions, after)[0].T).T

    def imagine(
        self, firsts: np.ndarray, scripts: Sequence[np.ndarray], spec: ActionSpec
    ) -> list[Episode]:
        """The response to each action sequence, from (scripts, channels) first observations."""
        encoded = [torch.tensor(spec.encode(script)).float() for script in scripts]
        states = [self.states(firsts)]
        for actions in nn.utils.rnn.pad_sequence(encoded):
            state = states[-1]
            states.append((state - self.misses(state, actions, state)).clamp(-1e3, 1e3))
        seen = np.repeat(firsts[:, None], len(states), axis=1)
        smooth = torch.stack(states, dim=1) * self.deviation[self.smooth] + self.mean[self.smooth]
        seen[..., self.smooth.numpy()] = smooth.numpy()
        return [
            Episode(own[: len(each) + 1], each) for own, each in zip(seen, scripts, strict=True)
        ]


def student_loss(error: Tensor) -> Tensor:
    """The negative log density of Student's t, less a constant."""
    return (DEGREES_OF_FREEDOM + 1) / 2 * torch.log1p(error.square() / DEGREES_OF_FREEDOM)


def _moments(values: np.ndarray) -> np.ndarray:
    return values.T @ values / len(values) + PRECISION**2 * np.eye(values.shape[1])


def _spacing(values: np.ndarray) -> float:
    if not 1 < len(values) <= MOST_LEVELS:
        return 0.0
    gaps = np.diff(values)
    multiples = gaps / gaps.min()
    regular = np.allclose(multiples, multiples.round(), 0, 1e-3)
    return float(gaps.min()) if regular and multiples.max() < MOST_LEVELS else 0.0
