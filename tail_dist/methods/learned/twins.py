"""Ordering channels that are nearly copies of each other, such as a fan of range finders.

Single swaps get stuck among them. But how alike each pair is depends on no scale or offset, and
neighbours are the most alike, so the two sides' patterns of likeness can be matched whole.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate, fit
from tail_dist.methods.learned.wiring import correlations, doubt
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

TWINS = 0.97
"""The correlation above which two channels count as near copies."""
RESTARTS = 40
MOST_TRIED = 3


def with_twins_in_order(source: Source, steps: Transitions, wiring: Candidate) -> Candidate:
    model, sample = source.dynamics, steps.thinned(600)
    for rival in _reordered(source, steps, wiring):
        rival = fit(model, sample, rival, 6)
        if rival.surprise(model, sample) < wiring.surprise(model, sample) - doubt(model, sample):
            wiring = rival
    return wiring


def _reordered(source: Source, steps: Transitions, wiring: Candidate) -> Iterator[Candidate]:
    smooth, weight, bias = source.dynamics.smooth.numpy(), wiring.affine.weight, wiring.affine.bias
    rows = smooth[weight[smooth].any(axis=1)]
    outputs = wiring.affine(steps.after)[:, rows]
    alike = correlations(outputs, outputs)
    groups = connected_components(np.abs(alike) > TWINS)[1]
    if not len(rows) or np.bincount(groups).max() < 3:
        return
    ours, theirs = _likeness(source.usual_states[:, rows]), _likeness(outputs)
    rng = np.random.default_rng(0)
    matches = [_matched(ours, theirs, groups, rng) for _ in range(RESTARTS)]
    orders = {order: None for _, order in sorted(matches, reverse=True)}
    here, mean, deviation = np.arange(len(rows)), outputs.mean(axis=0), outputs.std(axis=0)
    for order in map(np.array, list(orders)[:MOST_TRIED]):
        if (order != here).any():
            # Each row keeps its mean and deviation, which the part that twins share has fixed.
            scale = np.sign(alike[here, order]) * deviation / deviation[order]
            offset = mean + scale * (bias[rows[order]] - mean[order])
            yield wiring.with_rows(rows, AffineMap(scale[:, None] * weight[rows[order]], offset))


def _matched(
    ours: np.ndarray, theirs: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[float, tuple[int, ...]]:
    """Shuffle each group, and swap within it while the patterns come closer. Gives how close."""
    order = np.arange(len(groups))
    order[np.argsort(groups, kind="stable")] = np.lexsort([rng.random(len(groups)), groups])
    while True:
        moved = theirs[np.ix_(order, order)]
        fits = ours @ moved
        gains = fits - fits.diagonal() + ours * moved
        gains = (gains + gains.T) * (groups[:, None] == groups)
        if gains.max() < 1e-6:
            return float(fits.trace()), tuple(order)
        pair = list(np.unravel_index(gains.argmax(), gains.shape))
        order[pair] = order[pair[::-1]]


def _likeness(observations: np.ndarray) -> np.ndarray:
    """(channels, channels): the information that each pair shares, were they Gaussian."""
    shared = -np.log1p(1e-9 - correlations(observations, observations) ** 2)
    return shared - np.diag(shared.diagonal())
