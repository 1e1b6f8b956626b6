"""How far a fitted affine map can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.moves import channel_moves
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.rare import flag_swaps, rare_errors
from tail_dist.methods.learned.solver import Quadratic
from tail_dist.methods.learned.whitening import regression, whitening
from tail_dist.methods.source.knowledge import Source

UNDETERMINED = 0.2
"""The standard error, in deviations, past which a channel counts as undetermined."""
DOUBT = 0.2
"""Nats a step that prove nothing: a policy steers to the states that its map claims."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Standard errors, each (source channels,)."""

    value: np.ndarray
    """Of the mapped value over the states that the policy visits, in deviations."""
    scale: np.ndarray
    """Of the scale, relative to it."""
    offset: np.ndarray
    """Of the mapped value at its mean, in the source's units."""
    rivals: tuple[AffineMap, ...] = ()
    """Signs or swaps that explain the steps as well, each as what it would do to a true state."""
    lasting: tuple[AffineMap, ...] = ()
    """Rivals that more trials would hardly rule out."""

    def open_channels(self, with_lasting: bool = True) -> np.ndarray:
        is_open = self.value > UNDETERMINED
        for rival in self.rivals + self.lasting * with_lasting:
            is_open |= (rival.weight != np.eye(len(is_open))).any(axis=1)
        return np.flatnonzero(is_open)


def standard_errors(source: Source, objective: Objective, candidate: Candidate) -> Uncertainty:
    """By Laplace's approximation: the covariance is the inverse of the loss's Hessian."""
    near, deviation = Quadratic(objective, candidate), source.dynamics.deviation.numpy()
    covariance, rows = torch.linalg.inv(near.hessian).numpy(), near.rows.numpy()
    forward = candidate.affine.weight @ near.coordinates.colour
    usual = source.usual_states - candidate.affine(near.coordinates.mean)
    usual = (usual / deviation) @ np.linalg.pinv(forward / deviation[:, None], 1e-6).T
    usual = np.column_stack([usual, np.ones(len(usual))])
    moments, errors = usual.T @ usual / len(usual), np.zeros((3, len(deviation)))
    for at in np.unique(rows):
        row, columns = objective.smooth[at], near.columns.numpy()[rows == at]
        block = covariance[np.ix_(rows == at, rows == at)] * deviation[row] ** 2
        value = np.sum(block * moments[np.ix_(columns, columns)]) / source.spread[1][row] ** 2
        scale = np.trace(block[:-1, :-1]) / max(np.sum(forward[row] ** 2), 1e-300)
        errors[:, row] = value, scale, block[-1, -1]
    return Uncertainty(*np.sqrt(errors.clip(min=0)))


def out_of_reach(source: Source, affine: AffineMap, seen: np.ndarray) -> np.ndarray:
    """(channels,) the part of the policy's states that no direction seen to move can give."""
    white, deviation = whitening(seen), source.spread[1]
    usual = (source.usual_states - affine(white.mean)) / deviation
    reach = affine.weight @ white.colour / deviation[:, None]
    # Not an SVD, which may fail to converge on a large channel map.
    sizes, axes = np.linalg.eigh(reach @ reach.T)
    reached = axes[:, sizes > 1e-10 * sizes.max()]
    return np.sqrt(np.mean((usual - usual @ reached @ reached.T) ** 2, axis=0))


def uncertainty(source: Source, objective: Objective, candidate: Candidate) -> Uncertainty:
    """The standard errors, the directions that never moved, and the rivals."""
    errors, seen = standard_errors(source, objective, candidate), objective.steps.observations
    value = np.hypot(errors.value, out_of_reach(source, candidate.affine, seen))
    sample, outputs = objective.sample(), candidate.affine(seen)
    weight, rivals = candidate.affine.weight, []
    is_touched = (weight != np.eye(*weight.shape)).any(axis=1)
    bar = sample(candidate) - candidate.price + DOUBT * sample.spans[0].worth
    for move in channel_moves(sample, candidate) if np.count_nonzero(weight, 1).max() < 2 else ():
        moved = (rival := move(candidate)).affine(seen)
        # A channel that is left as it was needs no proof, and a duplicate is as good as it.
        differs = (moved - outputs).std(axis=0) > UNDETERMINED * source.dynamics.deviation.numpy()
        if (differs & is_touched).any() and sample(rival) - rival.price < bar:
            change = regression(outputs[:, differs], moved[:, differs])
            whole, bias = np.eye(len(weight)), np.zeros(len(weight))
            whole[np.ix_(differs, differs)], bias[differs] = change.weight, change.bias
            rivals.append(AffineMap(whole, bias))
    for swap in flag_swaps(objective, candidate):
        rivals += [swap] * bool(is_touched[swap.weight.diagonal() == 0].any())
    lasting = list(_mirrored_goals(objective, candidate))
    # A rare channel is right while it rests, so its error is in the size of its events alone.
    lost = rare_errors(objective, candidate).clip(max=1)
    if (lost := lost * (lost > UNDETERMINED)).any():
        lasting.append(AffineMap(np.diag(1 - lost), lost * objective.model.rest.numpy()))
    return replace(errors, value=value, rivals=tuple(rivals), lasting=tuple(lasting))


def _mirrored_goals(objective: Objective, candidate: Candidate) -> Iterator[AffineMap]:
    """A mixed channel that actions never move fits as well mirrored about its mean, together with
    its share in the others at a reset, such as a distance to it."""
    model, rows = objective.model, objective.smooth
    deviation, covariance = model.deviation.numpy()[rows], model.first_covariance.numpy()
    is_mixed = np.count_nonzero(candidate.affine.weight[rows], axis=1) > 1
    for at in np.flatnonzero(is_mixed & ~model.is_heeded.numpy()[: len(rows)]):
        shares, units = np.zeros(len(model.mean)), np.eye(len(model.mean))
        slopes = covariance[at] / (covariance[at, at] + 1e-12)
        shares[rows] = 2 * np.where(np.abs(slopes) > UNDETERMINED, slopes, 0) * deviation
        shares /= deviation[at]
        mean = float(model.mean[rows[at]])
        yield AffineMap(units - np.outer(shares, units[rows[at]]), shares * mean)
