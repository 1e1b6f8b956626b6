"""Channels that rest at one value most of the time: contact forces, a range finder at its limit.

Their rare events are outliers to a density, so the fit leaves them out. Instead they are matched
to what the source's model expects of them, given how the smooth channels moved.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.learned.wiring import keeps_places
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.likelihood import mapped
from tail_dist.methods.source.transitions import Transitions

LEAST_LIKENESS = 0.45
LEAST_EVENTS, FEW_EVENTS, MANY_EVENTS = 4, 8, 30
FAINT_LIKENESS, MANY_DEVIATIONS = 0.2, 5.0
"""Friction is hard to foresee, so a faint likeness counts if it is this far beyond chance."""
PLAUSIBLE = 2.0
"""A few events fix a scale only to within about this factor, so a natural value nearby wins."""
QUIET = 0.1
"""In deviations: the most that a channel stirs while it is at rest."""


def with_sparse(model: Dynamics, steps: Transitions, candidate: Candidate) -> Candidate:
    """Feed the sparse rows, which the candidate holds at rest."""
    if not len(model.sparse):
        return candidate
    read = mapped(model, candidate.affine, steps)
    inputs, innovations = model.inputs(read)[0], model.innovations(read)
    rows, feed = (
        model.sparse.numpy(),
        _from_directions if candidate.free is None else _from_channels,
    )
    waiting = np.ones(len(rows), dtype=bool)
    # Each channel that is found tells more of those that are not.
    while waiting.any():
        hints = model.events(candidate.affine(steps.after))
        hints[:, waiting] = np.nan
        expected = model.side_channels(inputs, innovations, hints)[1] * model.deviation[rows]
        candidate = feed(model, steps, candidate, rows[waiting], expected.numpy()[:, waiting])
        if not (found := waiting & candidate.affine.weight[rows].any(axis=1)).any():
            break
        waiting &= ~found
    return candidate


def without_flukes(model: Dynamics, steps: Transitions, candidate: Candidate) -> Candidate:
    """Treat a direction that only a few steps took as one that never moved.

    A dense map bends every row to such steps, and they are often crashes, which the model gets
    wrong. The next event would then throw all the channels off.
    """
    if candidate.free is not None or not len(model.sparse):
        return candidate
    common = _common(steps.after)
    outputs = candidate.affine(common)
    is_still = outputs.std(axis=0) < 1e-3 * model.deviation.numpy()
    # A flag's jump has a known size, so a single one is evidence enough.
    is_jump = (is_still & candidate.affine.weight.any(axis=1))[model.flags.numpy()]
    if len(common) == len(steps) or is_jump.any():
        return candidate
    affine = Frame.whitening(common).regress(common, outputs)
    bias = np.where(is_still, model.rest.numpy(), affine.bias)
    return replace(candidate, affine=AffineMap(affine.weight * ~is_still[:, None], bias))


def _common(observations: np.ndarray) -> np.ndarray:
    """The observations, less any few that alone take a direction."""
    common = rest = observations
    frame = Frame.whitening(rest)
    rank = frame.basis.shape[1]
    while len(common) - len(rest) < FEW_EVENTS and len(rest) > 3 * rank + 1:
        leverage = np.sum(frame(rest) ** 2, axis=1)
        rest = np.delete(rest, leverage.argmax(), axis=0)
        frame = Frame.whitening(rest)
        if (lower := frame.basis.shape[1]) < rank:
            common, rank = rest, lower
    return common


def _from_directions(
    model: Dynamics,
    steps: Transitions,
    candidate: Candidate,
    rows: np.ndarray,
    expected: np.ndarray,
) -> Candidate:
    """A policy that seldom saw a channel move is upset by the least leak into it.

    So a row takes only a direction that stands still between its events, or else stays at rest.
    """
    frame = Frame.whitening(steps.after)
    coordinates = frame(steps.after)
    for row, events in zip(rows, expected.T, strict=True):
        quiet = QUIET * float(model.deviation[row])
        idle = np.abs(events) < quiet
        if idle.all() or idle.sum() < 3 * coordinates.shape[1]:
            continue
        direction, resting = _stillest_direction(coordinates, events, idle)
        signal = coordinates @ direction - resting
        if _cosines(events[:, None], signal[:, None]) < LEAST_LIKENESS:
            continue
        scale = _scale(model, row, events, signal)
        if np.median(np.abs(scale * signal[idle])) < quiet / 3:
            centre = model.rest.numpy()[[row]] - scale * resting
            candidate = candidate.with_rows(
                np.array([row]), frame.affine(scale * direction[None], centre)
            )
    return candidate


def _stillest_direction(
    coordinates: np.ndarray, events: np.ndarray, idle: np.ndarray
) -> tuple[np.ndarray, float]:
    """The direction that follows `events` most for how much it moves when idle, and its rest."""
    pull, kept = coordinates.T @ (events - events.mean()), idle
    for _ in range(8):
        spread = np.cov(coordinates[kept].T) + 1e-12 * np.eye(len(pull))
        direction = np.linalg.solve(spread, pull)
        signal = coordinates @ direction
        resting = float(np.median(signal[idle]))
        # The model misses some events, and those steps were not idle after all.
        kept = idle & (np.abs(signal - resting) <= 3 * np.std(signal[kept]) + 1e-300)
    return direction, resting


def _from_channels(
    model: Dynamics,
    steps: Transitions,
    candidate: Candidate,
    rows: np.ndarray,
    expected: np.ndarray,
) -> Candidate:
    weight, rest = candidate.affine.weight, model.rest.numpy()[rows]
    unused = np.flatnonzero(moving(steps.after) & ~weight.any(axis=0))
    resting = np.median(steps.after[:, unused], axis=0)
    signals = steps.after[:, unused] - resting
    is_copy = np.abs(resting - rest[:, None]) < 0.01 * model.deviation.numpy()[rows, None]
    in_place = is_copy & (rows[:, None] == unused) & keeps_places(candidate, steps)
    worth = _likeness(expected, signals) + LEAST_LIKENESS * in_place
    if worth.shape == (1, 1) and len(weight) == weight.shape[1] and np.mean(signals == 0) > 0.5:
        # With one of each left, there is no other partner to mistake.
        worth = np.maximum(worth, FAINT_LIKENESS)
    for at, column in np.transpose(linear_sum_assignment(worth**2, maximize=True)):
        if not worth[at, column]:
            continue
        scale = _scale(model, rows[at], expected[:, at], signals[:, column])
        offset = rest[at] - scale * resting[column]
        if in_place[at, column] and worth[at, column] < 2 * LEAST_LIKENESS:
            scale, offset = 1.0, 0.0
        elif is_copy[at, column] and 1 / PLAUSIBLE < abs(scale) < PLAUSIBLE:
            scale = np.sign(scale)
            offset = 0.0 if scale > 0 else 2 * rest[at]
        feeding = AffineMap(scale * np.eye(weight.shape[1])[[unused[column]]], np.array([offset]))
        candidate = candidate.with_rows(rows[[at]], feeding)
    return candidate


def _likeness(expected: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """(rows, channels): the size of each cosine, and 0 where chance could have given it."""
    likeness = np.abs(_cosines(expected, signals))
    chance = np.sqrt((expected**2).T @ signals**2) + 1e-300
    # One or two events can be matched to anything.
    events = (np.abs(expected).T @ np.abs(signals) / chance) ** 2
    is_clear = (likeness > LEAST_LIKENESS) & (events > LEAST_EVENTS)
    is_steady = np.abs(expected.T @ signals) > MANY_DEVIATIONS * chance
    return likeness * (is_clear | (is_steady & (likeness > FAINT_LIKENESS)))


def _scale(model: Dynamics, row: int, expected: np.ndarray, signal: np.ndarray) -> float:
    """The factor that takes `signal` to the row's distance from its rest."""
    low, high = (float(bound[row] - model.rest[row]) for bound in (model.low, model.high))
    # Weighted to the steps with a real event, since the model's idle wobble says nothing.
    weights, extreme = expected * np.abs(expected), signal[np.abs(signal).argmax()]
    if (is_event := np.abs(signal) > 0.02 * abs(extreme)).sum() < MANY_EVENTS:
        # So few could not outweigh the model's false alarms.
        weights = weights * is_event
    scale = (weights @ expected) / (weights @ signal or np.inf)
    if not (low and high):
        # It rests at one end of its range, so it can leave only one way.
        scale = np.copysign(scale, (low + high) * extreme)
    limit = float((high if scale * extreme > 0 else low) / extreme)
    # A value that repeats is a clipped one, which gives the scale exactly.
    is_clipped = np.sum(signal == extreme) > 2 and abs(limit) < PLAUSIBLE * abs(scale)
    return limit if is_clipped or abs(scale) > PLAUSIBLE * abs(limit) else float(scale)


def _cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    left, right = (each / (np.linalg.norm(each, axis=0) + 1e-300) for each in (left, right))
    return left.T @ right
