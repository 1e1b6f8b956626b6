"""Channels that rest at one value most of the time: contact forces, a range finder at its limit.

Their rare events are outliers to a density, so the fit leaves them out. Instead they are matched
to what the source's model expects of them, given how the smooth channels moved.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.identify.fitting import Candidate
from tail_dist.methods.identify.frames import Frame, moving
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.likelihood import mapped
from tail_dist.methods.source.transitions import Transitions

LEAST_LIKENESS = 0.45
LEAST_EVENTS = 4
PLAUSIBLE = 2.0
"""A few events fix a scale only to within about this factor, so a natural value nearby wins."""


def with_sparse(model: Dynamics, steps: Transitions, candidate: Candidate) -> Candidate:
    """Feed the sparse rows, which the candidate holds at rest."""
    rows = model.sparse.numpy()
    if not len(rows):
        return candidate
    read, rest = mapped(model, candidate.affine, steps), model.rest.numpy()[rows]
    expected = model.side_channels(model.inputs(read)[0], model.innovations(read))[1].numpy()
    expected = expected * model.deviation.numpy()[rows]
    if candidate.free is None:
        line = Frame.whitening(steps.after).regress(steps.after, rest + expected)
        # What has hardly stirred is better held at rest than guessed at.
        stirred = line(steps.after).std(axis=0) > 0.2 * model.deviation.numpy()[rows]
        return candidate.with_rows(
            rows[stirred], AffineMap(line.weight[stirred], line.bias[stirred])
        )

    unused = np.flatnonzero(moving(steps.after) & ~candidate.affine.weight.any(axis=0))
    resting = np.median(steps.after[:, unused], axis=0)
    signals = steps.after[:, unused] - resting
    likeness = _cosines(expected, signals)
    is_copy = np.abs(resting - rest[:, None]) < 0.01 * model.deviation.numpy()[rows, None]
    in_place = is_copy & (rows[:, None] == unused)
    # One or two events can be matched to anything.
    shares = np.abs(expected).T @ np.abs(signals)
    events = shares**2 / ((expected**2).T @ signals**2 + 1e-300)
    worth = np.abs(likeness) * (events > LEAST_EVENTS) + LEAST_LIKENESS * in_place
    for at, column in np.transpose(linear_sum_assignment(worth**2, maximize=True)):
        if worth[at, column] < LEAST_LIKENESS:
            continue
        signal, row = signals[:, column], rows[at]
        scale = _scale(
            expected[:, at], signal, model.low[row] - rest[at], model.high[row] - rest[at]
        )
        offset = rest[at] - scale * resting[column]
        if in_place[at, column] and worth[at, column] < 2 * LEAST_LIKENESS:
            scale, offset = 1.0, 0.0
        elif is_copy[at, column] and 1 / PLAUSIBLE < abs(scale) < PLAUSIBLE:
            scale = np.sign(scale)
            offset = 0.0 if scale > 0 else 2 * rest[at]
        weight = scale * np.eye(steps.after.shape[1])[[unused[column]]]
        candidate = candidate.with_rows(np.array([row]), AffineMap(weight, np.array([offset])))
    return candidate


def _scale(expected: np.ndarray, signal: np.ndarray, low: float, high: float) -> float:
    """The factor that takes `signal` to a channel that ranges from `low` to `high` about rest."""
    # Weighted to the steps with a real event, since the model's idle wobble says nothing.
    weights = expected * np.abs(expected)
    scale = (weights @ expected) / (weights @ signal or np.inf)
    extreme = signal[np.abs(signal).argmax()]
    limit = float(high if scale * extreme > 0 else low) / extreme
    # A value that repeats is a clipped one, which gives the scale exactly.
    is_clipped = np.sum(signal == extreme) > 2 and abs(limit) < PLAUSIBLE * abs(scale)
    return limit if is_clipped or abs(scale) > PLAUSIBLE * abs(limit) else float(scale)


def _cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left, right = (each / (np.linalg.norm(each, axis=0) + 1e-300) for each in (left, right))
    return left.T @ right
