"""Standard errors of a fitted affine map."""

from dataclasses import replace

import numpy as np
import torch

from tail_dist.maps import ChannelMap
from tail_dist.methods.identify.estimate import Uncertainty
from tail_dist.methods.identify.fitting import Candidate, System
from tail_dist.methods.identify.flags import ambiguous_flags
from tail_dist.methods.identify.wiring import moves, tie
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

STRETCH = 25
"""Errors are taken to be independent between stretches of this many steps, and no fewer."""
AMBIGUOUS = 1.5
"""The error, in deviations, of a channel that may have the wrong sign or partner."""


def uncertainty(source: Source, steps: Transitions, candidate: Candidate) -> Uncertainty:
    """The sandwich estimate, which stays honest when the model's noise is not the target's."""
    model, size = source.dynamics, len(source.dynamics.mean)
    system = System(model, steps, candidate)
    curvature, slopes = system.linearise(candidate)
    stretches = [part.sum(dim=0) for part in slopes[: len(steps)].split(STRETCH)]
    pushes = torch.cat([torch.stack(stretches), slopes[len(steps) :]])
    inverse = torch.linalg.inv(curvature)
    shifts = pushes @ inverse
    weights = len(system.rows)
    covariance = (inverse + shifts.T @ shifts)[:weights, :weights].numpy()

    usual, centre = source.usual_states, candidate.affine(system.frame.mean)
    from_centre = model.states(usual) - model.states(centre)
    coordinates = (from_centre @ system.back(candidate.affine)).double().numpy()
    coordinates[:, -1] = 1
    moments = coordinates.T @ coordinates / len(usual)

    forward = candidate.affine.weight @ system.frame.colour
    value, scale, offset = np.zeros((3, size))
    for at, row in enumerate(system.smooth):
        if len(own := np.flatnonzero(system.rows == at)):
            block, columns = covariance[np.ix_(own, own)], system.columns[own].numpy()
            block = block * system.deviation[row] ** 2
            value[row] = np.sum(block * moments[np.ix_(columns, columns)])
            scale[row] = np.trace(block[:-1, :-1]) / max(np.sum(forward[row] ** 2), 1e-300)
            offset[row] = block[-1, -1]
    value = value / source.spread[1] ** 2 + out_of_reach(source, forward, centre) ** 2
    errors = Uncertainty(*np.sqrt(np.clip([value, scale, offset], 0, None)))
    ambiguous = _ambiguous(source, steps, candidate)
    return replace(errors, value=np.where(ambiguous, AMBIGUOUS, errors.value))


def out_of_reach(source: Source, forward: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(channels,) the part of the policy's states that no direction seen to move can give."""
    deviation = source.spread[1]
    usual, reach = (source.usual_states - centre) / deviation, forward / deviation[:, None]
    rest = usual - usual @ np.linalg.pinv(reach, rcond=1e-5).T @ reach.T
    return np.sqrt(np.mean(rest**2, axis=0))


def _ambiguous(source: Source, steps: Transitions, candidate: Candidate) -> np.ndarray:
    """Changed channels for which another sign or partner would explain the steps as well."""
    model, wiring = source.dynamics, candidate.transform
    rows = np.zeros(len(model.mean), dtype=bool)
    rows[ambiguous_flags(model, steps, candidate)] = True
    if not isinstance(wiring, ChannelMap):
        return rows
    if not wiring.untouched.all():
        sample = steps.thinned(800)
        bar = candidate.surprise(model, sample) + tie(model, sample)
        for changed, move in moves(model, steps, candidate):
            rows[changed] |= move.surprise(model, sample) < bar
    return rows & ~wiring.untouched
