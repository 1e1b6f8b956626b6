"""The rows of a map that feed rare channels: contact flags, and sensors that mostly rest.

Their noise model is an atom at each resting value. So a row is a direction of the target that
sits on such values, and the source's model tells which direction is which channel.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.noise import extra_variance
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.whitening import correlations, moving, regression, whitening

BLUR = 0.06
"""The most noise about a resting value, as a share of a flag's jump or of a deviation."""
LEAST_CORRELATION = 0.2
ROUNDS, STARTS = 12, 64
RIDGES = np.geomspace(0.3, 1e-3, ROUNDS)


def with_rare_rows(objective: Objective, candidate: Candidate) -> Candidate:
    """Set every row that is not smooth anew. Where nothing is found, it holds its resting value."""
    model, seen, free = objective.model, objective.steps.after, candidate.free
    rest, rare, is_dense = model.rest.numpy(), model.rare.numpy(), bool(free.all())
    others = np.setdiff1d(np.arange(len(rest)), objective.smooth)
    candidate = candidate.with_rows(others, np.zeros((len(others), seen.shape[1])), rest[others])
    columns = np.flatnonzero(moving(seen) & (is_dense | ~candidate.affine.weight.any(axis=0)))
    if not (len(rare) and len(columns)):
        return candidate
    # A signal is what may carry a rare channel: a spare channel, or in a mix, a direction.
    expected, signals = _expected(objective, candidate), seen[:, columns]
    is_flag = model.levels.numpy()[rare] == 2
    if is_dense:
        resting = [_resting(signals, each)(signals) for each in expected.T[~is_flag]]
        signals = np.hstack([_switches(objective, expected)(seen), *resting])
    for at, partner, sign in _partners(expected, is_flag, signals, may_share=is_dense):
        row, own = rare[at], columns if is_dense else columns[[partner]]
        if is_flag[at]:
            rests_high = expected[:, at].max() < -expected[:, at].min()
            found = regression(seen[:, own], _raised(sign * signals[:, [partner]]) - rests_high)
            unit = float((model.high - model.low)[row])
        else:
            found, unit = _resting(seen[:, own], expected[:, at]), float(model.deviation[row])
        weight = np.zeros((1, seen.shape[1]))
        weight[:, own] = unit * found.weight
        candidate = candidate.with_rows(np.array([row]), weight, unit * found.bias + rest[row])
    return replace(candidate, free=free) if is_dense else candidate


def _partners(
    expected: np.ndarray, is_flag: np.ndarray, signals: np.ndarray, may_share: bool
) -> Iterator[tuple[int, int, float]]:
    """Each rare channel that a signal goes with, that signal, and its sign."""
    if not signals.shape[1]:
        return
    likeness, is_sharp = correlations(expected, signals), _blur(signals, _raised(signals)) < BLUR
    # A long stay in one pose repeats one piece of evidence.
    switched = np.diff(_raised(signals)[:, is_sharp], axis=0, prepend=0).any(axis=1)
    roots = np.bincount(runs := np.cumsum(switched))[runs, None] ** -0.5
    sides = (roots * (each - np.median(each, axis=0)) for each in (expected[:, is_flag], signals))
    likeness[is_flag] = is_sharp * correlations(*sides)
    assigned = np.zeros_like(likeness)
    pairs = linear_sum_assignment(likeness**2, maximize=True)
    assigned[pairs] = likeness[pairs]
    for at, own in enumerate(assigned):
        # Flags that have only ever flipped together show as one direction, which serves them all.
        row = likeness[at] if may_share and not own.any() else own
        if abs(row[partner := int(np.abs(row).argmax())]) >= LEAST_CORRELATION:
            yield at, partner, np.sign(row[partner])


def rare_errors(objective: Objective, candidate: Candidate) -> np.ndarray:
    """(channels,) the relative standard error of each fitted row that is rare and no flag.

    It is that of a slope, √((1 − r²) / (n r²)), where r is the correlation with what the model
    expects and n counts the events. Among many rare channels, a weak partner is often chance.
    """
    model, errors = objective.model, np.zeros(len(candidate.free))
    rare = model.rare.numpy()
    is_fitted = (candidate.free * candidate.affine.weight)[rare].any(axis=1)
    is_fitted &= model.levels.numpy()[rare] > 2
    if is_fitted.any():
        outputs = candidate.affine(objective.steps.after)[:, rare]
        shared = (
            correlations(_expected(objective, candidate), outputs).diagonal().clip(1e-3, 1) ** 2
        )
        is_on = np.abs(outputs - model.rest.numpy()[rare]) > BLUR * model.deviation.numpy()[rare]
        events = (np.diff(1 * is_on, axis=0, prepend=0) > 0).sum(axis=0).clip(1)
        errors[rare] = is_fitted * np.sqrt((1 - shared) / shared / events)
    return errors


def flag_swaps(objective: Objective, candidate: Candidate) -> Iterator[AffineMap]:
    """Exchanges of two fed flags that the steps allow, as when two feet have landed together.

    Each spell in which only one is raised counts by how far the model expects it of that one.
    """
    model, rare = objective.model, objective.model.rare.numpy()
    is_flag = (model.levels.numpy()[rare] == 2) & candidate.affine.weight[rare].any(axis=1)
    if len(flags := rare[is_flag]) < 2:
        return
    rest, jump = model.rest.numpy()[flags], (model.high + model.low - 2 * model.rest).numpy()[flags]
    raised = ((candidate.affine(objective.steps.after)[:, flags] - rest) / jump).round()
    expected = _expected(objective, candidate)[:, is_flag] * model.deviation.numpy()[flags] / jump
    for a, b in combinations(range(len(flags)), 2):
        apart = raised[:, a] - raised[:, b]
        spells = np.cumsum(np.diff(apart, prepend=0) != 0)
        agreement = apart * (expected[:, a] - expected[:, b]) / np.bincount(spells)[spells]
        if agreement.sum() < LEAST_CORRELATION:
            weight, bias = np.eye(len(model.rest)), np.zeros(len(model.rest))
            pair, ratios = flags[[a, b]], jump[[a, b]] / jump[[b, a]]
            weight[pair] = ratios[:, None] * weight[pair[::-1]]
            bias[pair] = rest[[a, b]] - ratios * rest[[b, a]]
            yield AffineMap(weight, bias)


def without_leaks(objective: Objective, dense: Candidate) -> list[Candidate]:
    """Starts in which flags do not leak into the states. A robust fit writes such jumps off.

    In one, no state jumps when a flag flips. But a contact makes speeds jump, so the other takes
    the mix to be a turn: the flags, and whatever has not moved, are square to the states.
    """
    steps, rows = objective.steps, objective.smooth
    if not (objective.model.levels == 2).any():
        return []
    flags, weight = _switches(objective, _expected(objective, dense)), dense.affine.weight[rows]
    flips = flags(steps.after) - flags(steps.before)
    jumps = np.linalg.lstsq(flips.round(), (steps.after - steps.before) @ weight.T, rcond=0.01)[0]
    square = np.vstack([flags.weight, null_space(objective.white.colour.T).T])
    return [
        dense.with_rows(rows, weight - leak, dense.affine.bias[rows] + leak @ steps.firsts.mean(0))
        for leak in (jumps.T @ flags.weight, weight @ np.linalg.pinv(square) @ square)
    ]


def _raised(signals: np.ndarray) -> np.ndarray:
    return (signals > (signals.min(axis=0) + signals.max(axis=0)) / 2).astype(float)


def _blur(signals: np.ndarray, raised: np.ndarray) -> np.ndarray:
    """(signals,) the scatter about two values. A few outliers of a smooth signal are not one."""
    unexplained = np.sqrt(1 - correlations(signals, raised).diagonal().clip(max=1) ** 2)
    return np.where(unexplained < 0.3, unexplained * raised.std(axis=0), np.inf)


def _expected(objective: Objective, candidate: Candidate) -> np.ndarray:
    """(steps, rare) the model's guess, less the extra noise, which it would take for impacts."""
    model, steps = objective.model, objective.mapped(candidate, objective.point(candidate))[:3]
    error, scale = model(*steps)
    extra = extra_variance(error, scale.square())
    innovations = model.innovations(*steps) - error * extra / (extra + scale.square())
    return model.expected_events(model.inputs(*steps[:2]), innovations).numpy()


def _switches(objective: Objective, expected: np.ndarray) -> AffineMap:
    """Maps to 0 and 1, by rounding and regressing in turn.

    They start from what the model expects, and from the directions of the most unusual changes.
    """
    seen = objective.steps.observations
    white = objective.white(seen)
    changes = objective.white(objective.steps.after) - objective.white(objective.steps.before)
    plain = changes[objective.is_plain]
    starts = [regression(objective.steps.after, expected)(seen)]
    for ridge in (1e-6, 1e-2):
        gram = plain.T @ plain + ridge * changes.T @ changes + 1e-6 * np.eye(white.shape[1])
        directions = np.linalg.solve(gram, changes.T)
        largest = np.argsort(-np.sum(changes.T * directions, axis=0))[:STARTS]
        starts.append(white @ directions[:, largest])
    raised = _raised(np.hstack(starts))
    faintness = np.sum((objective.standard.colour @ objective.white.basis) ** 2, axis=0)
    # With no ridge, a faint direction that a few steps took would let them keep a wrong label.
    for ridge in RIDGES:
        signals = white / (1 + ridge * faintness) @ (white.T @ raised) / len(white)
        centres = (np.sum(signals * each, 0) / each.sum(0).clip(1) for each in (raised, 1 - raised))
        raised = (signals > sum(centres) / 2).astype(float)
    sharp = np.flatnonzero(_blur(signals, raised) < BLUR)
    distinct = np.unique(raised[:, sharp] != raised[:1, sharp], axis=1, return_index=True)[1]
    return regression(seen, raised[:, sharp[distinct]])


def _resting(seen: np.ndarray, expected: np.ndarray) -> AffineMap:
    """The map to a value that is 0 while the channel rests, and near `expected` in its events.

    Reweighted least squares: a resting step counts by the inverse of the scatter among them.
    """
    white = whitening(seen)
    inputs = np.column_stack([white(seen), np.ones(len(seen))])
    rests, scatter = np.abs(expected) < 2 * BLUR, 1.0
    for _ in range(ROUNDS):
        if rests.all() or rests.sum() < 2 * inputs.shape[1]:
            break
        roots = np.where(rests, 1 / scatter, 1)[:, None]
        line = np.linalg.lstsq(roots * inputs, expected * ~rests, rcond=None)[0]
        values = inputs @ line
        scatter = 1.5 * np.median(np.abs(values[rests])) + 1e-9
        rests = np.abs(values) < 4 * scatter
    else:
        if scatter < BLUR / 2:
            return white.affine(line[None, :-1], line[-1:])
    return AffineMap(np.zeros((1, seen.shape[1])), np.zeros(1))
