"""Ordering channels that are nearly copies of each other, such as a fan of range finders.

Single swaps get stuck among them. But how alike each pair is depends on no scale or offset, and
neighbours are the most alike, so the two sides' patterns of likeness can be matched whole.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import quadratic_assignment
from scipy.sparse.csgraph import connected_components

from tail_dist.maps import AffineMap
from tail_dist.methods.identify.fitting import Candidate, fit
from tail_dist.methods.identify.wiring import correlations, doubt
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

TWINS = 0.97
"""The correlation above which two channels count as near copies."""
RESTARTS = 20
MOST_TRIED = 3


def with_twins_in_order(source: Source, steps: Transitions, wiring: Candidate) -> Candidate:
    model, sample = source.dynamics, steps.thinned(600)
    for rival in _reordered(source, steps, wiring):
        rival = fit(model, sample, rival, 6)
        if rival.surprise(model, sample) < wiring.surprise(model, sample) - doubt(model, sample):
            wiring = rival
    return wiring


def _reordered(source: Source, steps: Transitions, wiring: Candidate) -> Iterator[Candidate]:
    smooth, (weight, bias) = (
        source.dynamics.smooth.numpy(),
        (wiring.affine.weight, wiring.affine.bias),
    )
    rows = smooth[weight[smooth].any(axis=1)]
    outputs = wiring.affine(steps.after)[:, rows]
    alike = correlations(outputs, outputs)
    groups = connected_components(np.abs(alike) > TWINS)[1]
    alone = np.flatnonzero(np.bincount(groups)[groups] < 3)
    if len(alone) == len(rows):
        return
    ours, theirs = _likeness(source.usual_states[:, rows]), _likeness(outputs)
    options = {"maximize": True, "P0": "randomized", "rng": np.random.default_rng(0)}
    options["partial_match"] = np.column_stack([alone, alone])
    matches = [quadratic_assignment(ours, theirs, options=options) for _ in range(RESTARTS)]
    orders = {tuple(match.col_ind): None for match in sorted(matches, key=lambda each: -each.fun)}
    here, mean, deviation = np.arange(len(rows)), outputs.mean(axis=0), outputs.std(axis=0)
    for order in map(np.array, list(orders)[:MOST_TRIED]):
        if (order != here).any():
            # Each row keeps its mean and deviation, which the part that twins share has fixed.
            scale = np.sign(alike[here, order]) * deviation / deviation[order]
            offset = mean + scale * (bias[rows[order]] - mean[order])
            yield wiring.with_rows(rows, AffineMap(scale[:, None] * weight[rows[order]], offset))


def _likeness(observations: np.ndarray) -> np.ndarray:
    """(channels, channels): the information that each pair shares, were they Gaussian."""
    shared = -np.log1p(1e-9 - correlations(observations, observations) ** 2)
    return shared - np.diag(shared.diagonal())
