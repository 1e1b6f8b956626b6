"""How well the source's dynamics explain target steps behind a map."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tail_dist.maps import AffineMap, Transform
from tail_dist.methods.source.dynamics import (
    DEGREES_OF_FREEDOM,
    PRECISION,
    Dynamics,
    Steps,
    student_loss,
)
from tail_dist.methods.source.transitions import Transitions


@dataclass(frozen=True)
class Errors:
    """Prediction errors (rows, smooth), with scales widened until they cover them."""

    values: Tensor
    scale: Tensor

    @classmethod
    def covered(cls, values: Tensor, expected: Tensor) -> "Errors":
        """Add each channel's most likely extra noise.

        The target may be noisier than the source, and a wrong map looks like noise. The extra
        shrinks as a fit improves, which anneals the fit with no schedule.
        """
        squares, variance = values.detach().square(), expected.detach().square()
        extra = squares.median(dim=0).values
        for _ in range(4):
            total = variance + extra
            robust = (DEGREES_OF_FREEDOM + 1) * squares / (DEGREES_OF_FREEDOM + squares / total)
            weight = total.square().reciprocal()
            target = ((robust - variance) * weight).sum(dim=0) / weight.sum(dim=0)
            extra = target.clamp(min=extra / 10)
        return cls(values, (expected.square() + extra).sqrt())

    @property
    def weights(self) -> Tensor:
        """For reweighted least squares."""
        return (DEGREES_OF_FREEDOM + 1) / (
            DEGREES_OF_FREEDOM * self.scale.square() + self.values.square()
        )

    @property
    def loss(self) -> Tensor:
        return student_loss(self.values, self.scale)


def step_errors(model: Dynamics, steps: Steps) -> Errors:
    prediction = model(steps)
    return Errors.covered(prediction.error, prediction.scale)


def start_errors(model: Dynamics, firsts: Tensor) -> Errors:
    return Errors.covered(firsts - model.first_mean, model.first_deviation + PRECISION)


def mapped(model: Dynamics, transform: Transform, steps: Transitions) -> Steps:
    return model.read(replace(steps, before=transform(steps.before), after=transform(steps.after)))


def strain(model: Dynamics, transform: Transform, steps: Transitions) -> float:
    """How much larger the errors are than the model expects, as a mean log ratio. 0 is a match."""
    prediction = model(mapped(model, transform, steps))
    # States far outside the source's range widen the model's scale: that is no excuse.
    expected = prediction.learned_scale + model.floor
    return float((Errors.covered(prediction.error, expected).scale / expected).log().mean())


def misses_persist(model: Dynamics, transform: Transform, steps: Transitions) -> bool:
    """Whether one step's error foretells the next one's, as sensor noise never does."""
    latest = steps.take(np.arange(len(steps))[-3000:])
    signs = model(mapped(model, transform, latest)).error.sign()
    return bool((signs[1:] * signs[:-1]).mean(dim=0).max() > 0.4)


def surprise(model: Dynamics, affine: AffineMap, steps: Transitions) -> float:
    """The negative log-likelihood of target steps, in nats a step and channel, less a constant.

    The map's volume counts, so squashing the observations does not help. A direction squashed
    to nothing costs what it would if nothing about it could be predicted.
    """
    read = mapped(model, affine, steps)
    after = read.after
    loss = step_errors(model, read).loss.sum()
    loss += start_errors(model, model.states(affine(steps.firsts))).loss.sum()
    # Flags and sparse channels have no density, so following one gains a state no volume.
    sides = affine(steps.after)[:, np.union1d(model.flags, model.sparse)]
    sides = np.column_stack([sides, np.ones(len(steps))])
    states = after.double().numpy()
    centred = torch.tensor(states - sides @ np.linalg.lstsq(sides, states, rcond=1e-8)[0])
    covariance = centred.T @ centred / len(steps) + PRECISION**2 * torch.eye(after.shape[1])
    volume = torch.logdet(covariance) / 2 * (1 + len(steps.firsts) / len(steps))
    return float(loss / len(steps) - volume) / after.shape[1]
