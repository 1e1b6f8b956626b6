"""Standard errors of a fitted affine map."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tail_dist.maps import AffineMap, ChannelMap
from tail_dist.methods.learned.estimate import UNDETERMINED, Uncertainty
from tail_dist.methods.learned.fitting import Candidate, System, fit
from tail_dist.methods.learned.flags import ambiguous_flags
from tail_dist.methods.learned.frames import Frame
from tail_dist.methods.learned.wiring import doubt, moves
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

STRETCH = 25
"""Errors are taken to be independent between stretches of this many steps, and no fewer."""


def uncertainty(
    source: Source, steps: Transitions, unsteered: Transitions, candidate: Candidate
) -> Uncertainty:
    """Errors of estimation, directions that never moved, and rival wirings.

    `unsteered` holds the steps that were taken before there was a map.
    """
    errors = standard_errors(source, steps, candidate)
    unseen = out_of_reach(source, candidate.affine, steps.observations)
    rivals = _rivals(source, steps, unsteered, candidate)
    return replace(errors, value=np.hypot(errors.value, unseen), rivals=rivals)


def standard_errors(source: Source, steps: Transitions, candidate: Candidate) -> Uncertainty:
    """The sandwich estimate, which stays honest when the model's noise is not the target's."""
    model, size = source.dynamics, len(source.dynamics.mean)
    system = System(model, steps, candidate)
    here = system.linearise(candidate)
    curvature, slopes = system.curvature(here), system.slopes(here).double()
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
    return Uncertainty(*np.sqrt(np.clip([value / source.spread[1] ** 2, scale, offset], 0, None)))


def out_of_reach(source: Source, affine: AffineMap, seen: np.ndarray) -> np.ndarray:
    """(channels,) the part of the policy's states that no direction seen to move can give."""
    frame, deviation = Frame.whitening(seen), source.spread[1]
    usual = (source.usual_states - affine(frame.mean)) / deviation
    reach = affine.weight @ frame.colour / deviation[:, None]
    # Not an SVD, which may fail to converge on a large channel map.
    sizes, axes = np.linalg.eigh(reach @ reach.T)
    reached = axes[:, sizes > 1e-10 * sizes.max()]
    rest = usual - usual @ reached @ reached.T
    return np.sqrt(np.mean(rest**2, axis=0))


def _rivals(
    source: Source, steps: Transitions, unsteered: Transitions, candidate: Candidate
) -> tuple[AffineMap, ...]:
    """Other signs and partners that fit as well. A channel left as it was needs no such proof."""
    model, wiring = source.dynamics, candidate.transform
    size, flags = len(model.mean), model.flags.numpy()
    middle, unit = model.mean.numpy().copy(), model.deviation.numpy().copy()
    middle[flags], unit[flags] = (
        (model.low + model.high)[flags] / 2,
        (model.high - model.low)[flags],
    )
    untouched = wiring.untouched if isinstance(wiring, ChannelMap) else np.zeros(size, dtype=bool)
    doubts = ambiguous_flags(model, steps, candidate)
    if isinstance(wiring, ChannelMap) and not untouched.all():
        # A policy heads for the goal that its map claims, and the model knows such steps best.
        # So they can flatter a wrong map, and the steps from before the map must agree.
        tests = [_fits_as_well(model, each.thinned(600), candidate) for each in (steps, unsteered)]
        for rows, move in moves(model, steps, candidate):
            # A duplicate of a channel is as good as the channel.
            change = (move.affine(steps.after) - wiring(steps.after)) / unit
            if change.std(axis=0).max() > UNDETERMINED and any(each(move) for each in tests):
                doubts.append(rows)

    def exchange(rows: list[int]) -> AffineMap:
        """Two channels in each other's place, or one mirrored about its middle."""
        weight = np.eye(size)
        weight[rows] = -weight[rows] if len(rows) == 1 else weight[rows[::-1]]
        weight = weight * unit[:, None] / unit
        return AffineMap(weight, middle - weight @ middle)

    return tuple(exchange(rows) for rows in doubts if not untouched[rows].all())


def _fits_as_well(
    model: Dynamics, steps: Transitions, best: Candidate
) -> Callable[[Candidate], bool]:
    bar = best.surprise(model, steps) + doubt(model, steps)

    def test(rival: Candidate) -> bool:
        # The best map is tuned to the model's own flaws, so a near rival gets the same chance.
        excess = rival.surprise(model, steps) - bar
        if 0 < excess < 3 * doubt(model, steps):
            return fit(model, steps, rival, 3).surprise(model, steps) < bar
        return excess <= 0

    return test
