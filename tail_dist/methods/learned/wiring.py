"""Searching among channel maps: which target channel feeds which source channel, and how."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate, fit
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.source.dynamics import Dynamics
from tail_dist.methods.source.transitions import Transitions

ALIKE = 0.6
"""Channels that correlate more than this may have been taken for each other."""
MOST_SWAPS = 150


def nearest_wiring(model: Dynamics, steps: Transitions, dense: Candidate) -> Candidate:
    """The channel map whose outputs are most like those of a dense one."""
    seen, outputs = steps.observations, dense.affine(steps.observations)
    levels = correlations(outputs, seen)
    changes = correlations(
        dense.affine(steps.after) - dense.affine(steps.before), steps.after - steps.before
    )
    likeness = -np.log1p(1e-6 - levels**2) - np.log1p(1e-6 - changes**2)
    weight = np.zeros_like(levels)
    chosen = linear_sum_assignment(likeness, maximize=True)
    weight[chosen] = np.sign(levels + changes)[chosen]
    weight *= outputs.std(axis=0)[:, None]
    affine = Frame.standardising(seen).affine(weight, outputs.mean(axis=0))
    return Candidate(affine, affine.weight != 0, dense.gains)


def rewire(model: Dynamics, steps: Transitions, start: Candidate) -> Candidate:
    """Try single changes of the wiring, and keep each that makes the steps more likely."""
    sample = steps.thinned(600)
    best = fit(model, steps, start, 8)
    for _ in range(2 * len(model.smooth)):
        bar = best.surprise(model, sample)
        ranked = sorted(
            (
                (move.surprise(model, sample), rows, move)
                for rows, move in moves(model, steps, best)
            ),
            key=lambda scored: scored[0],
        )
        gains = [(rows, move) for score, rows, move in ranked if score < bar - tie(model, sample)]
        options = [_together(model, sample, best, gains)] if len(gains) > 1 else []
        # A change usually needs its scales fitted again before it shows its worth. That fit
        # flatters any map on this sample, so the map to beat gets it too.
        bar = min(bar, fit(model, sample, best, 3).surprise(model, sample))
        tried = (
            fit(model, sample, move, 3) for move in (*options, *(each[2] for each in ranked[:4]))
        )
        better = next(
            (move for move in tried if move.surprise(model, sample) < bar - tie(model, sample)),
            None,
        )
        if better is None:
            break
        best = fit(model, steps, better, 4)
    return best


def _together(
    model: Dynamics, steps: Transitions, start: Candidate, gains: list[tuple[list[int], Candidate]]
) -> Candidate:
    """Each change in turn that still helps. One a sweep would take too long on a large robot."""
    best, bar = start, start.surprise(model, steps)
    rows_used, channels_used = (np.zeros(size, dtype=bool) for size in start.affine.weight.shape)
    for rows, move in gains:
        new = AffineMap(move.affine.weight[rows], move.affine.bias[rows])
        channels = new.weight.any(axis=0)
        if rows_used[rows].any() or (channels & channels_used).any():
            continue
        joined = best.with_rows(np.array(rows), new)
        if (score := joined.surprise(model, steps)) < bar - tie(model, steps):
            best, bar = joined, score
            rows_used[rows] = channels_used[channels] = True
    return best


def least_changed(model: Dynamics, steps: Transitions, wiring: Candidate) -> Candidate:
    """Where the steps cannot tell two wirings apart, take the one that leaves more as it was."""

    def intact(candidate: Candidate) -> int:
        return int(np.sum(np.abs(np.log(candidate.affine.weight.diagonal().clip(1e-9))) < 0.5))

    sample = steps.thinned(600)
    bar = wiring.surprise(model, sample) + doubt(model, sample)
    while True:
        gentler = (move for _, move in moves(model, steps, wiring) if intact(move) > intact(wiring))
        better = next((move for move in gentler if move.surprise(model, sample) < bar), None)
        if better is None:
            return wiring
        wiring = better


def keeps_places(candidate: Candidate, steps: Transitions) -> bool:
    """Whether enough channels stay where they were to presume that a silent one does too."""
    pulls = np.abs(candidate.affine.weight * steps.observations.std(axis=0))
    fed = np.flatnonzero(pulls.any(axis=1))
    return bool(np.sum(pulls[fed].argmax(axis=1) == fed) >= 0.3 * len(fed))


def doubt(model: Dynamics, steps: Transitions) -> float:
    """A difference in surprise that proves nothing, however many steps show it.

    A policy steers to the states that its map claims, so even a wrong map gains a little.
    """
    return 0.2 / len(model.smooth) + tie(model, steps)


def tie(model: Dynamics, steps: Transitions) -> float:
    """A difference in surprise that this many steps cannot tell from none."""
    return 10 / len(steps) / len(model.smooth)


def moves(
    model: Dynamics, steps: Transitions, wiring: Candidate
) -> Iterator[tuple[list[int], Candidate]]:
    """Each neighbouring channel map, with the rows in which it differs."""
    seen, weight = steps.observations, wiring.affine.weight
    outputs, standard = wiring.affine(seen), Frame.standardising(seen)
    smooth = model.smooth.numpy()
    fed = [int(row) for row in smooth if weight[row].any()]
    index = np.abs(weight).argmax(axis=1)
    unused = np.flatnonzero(moving(seen) & ~weight.any(axis=0))

    def feeding(rows: list[int], channels: list[int], signs: np.ndarray) -> Candidate:
        """These rows fed by these channels, each row keeping its mean and deviation."""
        scaled = np.eye(seen.shape[1])[channels] * (signs * outputs[:, rows].std(axis=0))[:, None]
        return wiring.with_rows(np.array(rows), standard.affine(scaled, outputs[:, rows].mean(0)))

    for row in fed:
        yield [row], feeding([row], [index[row]], -np.sign(weight[[row], index[row]]))

    likeness = correlations(outputs, seen)
    owner = {int(index[row]): row for row in fed}

    def goes_home(row: int, channel: int) -> bool:
        return bool(channel == row or index[row] == owner.get(channel))

    swaps = [
        (row, channel)
        for row in fed
        for channel in (*owner, *unused)
        if owner.get(channel, -1) < row
        and (abs(likeness[row, channel]) > ALIKE or len(fed) < 7 or goes_home(row, channel))
    ]
    for row, channel in sorted(swaps, key=lambda at: -abs(likeness[at]))[:MOST_SWAPS]:
        rows, channels = [row], [channel]
        if channel in owner:
            rows, channels = [row, owner[channel]], [channel, index[row]]
        alike = np.abs(likeness[rows, channels]) > ALIKE
        yield rows, feeding(rows, channels, np.where(alike, np.sign(likeness[rows, channels]), 1))

    # A channel that has only now begun to move may feed a row that had none.
    waiting = [(row, channel) for row in smooth if row not in fed for channel in unused]
    for row, channel in waiting[:MOST_SWAPS]:
        for sign in (1, -1):
            scale = sign * float(model.deviation[row]) / seen[:, channel].std()
            start = model.mean[row] + model.deviation[row] * model.first_mean[smooth == row]
            bias = start.numpy() - scale * steps.firsts[:, channel].mean()
            new = AffineMap(scale * np.eye(seen.shape[1])[[channel]], bias)
            yield [int(row)], wiring.with_rows(np.array([row]), new)


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(left's channels, right's channels), and 0 for a constant one."""
    return Frame.standardising(left)(left).T @ Frame.standardising(right)(right) / len(left)
