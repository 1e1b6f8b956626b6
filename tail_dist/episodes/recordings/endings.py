"""What the flags `terminated` and `truncated` say of where an episode ends."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes.recordings.boundaries import Rows
from tail_dist.episodes.recordings.table import counted

CLEAR_JUMP = 1.5
"""How many times longer than the steps round it a reset's jump is, in most episodes."""
LEAST_STEPS = 20
"""So many show how long a step is, and that a reward of 0 is unusual."""
SAMPLE_ROWS = 10_000


def with_flagged_ends(rows: Rows, flagged: np.ndarray, idle: np.ndarray) -> Rows:
    """A flag ends its episode at its own row, or at the next if that is the final observation."""
    is_last = rows.is_last.copy()
    is_last[1:] |= flagged[:-1] & ~is_last[:-1] & idle[1:]
    is_last |= flagged & idle
    is_last[:-1] |= flagged[:-1] & ~flagged[1:] & ~is_last[1:]
    return replace(rows, is_last=is_last)


def with_autoreset_rows(
    rows: Rows, flagged: np.ndarray, observations: np.ndarray, rewards: np.ndarray | None
) -> Rows:
    """Give each final observation back to its episode, in a vector environment's log.

    There the row after a flag shows the final observation. Its action is ignored, its reward is
    0, and the reset comes after it. In other logs the reset comes before that row. So go by its
    reward, and by the side of it on which the observations jump.
    """
    if not flagged.any():
        return rows
    ends = np.flatnonzero(flagged[:-1] & rows.is_last[:-1] & ~flagged[1:])
    starts = np.flatnonzero(np.roll(rows.is_last, 1) & ~rows.is_last)
    steps = np.setdiff1d(np.flatnonzero(~rows.is_last[:SAMPLE_ROWS]), starts)
    if len(steps) < LEAST_STEPS:
        return rows
    paid = np.zeros(len(flagged), bool) if rewards is None else np.nan_to_num(rewards) != 0
    is_last = rows.is_last.copy()
    # Where every other step is paid, a reward of 0 settles it.
    is_dense = paid[steps].all() and paid[starts].any()
    if paid[ends + 1].any():
        # Where several environments share the labels, the next one is another's episode.
        strays = starts[~paid[starts] & is_dense]
        is_last[strays] = True
        note = f"Dropped {counted(len(strays), 'autoreset row')} of a vector environment."
    elif ends.size and (is_dense or _jumps_late(observations, ends[~is_last[ends + 1]], steps)):
        is_last[ends], is_last[ends + 1] = False, True
        note = (
            f"Took {counted(len(ends), 'row')} after a flag for the final observation, as a "
            "vector environment's autoreset gives it."
        )
    if np.array_equal(is_last, rows.is_last):
        return rows
    return replace(rows, is_last=is_last, notes=(*rows.notes, note))


def _jumps_late(observations: np.ndarray, ends: np.ndarray, steps: np.ndarray) -> bool:
    """Whether the observations jump after the row that follows each end, and not before it."""
    usual = np.nanmean(np.abs(observations[steps + 1] - observations[steps]), axis=0)
    weights = 1 / np.where(usual > 0, usual, np.inf)

    def distance(these: np.ndarray, those: np.ndarray | int) -> np.ndarray:
        return np.nan_to_num(np.abs(observations[these] - observations[those])) @ weights

    longest = np.maximum(distance(ends, ends + 1), np.quantile(distance(steps, steps + 1), 0.9))
    jumps = distance(ends + 1, ends + 2) > CLEAR_JUMP * longest
    # A robot's first step may be a jolt, but it leads away from where the log began.
    is_start = CLEAR_JUMP * distance(ends + 1, 0) < distance(ends + 2, 0)
    return bool(jumps.sum() > len(ends) / 2 > is_start.sum())
