"""A model of the source's next state, p(s' | s, a), precise enough to calibrate sensors against.

A linear fit comes first. Its errors are then decorrelated, which exposes relations such as "a
position moves by its mean velocity" that hold even when forces differ. A network predicts the
mean and the Student-t scale of what remains: the *innovations*. Two-valued channels (contact
flags) and those that mostly rest at one value have no density: a second network says what to
expect of them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.methods.source.transitions import Transitions

DEGREES_OF_FREEDOM = 4.0
PRECISION = 1e-3
"""No prediction is trusted to better than this share of a channel's deviation."""
WIDTH, DEPTH = 128, 3
MOST_LEVELS = 32
SPARSE = 0.6
"""The share of the time that a sparse channel spends at rest."""


class Steps(NamedTuple):
    """Steps in the model's terms. A *state* is an observation's smooth channels, standardised."""

    before: Tensor
    """(steps, smooth)"""
    actions: Tensor
    """(steps, actions)"""
    after: Tensor
    """(steps, smooth)"""
    flags: Tensor
    """(steps, 2 × flags): before and after the step. -1 is low, 1 is raised, and 0 is unknown."""


class Prediction(NamedTuple):
    error: Tensor
    """(steps, smooth): the innovations' error."""
    learned_scale: Tensor
    """(steps, smooth): the size of the source's own errors in such steps."""
    scale: Tensor
    """(steps, smooth): the same, widened by what the model cannot know."""


class Dynamics(nn.Module):
    mean: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    smooth: Tensor
    """Indices of the channels that are neither flags, sparse nor constant."""
    flags: Tensor
    """Indices of the two-valued channels."""
    sparse: Tensor
    """Indices of the channels that are at `rest` most of the time."""
    rest: Tensor
    """Each channel's most common value."""
    spacing: Tensor
    """(smooth,) the step between a state's values if they lie on a lattice, else 0."""
    linear: Tensor
    """(smooth + actions + 1, smooth): the linear fit of a state's change."""
    decorrelate: Tensor
    """(smooth, smooth): from that fit's errors to innovations."""
    first_mean: Tensor
    first_deviation: Tensor

    def __init__(self, statistics: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Dynamics.__annotations__:
            # A fresh copy: rounding depends on alignment, and a cached model must match a new one.
            self.register_buffer(name, statistics[name].contiguous().clone())
        inputs, smooth, flags = len(self.linear) - 1, len(self.smooth), len(self.flags)
        sizes = [inputs + 2 * flags] + [WIDTH] * DEPTH
        self.hidden = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.head = nn.Linear(WIDTH, 2 * smooth)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.sides = nn.Sequential()
        if sides := flags + len(self.sparse):
            self.sides.extend([nn.Linear(inputs + smooth + 2 * len(self.sparse), WIDTH), nn.SiLU()])
            self.sides.extend([nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, sides)])

    @classmethod
    def untrained(cls, steps: Transitions) -> "Dynamics":
        """The linear part, fitted; the network, at zero."""
        seen = steps.observations
        mean, deviation = seen.mean(axis=0), seen.std(axis=0)
        levels, visits = zip(*(np.unique(each, return_counts=True) for each in seen.T), strict=True)
        counts = np.array([len(values) if np.ptp(values) > 1e-9 else 1 for values in levels])
        deviation[counts == 1] = 1
        spacing = np.array([_spacing(values) for values in levels])
        rests = (np.array([each.max() for each in visits]) > SPARSE * len(seen)) & (spacing == 0)
        smooth = np.flatnonzero((counts > 2) & ~rests)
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
            "sparse": np.flatnonzero((counts > 2) & rests),
            "rest": np.array([each[at.argmax()] for each, at in zip(levels, visits, strict=True)]),
            "spacing": np.float32((spacing / deviation)[smooth]),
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

    def read(self, steps: Transitions) -> Steps:
        """A channel that should be a flag, but is not two-valued here, counts as unknown."""
        rows, low, high = self.flags.numpy(), self.low[self.flags], self.high[self.flags]
        values = torch.tensor(np.stack([steps.before[:, rows], steps.after[:, rows]], axis=1))
        values = (2 * values - low - high) / (high - low)
        is_sharp = (values.abs() - 1).abs().mean(dim=0) < 0.15
        flags = (values.sign() * is_sharp).flatten(1).float()
        actions = torch.tensor(steps.actions).float()
        return Steps(self.states(steps.before), actions, self.states(steps.after), flags)

    def forward(self, steps: Steps) -> Prediction:
        inputs, beyond = self.inputs(steps)
        prediction = self.judge(inputs, self.innovations(steps))
        # Outside the states that it has seen, the model is as unsure as its linear part, or more.
        return prediction._replace(scale=prediction.scale + beyond.norm(dim=1, keepdim=True))

    def inputs(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """What the network is given, and how far each state is beyond the source's range.

        States are moved into that range, and on to its lattice if it has one.
        """
        low, high = (
            ((bound - self.mean) / self.deviation)[self.smooth].float()
            for bound in (self.low, self.high)
        )
        inside = steps.before.clamp(low, high)
        on_lattice = low + self.spacing * ((inside - low) / self.spacing.clamp(min=1e-9)).round()
        beyond = ((steps.before - inside).abs() - self.spacing / 2).clamp(min=0)
        known = torch.where(self.spacing > 0, on_lattice, inside)
        return torch.cat([known, steps.actions, steps.flags], dim=1), beyond

    def innovations(self, steps: Steps) -> Tensor:
        change = torch.cat([steps.before, steps.actions], dim=1) @ self.linear[:-1]
        return (steps.after - steps.before - change - self.linear[-1]) @ self.decorrelate.T

    def judge(self, inputs: Tensor, innovations: Tensor) -> Prediction:
        """The network's part."""
        for layer in self.hidden:
            inputs = functional.silu(layer(inputs))
        mean, log_scale = self.head(inputs).tensor_split(2, dim=1)
        learned = log_scale.clamp(max=5).exp()
        return Prediction(innovations - mean, learned, learned + self.floor)

    def side_channels(
        self, inputs: Tensor, innovations: Tensor, events: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """After each step: the flags' logits, and the sparse channels' events.

        A contact shows as a jolt in the innovations. One part of its force also tells of the
        others, so `events` may give those that are known, with NaN for the rest.
        """
        if events is None:
            events = inputs.new_full((len(inputs), len(self.sparse)), torch.nan)
        unflagged = inputs[:, : len(self.linear) - 1]
        hints = events.nan_to_num().asinh(), events.isfinite()
        outputs = self.sides(torch.cat([unflagged, innovations.asinh(), *hints], dim=1))
        return outputs[:, : len(self.flags)], outputs[:, len(self.flags) :]

    def events(self, observations: np.ndarray) -> Tensor:
        """(..., channels) -> (..., sparse): how far from its rest each is, in deviations."""
        return ((torch.tensor(observations) - self.rest) / self.deviation)[..., self.sparse].float()

    @property
    def floor(self) -> Tensor:
        """(smooth,) the least scale of each innovation."""
        return PRECISION * self.decorrelate.diagonal()

    def misses(self, steps: Steps) -> Tensor:
        """(steps, smooth): the states after, less their prediction."""
        return torch.linalg.solve(self.decorrelate, self(steps).error.T).T

    def jacobian(self, steps: Steps) -> Tensor:
        """(steps, smooth, smooth + actions): d error / d (state, action), at a fixed change."""
        (values, beyond), slopes = self.inputs(steps), []
        for layer in self.hidden:
            raw = layer(values)
            gate = raw.sigmoid()
            values = raw * gate
            slopes.append(gate + values * (1 - gate))

        weights = [layer.get_parameter("weight") for layer in self.hidden]

        def backwards(*slopes: Tensor) -> Tensor:
            chain = self.head.weight[: len(self.smooth)]
            for weight, slope in zip(reversed(weights), reversed(slopes), strict=True):
                chain = (chain * slope[:, None]) @ weight
            return chain[..., : len(self.linear) - 1]

        # In pieces that stay in the processor's cache, which is several times faster.
        chain = torch.cat(list(map(backwards, *(slope.split(32) for slope in slopes))))
        chain[..., : len(self.smooth)] *= ((beyond == 0) & (self.spacing == 0))[:, None]
        return -(chain + self.decorrelate @ self.linear[:-1].T)


def student_loss(error: Tensor, scale: Tensor) -> Tensor:
    """The negative log density of Student's t, less a constant."""
    spread = torch.log1p((error / scale).square() / DEGREES_OF_FREEDOM)
    return scale.log() + (DEGREES_OF_FREEDOM + 1) / 2 * spread


def _spacing(levels: np.ndarray) -> float:
    if not 1 < len(levels) <= MOST_LEVELS:
        return 0.0
    gaps = np.diff(levels)
    multiples = gaps / gaps.min()
    regular = np.allclose(multiples, multiples.round(), 0, 1e-3)
    return float(gaps.min()) if regular and multiples.max() < MOST_LEVELS else 0.0


def _decorrelation(errors: np.ndarray) -> np.ndarray:
    """Whitens errors so that each channel is conditioned on the less predictable ones."""
    covariance = errors.T @ errors / len(errors) + PRECISION**2 * np.eye(errors.shape[1])
    order = np.argsort(-np.diag(covariance), kind="stable")
    whitening = np.empty_like(covariance)
    whitening[np.ix_(order, order)] = np.linalg.inv(
        np.linalg.cholesky(covariance[np.ix_(order, order)])
    )
    return whitening


def imagine(
    model: Dynamics, firsts: np.ndarray, scripts: Sequence[np.ndarray], spec: ActionSpec
) -> list[Episode]:
    """The model's response to each action sequence, from (scripts, channels) first observations."""
    longest = max(map(len, scripts))
    actions = torch.zeros(len(scripts), longest, spec.size)
    for row, script in enumerate(scripts):
        actions[row, : len(script)] = torch.tensor(spec.encode(script))
    states = [model.states(firsts)]
    unknown = torch.zeros(len(scripts), 2 * len(model.flags))
    for step in range(longest):
        standstill = Steps(states[-1], actions[:, step], states[-1], unknown)
        states.append((states[-1] - model.misses(standstill)).clamp(-1e3, 1e3))
    observations = np.repeat(firsts[:, None], longest + 1, axis=1)
    smooth = torch.stack(states, dim=1) * model.deviation[model.smooth]
    observations[..., model.smooth.numpy()] = (smooth + model.mean[model.smooth]).numpy()
    return [
        Episode(observations[row, : len(script) + 1], script) for row, script in enumerate(scripts)
    ]
