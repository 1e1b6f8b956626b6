"""The objective of a learned map: the negative log posterior of s = W y + b, given target steps.

    loss = Σ_spans w Σ [−log p(error) − ½ log det(W C Wᵀ)] − w Σ_episodes log p(s_0) − log prior

An error is that of the source's model, summed over a span: one step, or a stretch of them. p is the
model's density, widened by the most likely extra noise. C is the covariance of the target's
changes, so the determinant is the map's Jacobian where W is square, and still defined where it is
not. w = MOST / (MOST + terms in the sum), as the model's errors repeat. Every step counts, whoever
chose its action. Where there are anchors, the density of their states joins that of s_0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tail_dist.faults.fault import worth
from tail_dist.methods.learned.anchors import Anchors
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.noise import Noise, extra_variance, inverse_root
from tail_dist.methods.learned.whitening import standardising, whitening
from tail_dist.methods.source.dynamics import PRECISION, Dynamics, student_loss
from tail_dist.methods.source.transitions import Transitions

MOST = 300
"""No number of steps counts for more than this many independent ones."""
ANCHORS_A_DRAW = 3
"""So many count as one, since a replay's error lasts."""
SAMPLE_STEPS = 400
OUTLIER = 5.0
"""In scales of the noise: the error at which a step counts half in a stretch."""
GAIN_DEVIATION = 0.02
STILL = 0.02
"""The share of a state's own variation under which its exact changes count for no volume."""


class Point(NamedTuple):
    """A candidate as tensors, from the target's standardised channels to the model's states."""

    weight: Tensor
    centre: Tensor
    gains: Tensor


class Span(NamedTuple):
    sums: Callable[[Tensor], Tensor]
    """(steps, ...) -> (spans, ...)"""
    worth: float
    """How many independent ones they count as."""


class Objective:
    def __init__(
        self,
        model: Dynamics,
        steps: Transitions,
        stretches: bool = False,
        anchors: Anchors | None = None,
    ) -> None:
        """Sensor noise cancels in the sum of successive errors, and a wrong offset adds up. So
        `stretches` hold a map's numbers far better. Single steps are enough to search by."""
        self.model, self.steps, self.smooth = model, steps, model.smooth.numpy()
        self.spans = [Span(lambda values: values, worth(len(steps), MOST))]
        self.spans += [_summing(steps.stretch)] if stretches else []
        self.first_weight = worth(len(steps.firsts), MOST) / len(steps.firsts)
        self.standard, self.white = standardising(steps.observations), whitening(steps.observations)
        self.seen = [
            torch.tensor(self.standard(each)) for each in (steps.before, steps.after, steps.firsts)
        ]
        self.anchors = anchors
        self.anchored = torch.tensor(self.standard(anchors.shown if anchors else steps.firsts[:0]))
        self.anchor_worth = worth(len(self.anchored) / ANCHORS_A_DRAW, MOST)
        changes = self.seen[1] - self.seen[0]
        self.is_plain = _without_jumps(changes) if len(model.rare) else slice(None)

    def __call__(self, candidate: Candidate) -> float:
        loss = self.loss(candidate, self.point(candidate)).nan_to_num(torch.inf, torch.inf)
        return float(loss) + candidate.price

    def sample(self) -> "Objective":
        """A quick one, of a few single steps."""
        return Objective(self.model, self.steps.thinned(SAMPLE_STEPS))

    def point(self, candidate: Candidate) -> Point:
        model, affine = self.model, candidate.affine
        weight = torch.tensor(affine.weight @ self.standard.colour) / model.deviation[:, None]
        centre = (torch.tensor(affine(self.standard.mean)) - model.mean) / model.deviation
        gains = torch.tensor(candidate.gains * np.ones(len(candidate.order)))
        return Point(weight[self.smooth], centre[self.smooth], gains)

    def mapped(self, candidate: Candidate, point: Point) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The states before, the actions as the source would take them, those after, the first."""
        before, after, firsts = (
            (each @ point.weight.T + point.centre).float() for each in self.seen
        )
        actions = torch.tensor(self.steps.actions @ candidate.order.T) * point.gains
        return before, actions.float(), after, firsts

    def loss(self, candidate: Candidate, point: Point, noises: Sequence[Noise] = ()) -> Tensor:
        """All that depends on the numbers.

        The `noises` are each span's and then the anchors', and by default the most likely.
        """
        prior = ((point.gains - 1) / GAIN_DEVIATION).square().sum() / 2
        if mixed := candidate.mixed_weights:
            prior = prior + mixed * self.unevenness(point).log1p()
        loss = self.data_loss(self.mapped(candidate, point), noises[: len(self.spans)]) + prior
        if self.anchors is None:
            return loss
        errors = self.anchor_errors(point)
        noise = noises[-1] if noises else Noise.of(*errors)
        spread = _log_spread(errors[0] + self.anchors.states).sum()
        return loss + self.anchor_worth * (noise.loss(*errors) - spread)

    def anchor_errors(self, point: Point) -> tuple[Tensor, Tensor]:
        """(anchors, smooth) the mapped states less the replays', and the replays' variance."""
        assert self.anchors is not None
        states = (self.anchored @ point.weight.T + point.centre).float()
        return states - self.anchors.states, self.anchors.variance

    def unevenness(self, point: Point) -> Tensor:
        """0 for a turn, and more as a mix stretches some directions more than others.

        As a prior, it sizes the directions that hardly moved like the rest. Under the logarithm,
        it lets go of a map that the steps show to be uneven.
        """
        weight = self.model.deviation[self.smooth, None] * point.weight
        gram = weight @ weight.T
        return -torch.logdet(gram / gram.diagonal().mean() + 1e-6 * torch.eye(len(gram))) / 2

    def data_loss(
        self, mapped: Sequence[Tensor], noises: Sequence[Noise] = (), volume: Tensor | None = None
    ) -> Tensor:
        """Of any map's states. One that bends gives the mean log determinant of its Jacobian."""
        before, actions, after, firsts = mapped
        errors, noises = self.errors(before, actions, after, noises)
        if volume is None:
            changes = (after - before)[self.is_plain].double()
            floor = self._floor(noises[0]).square().diag()
            volume = torch.logdet(changes.T @ changes / len(changes) + floor) / 2
        starts = (firsts - self.model.first_mean) @ self.first_whitening(noises[0]).T
        loss = self.first_weight * (student_loss(starts) - _log_spread(starts)).sum()
        for span, noise, each in zip(self.spans, noises, errors, strict=True):
            loss = loss + span.worth * (noise.loss(*each) - volume)
        return loss

    def errors(
        self, before: Tensor, actions: Tensor, after: Tensor, noises: Sequence[Noise] = ()
    ) -> tuple[list[tuple[Tensor, Tensor]], list[Noise]]:
        """For each span, the errors and the variance of the source's own, and then its noise.

        A stretch leaves out the outliers among its steps. The model predicts the likeliest step,
        so slips and impacts err to one side, and their sum would pass for a wrong scale.
        """
        error, scale = self.model(before, actions, after)
        errors = [(error, variance := scale.square())]
        noises = list(noises) or [Noise.of(error, variance)]
        for span in self.spans[1:]:
            usual = error / (1 + (error.square() / (variance + noises[0].extra) / OUTLIER**2) ** 4)
            errors.append((span.sums(usual), span.sums(variance)))
        return errors, noises + [Noise.of(*each) for each in errors[len(noises) :]]

    def first_whitening(self, noise: Noise) -> Tensor:
        """(smooth, smooth) for the scatter of the source's resets, and the extra noise."""
        extra = torch.linalg.inv(self.model.decorrelate.double()) * noise.extra.sqrt()
        least = (3 * PRECISION) ** 2 * torch.eye(len(extra))
        return inverse_root(self.model.first_covariance + extra @ extra.T + least).float()

    def _floor(self, noise: Noise) -> Tensor:
        """(smooth,) of the Jacobian. Errors far under their scale would not hold a blow-up back,
        so it is higher where the model is exact."""
        exactness = (PRECISION * self.model.decorrelate.diagonal()) ** 2 * noise.precision
        return PRECISION + STILL * exactness * self.model.freedom

    def persistence(self, candidate: Candidate) -> Tensor:
        """(smooth,) how far an error's sign foretells the next one's, as noise never does."""
        signs = self.model(*self.mapped(candidate, self.point(candidate))[:3])[0].sign()
        return (signs[1:] * signs[:-1]).mean(dim=0)

    def misfit(self, candidate: Candidate) -> float:
        return misfit(self.model, *self.mapped(candidate, self.point(candidate))[:3])


def misfit(model: Dynamics, before: Tensor, actions: Tensor, after: Tensor) -> float:
    """How much larger the errors are than the source's own, as a mean log ratio. 0 is a match."""
    error, scale = model(before, actions, after)
    return float((extra_variance(error, scale.square()) / scale.square()).log1p().mean() / 2)


def _log_spread(values: Tensor) -> Tensor:
    """(columns,) stands for the Jacobian in a density of states, so that squashing does not pay."""
    return (values.var(dim=0, correction=0) + 0.1).log() / 2


def _summing(labels: np.ndarray) -> Span:
    names, index = map(torch.tensor, np.unique(labels, return_inverse=True))

    def sums(values: Tensor) -> Tensor:
        return values.new_zeros(len(names), *values.shape[1:]).index_add(0, index, values)

    return Span(sums, worth(len(names), MOST))


def _without_jumps(changes: Tensor) -> np.ndarray:
    """(steps,) the 70% with the least covariance. Following a rare channel must gain no volume."""
    is_kept = torch.ones(len(changes), dtype=torch.bool)
    for _ in range(8):
        gram = changes[is_kept].T @ changes[is_kept] + 1e-8 * torch.eye(changes.shape[1])
        distances = (changes @ torch.linalg.inv(gram) * changes).sum(dim=1)
        is_kept = distances <= distances.quantile(0.7)
    return is_kept.numpy()
