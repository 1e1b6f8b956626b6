"""Finding each target channel's partner, factor and offset, by regression on replays."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.faults.clues import Clues

RIDGE = 0.05
DRIFTS = (np.inf,) * 4 + (8,) * 8
"""For each round of the fit, the steps in which a reality gap takes a log as far from a replay as
another reset does. The first rounds find partners and signs, which need the late steps too."""


def fitted_lines(clues: Clues, replays: np.ndarray, may_move: bool) -> tuple[np.ndarray, ...]:
    """Match channels by correlation, mix the replays to be nearer to the log, and match again.

    A step counts by its precision: the inverse of the variance among the replays. Gives
    the index, scale, offset and error, each (target channels,).
    """
    structure, logged = clues.structure, clues.logged
    is_seen = ~np.isnan(logged[..., 0])
    replays, shown = _with_echoes(clues, replays[: len(logged)]), logged[is_seen]
    width, places = logged.shape[-1], np.arange(logged.shape[-1])
    is_alike = width == structure.size
    is_steady = np.nanmax(np.abs(logged - logged[0]), axis=(0, 1)) == 0
    # A command or a resting flag tells nothing, so it stays where it plausibly belongs.
    stays = np.zeros(width, dtype=bool)
    if is_alike:
        stays = is_steady & is_usual(clues) & ~np.isin(places, structure.sensed)
    floor = (0.02 * structure.deviation) ** 2
    nearest, doubt = replays.mean(axis=1), 4 * replays.var(axis=1) + floor
    for steps in DRIFTS:
        slope, intercept, unexplained = _lines(nearest[is_seen], shown, 1 / doubt[is_seen])
        costs = np.log(unexplained + 1e-4)
        if is_alike:
            costs[places, places] -= np.where(stays | (not may_move), 1e6, 0.2)
        index = np.zeros(width, dtype=int)
        fed, index[fed] = linear_sum_assignment(costs)
        if np.sum((index != places)[~is_steady]) > 0.8 * np.sum(~is_steady) and stays.any():
            stays[:] = False  # Where all else has moved, nothing says that they have not.
            continue
        is_fed = np.isin(places, fed) & (unexplained[places, index] < 1)
        scale = np.where(is_fed, slope[places, index], 0)
        offset = np.where(is_fed, intercept[places, index], shown.mean(axis=0))
        index[stays], scale[stays], offset[stays] = places[stays], 1, 0
        read, fed = np.full(nearest.shape, np.nan), np.flatnonzero(scale)
        read[..., index[fed]] = (logged[..., fed] - offset[fed]) / scale[fed]
        nearest, doubt = _blended(replays, read, floor, steps)
    left = unexplained[places, index].clip(max=0.99)
    of_slope = 5 * left / (1 - left) / len(shown)
    # The luck of a reset lasts for its whole episode.
    of_level = 1 / np.mean(1 / doubt[is_seen], axis=0) / logged.shape[1]
    # A contact that has fired only a few times could be any other that fired with it.
    events = (shown != np.median(shown, axis=0)).sum(axis=0)
    errors = np.sqrt(
        of_slope + (of_level / structure.deviation**2)[index] + (2 / (1 + events)) ** 2
    )
    return index, scale, offset, np.where(stays | (scale == 0), 0, errors)


def _blended(
    replays: np.ndarray, read: np.ndarray, floor: np.ndarray, steps: float
) -> tuple[np.ndarray, ...]:
    """The mix of each episode's replays that is nearest to what was read, and its variance.

    Small differences between resets add up linearly, so a mix stands for a reset of its own.
    A reality gap moves the log further with each step, so the early steps count most.
    """
    mean, variance = replays.mean(axis=1), replays.var(axis=1) + floor
    spread, misses = replays - mean[:, None], read - mean
    is_read, misses = np.isfinite(misses), np.nan_to_num(misses)
    drift = (1 + np.arange(len(mean))[:, None, None] / steps) ** 2
    weights = is_read / (variance + misses**2 / 9) / drift
    gram = np.einsum("tkec,tlec->ekl", spread * weights[:, None], spread, optimize=True)
    pull = np.einsum("tkec,tec->ek", spread, weights * misses)
    count = replays.shape[1]
    mix = np.linalg.solve(gram + RIDGE * count * np.eye(count), pull[..., None])[..., 0]
    nearest = mean + np.einsum("tkec,ek->tec", spread, mix)
    left = (is_read * np.nan_to_num(read - nearest) ** 2 / variance).clip(max=4)
    share = left.sum(axis=-1, keepdims=True) / is_read.sum(axis=-1, keepdims=True).clip(1)
    return nearest, drift * ((share + 0.05) * variance + floor)


def is_usual(clues: Clues) -> np.ndarray:
    """(channels,) whether the target's values are such as the source has in the same place."""
    (low, high), slack = clues.structure.bounds, np.ptp(clues.structure.bounds, axis=0) / 2
    return ~((clues.logged < low - slack) | (clues.logged > high + slack)).any(axis=(0, 1))


def _lines(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The slope, intercept and 1 − R² of each y on each x, as (y's columns, x's columns)."""
    weights, centre = weights / weights.sum(axis=0), y.mean(axis=0)
    y, x_mean = y - centre, (weights * x).sum(axis=0)
    y_mean, x_power = y.T @ weights, (weights * (x - x_mean) ** 2).sum(axis=0)
    product, y_power = y.T @ (weights * (x - x_mean)), (y**2).T @ weights - y_mean**2
    moves = np.outer(np.ptp(y, axis=0) > 0, np.ptp(x, axis=0) > 0)
    slope = moves * product / (x_power + 1e-300)
    unexplained = np.where(moves, 1 - slope * product / (y_power + 1e-300), 1).clip(0, 1)
    return slope, centre[:, None] + y_mean - slope * x_mean, unexplained


def _with_echoes(clues: Clues, replays: np.ndarray) -> np.ndarray:
    """A replay echoes what its motors got, and the target what was sent."""
    spec, replays = clues.structure.actions, replays.copy()
    sent = spec.encode(clues.actions) if spec.is_discrete else clues.actions
    for channel, action, lag, scale, offset in clues.structure.echoes:
        replays[lag:, ..., channel] = (
            scale * sent[: max(len(replays) - lag, 0), None, :, action] + offset
        )
    return replays
