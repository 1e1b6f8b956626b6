"""What the flags `terminated` and `truncated` say of where an episode ends."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes.recordings.boundaries import Rows
from tail_dist.episodes.recordings.table import counted

CLEAR_JUMP = 1.5
"""How many times longer a reset's jump is than the step before it, in most episodes."""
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
    0, and the reset comes after it. In other logs the reset comes before that row. So see on which
    side of it the observations jump.
    """
    ends = np.flatnonzero(flagged[:-1] & rows.is_last[:-1] & ~flagged[1:])
    followed = ends[~rows.is_last[ends + 1]]
    if not followed.size or (rewards is not None and np.nan_to_num(rewards[ends + 1]).any()):
        return rows
    changes = np.abs(np.diff(observations[:SAMPLE_ROWS], axis=0))
    usual = changes.mean(axis=0)
    before, after = (
        np.abs(observations[at + 1] - observations[at]) @ (1 / np.where(usual > 0, usual, np.inf))
        for at in (followed, followed + 1)
    )
    if (after > CLEAR_JUMP * before).mean() <= 0.5:
        return rows
    is_last = rows.is_last.copy()
    is_last[ends], is_last[ends + 1] = False, True
    note = (
        f"Took {counted(len(ends), 'row')} after a flag for the final observation, as a vector "
        "environment's autoreset gives it."
    )
    return replace(rows, is_last=is_last, notes=(*rows.notes, note))
