"""The discrete part of a map: which channel feeds which, with what sign, and the actions' order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment, quadratic_assignment

from tail_dist.methods.learned.candidate import PRICE, Candidate
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.solver import solve
from tail_dist.methods.learned.whitening import correlations, moving

ALIKE, TWINS = 0.6, 0.97
"""The correlations above which channels may be taken for each other, and are near copies."""
MOST_SWAPS = 100
FEW_CHANNELS = 8
"""Among so few, any two may be swapped or mirrored unnoticed."""
Move = Callable[[Candidate], Candidate]


def local_search(
    objective: Objective, start: Candidate, moves: Callable[[Candidate], Iterator[Move]]
) -> Candidate:
    """Take each move that lowers the loss. The nearest misses first get their numbers refitted."""
    best, loss, _ = solve(objective, start, 2)
    for _ in range(len(objective.smooth)):
        bar, misses = loss - PRICE, []
        for move in moves(best):
            if (own := objective(moved := move(best))) < loss - 1:
                best, loss = moved, own
            else:
                misses.append((own, moved))
        misses = [] if loss < bar else sorted(misses, key=lambda miss: miss[0])[:3]
        tried = [solve(objective, each, 2) for each in (best, *(miss[1] for miss in misses))]
        best, loss, _ = winner = min(tried, key=lambda each: each.loss)
        if misses and winner.loss > tried[0].loss - PRICE:
            break
    return best


def channel_moves(objective: Objective, candidate: Candidate) -> Iterator[Move]:
    """Negate a row, or a position with its speed. In a channel map, also change partners."""
    seen, weight, smooth = objective.steps.observations, candidate.affine.weight, objective.smooth
    fed, is_few = smooth[weight[smooth].any(axis=1)], len(smooth) <= FEW_CHANNELS
    pulls = objective.model.linear[: len(smooth)].abs().fill_diagonal_(0).argmax(dim=0).numpy()
    pairs = {tuple(sorted(each)) for each in zip(smooth, smooth[pulls], strict=True) if is_few}
    for rows in (*fed[:, None], *(np.unique(pair) for pair in pairs)):
        yield partial(_negated, seen, rows)
    if candidate.free.all():
        return
    likeness = np.abs(correlations(candidate.affine(seen), seen))
    goes_home = np.eye(*weight.shape) > 0
    is_worth = ((likeness > ALIKE) | goes_home | is_few) & moving(seen) & (weight == 0)
    is_worth[np.setdiff1d(smooth, fed)] = moving(seen) & ~weight.any(axis=0)
    owners = np.where(weight[smooth].any(axis=0), smooth[np.abs(weight[smooth]).argmax(axis=0)], -1)
    swaps = [
        (row, channel)
        for row, channel in np.argwhere(is_worth)
        if row in smooth and (owners[channel] < row or row == channel)
    ]
    for row, channel in sorted(swaps, key=lambda at: -likeness[at])[:MOST_SWAPS]:
        yield partial(_swapped, objective, row, channel)


def nearest_wiring(objective: Objective, dense: Candidate) -> Candidate:
    """The channel map whose outputs are most like those of a dense one."""
    steps, affine = objective.steps, dense.affine
    outputs, moves = affine(steps.observations), steps.after - steps.before
    levels = correlations(outputs, steps.observations)
    changes = correlations(moves @ affine.weight.T, moves)
    likeness = _information(levels) + _information(changes)
    rows, channels = linear_sum_assignment(likeness, maximize=True)
    blank = dense.with_rows(np.arange(len(levels)), 0 * levels, outputs.mean(axis=0))
    blank = replace(blank, free=levels > 1)
    signs = np.sign(levels + changes)[rows, channels]
    return _fed(steps.observations, blank, rows, channels, signs, outputs[:, rows])


def twins_in_order(objective: Objective, usual: np.ndarray, wiring: Candidate) -> list[Candidate]:
    """Near copies, such as a fan of range finders, trap single swaps. But their pattern of
    correlation depends on no scale or offset, so it is matched whole with the `usual` states'."""
    seen, weight = objective.steps.observations, wiring.affine.weight
    outputs = wiring.affine(seen)
    if len(rows := _twins(outputs)) < 3:
        return []
    ours, theirs = (
        _information(correlations(each[:, rows], each[:, rows])) for each in (usual, outputs)
    )
    options = {"maximize": True, "rng": np.random.default_rng(0)}
    hollow = 1 - np.eye(len(rows))
    found = [
        quadratic_assignment(hollow * ours, hollow * theirs, "2opt", options) for _ in range(20)
    ]
    orders = dict.fromkeys(
        tuple(rows[each.col_ind]) for each in sorted(found, key=lambda r: -r.fun)
    )
    channels = [np.abs(weight[list(order)]).argmax(axis=1) for order in list(orders)[:3]]
    return [_like(seen, wiring, rows, each, outputs[:, rows]) for each in channels]


def twins_mirrored(objective: Objective, dense: Candidate) -> list[Candidate]:
    """With the differences between near copies negated. That fits nearly as well, and no smooth
    change of a mix leads from the one to the other."""
    seen = objective.steps.observations
    if len(rows := _twins(outputs := dense.affine(seen))) < 3:
        return []
    shared = np.linalg.eigh(np.cov(outputs[:, rows].T))[1][:, -1]
    weight = (2 * np.outer(shared, shared) - np.eye(len(rows))) @ dense.affine.weight[rows]
    return [dense.with_rows(rows, weight, (outputs[:, rows] - seen @ weight.T).mean(axis=0))]


def _twins(outputs: np.ndarray) -> np.ndarray:
    return np.flatnonzero((np.abs(correlations(outputs, outputs)) > TWINS).sum(axis=1) > 2)


def _information(correlation: np.ndarray) -> np.ndarray:
    """The mutual information of Gaussians, doubled. It tells 0.99 from 0.999."""
    return -np.log1p(1e-9 - correlation**2)


def _negated(seen: np.ndarray, rows: np.ndarray, candidate: Candidate) -> Candidate:
    weight, bias = candidate.affine.weight[rows], candidate.affine.bias[rows]
    return candidate.with_rows(rows, -weight, bias + 2 * weight @ seen.mean(axis=0))


def _swapped(objective: Objective, row: int, channel: int, wiring: Candidate) -> Candidate:
    """The row takes the channel, and gives its own to the row that had it."""
    seen, weight, model = objective.steps.observations, wiring.affine.weight, objective.model
    owners = np.setdiff1d(np.flatnonzero(weight[:, channel]), row)[: int(weight[row].any())]
    rows = np.array([row, *owners])
    channels = np.array([channel, np.abs(weight[row]).argmax()])[: len(rows)]
    outputs = wiring.affine(seen)[:, rows]
    if not weight[row].any():
        outputs += float(model.deviation[row]) * objective.standard(seen)[:, [channel]]
    return _like(seen, wiring, rows, channels, outputs)


def _like(
    seen: np.ndarray, wiring: Candidate, rows: np.ndarray, channels: np.ndarray, outputs: np.ndarray
) -> Candidate:
    """As `_fed`, negated only where a channel clearly runs against its row's `outputs`."""
    likeness = correlations(outputs, seen[:, channels]).diagonal()
    return _fed(seen, wiring, rows, channels, np.where(likeness < -ALIKE, -1, 1), outputs)


def _fed(
    seen: np.ndarray,
    wiring: Candidate,
    rows: np.ndarray,
    channels: np.ndarray,
    signs: np.ndarray,
    outputs: np.ndarray,
) -> Candidate:
    """These rows fed by these channels, with the mean and the deviation of `outputs`."""
    own = seen[:, channels]
    scales = signs * outputs.std(axis=0) / np.where(moving(own), own.std(axis=0), np.inf)
    weight = scales[:, None] * np.eye(seen.shape[1])[channels]
    return wiring.with_rows(rows, weight, outputs.mean(axis=0) - scales * own.mean(axis=0))
