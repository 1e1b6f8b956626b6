"""A log's times: their unit, their period, and where rows are missing."""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.recordings.headers import unit_of

SHORTEST_PERIOD = 4e-4
"""With no unit named, the unit is the one that puts a period between this and 0.4 s."""
PAUSE_PERIODS, PAUSE_SECONDS = 10, 1.0
"""A wait longer than both is a pause, whatever a step count says."""
LATE = 0.75
"""The share of a period by which a row must be late to show that one before it is missing."""
FORMS = "A time is a number, or has the form 2024-05-31 14:00:00.020."


def read_times(values: np.ndarray, header: str) -> tuple[np.ndarray, float | None]:
    """(rows,) numbers, with NaN for what is no time, and their unit in seconds if it is told."""
    if values.dtype.kind in "biuf":
        return np.where(np.isfinite(values), values.astype(np.float64), np.nan), unit_of(header)
    import pandas as pd

    stamps = pd.Series(values)
    if values.dtype.kind not in "mM":
        if (numbers := pd.to_numeric(stamps, errors="coerce")).notna().mean() > 0.5:
            return read_times(numbers.to_numpy(dtype=np.float64, na_value=np.nan), header)
        stamps = stamps.astype(str).str.replace(",", ".")  # As the logging module writes them.
        stamps = stamps.str.replace(r"^(?=\d\d:\d\d:\d\d)", "2000-01-01 ", regex=True)
    if values.dtype.kind != "m":
        stamps = pd.to_datetime(stamps, format="ISO8601", utc=True, errors="coerce")
        stamps -= pd.Timestamp(0, tz="UTC")
    return stamps.dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan), 1.0


def usual_wait(waits: np.ndarray) -> float:
    """NaN if the time never goes on."""
    waits = waits[waits > 0]
    return float(np.quantile(waits, 0.5, method="lower")) if waits.size else np.nan


def period_of(times: np.ndarray) -> float:
    return usual_wait(np.diff(times))


def likely_unit(times: np.ndarray) -> float:
    """Seconds, milliseconds, microseconds or nanoseconds, by how fast robots are controlled."""
    period = period_of(times)
    return next((unit for unit in (1e-9, 1e-6, 1e-3) if period * unit >= SHORTEST_PERIOD), 1.0)


def is_pause(waits: np.ndarray, period: float) -> np.ndarray:
    return waits > max(PAUSE_PERIODS * period, PAUSE_SECONDS)


def is_gap(waits: np.ndarray, period: float) -> np.ndarray:
    """Which waits between rows lack a row. A late row that the next one catches up with is none.

    A wait is NaN where it is unknown, or between two episodes.
    """
    lateness = np.nan_to_num(waits - period)
    known = np.abs(lateness[np.isfinite(waits)])
    jitter = np.quantile(known, 0.8, method="lower") if known.size else 0
    # Rows that come far more often than the period are not uneven by it.
    slack = max(LATE * period, 3 * jitter * (period <= 2 * usual_wait(waits)))
    early = np.pad(np.minimum(lateness, 0), 1)
    return lateness + np.minimum(early[:-2], early[2:]) > slack


def rows_an_action(episodes: Sequence[Episode]) -> int:
    """How many rows each action is held for, if that is about the same throughout."""
    lengths = np.concatenate([np.diff(_changes(episode.actions)) for episode in episodes])
    usual = int(np.quantile(lengths, 0.5, method="lower")) if len(lengths) >= 5 else 1
    return usual if usual > 1 and np.mean(np.abs(lengths - usual) <= usual / 4) > 0.9 else 1


def _changes(actions: np.ndarray) -> np.ndarray:
    """The rows whose action is not that of the row before."""
    actions = actions.reshape(len(actions), -1)
    return np.flatnonzero((actions[1:] != actions[:-1]).any(axis=1)) + 1


def policy_steps(times: np.ndarray, actions: np.ndarray, period: float) -> np.ndarray:
    """The rows of one episode at which a policy with this period acted, among more frequent ones.

    Each is about a period after the last, and where the action changes if it does. So the steps
    follow a loop that runs a little slow.
    """
    changes = _changes(actions)
    every_row = np.arange(len(times))
    starts_late = changes[1:].size and (
        times[changes[0]] - times[0] < LATE * period < times[changes[1]] - times[changes[0]]
    )
    steps = [changes[0] if starts_late else 0]
    candidates = (changes, times[changes]), (every_row, times)
    end = times[-1] + np.nan_to_num(period_of(times)) / 2
    while (due := times[steps[-1]] + period) <= end:
        for rows, stamps in candidates:
            after = int(np.searchsorted(stamps, due))
            near = [at for at in (after - 1, after) if 0 <= at < len(rows) and rows[at] > steps[-1]]
            best = min(near, key=lambda at: abs(stamps[at] - due), default=None)
            if best is not None and (rows is every_row or abs(stamps[best] - due) < period / 2):
                steps.append(rows[best])
                break
        else:
            break
    return np.array(steps)
