"""Streams with times of their own, joined to the control steps.

Each action makes a step, and each other column gives that step the sample that the policy saw.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes.recordings import clock
from tail_dist.episodes.recordings.boundaries import Rows, episode_rows
from tail_dist.episodes.recordings.columns import Selection
from tail_dist.episodes.recordings.conversion import to_recording
from tail_dist.episodes.recordings.recording import Recording, check_size
from tail_dist.episodes.recordings.table import FLAGS, Table, counted
from tail_dist.errors import InputError

IN_STEP = 0.3
"""The least resultant length of the actions' phases, for a stream that keeps step with them."""
AHEAD = 0.25
"""How much of its period such a stream may be stamped after the action that it led to."""
SECONDS_COLUMN = "time (s)"
RUN_SECONDS = 1e6
"""What is added to the times whenever they start again."""


@dataclass(frozen=True, eq=False)
class Samples:
    """One column of a stream, where it has values."""

    times: np.ndarray
    """(samples,) in seconds, rising."""
    values: np.ndarray
    """(samples, width)"""

    @classmethod
    def of(cls, table: Table, position: int, times: np.ndarray) -> "Samples":
        values = table.columns[position].reshape(table.rows, -1)
        is_empty = np.isnan(values).all(axis=1)
        table.require([position], excused=is_empty)
        if is_empty.all():
            raise InputError(f"Its column {table.selection.headers[position]!r} is empty.")
        rows = np.flatnonzero(~is_empty)
        rows = rows[np.argsort(times[rows], kind="stable")]
        return cls(times[rows], values[rows])


def table_recording(table: Table) -> Recording:
    """A table with one row a step, or one whose rows each hold a few of the columns."""
    selection = table.selection
    if selection.of("time") and not selection.of("episode", "step"):
        channels = {*selection.current, *selection.actions}
        filled = [~np.isnan(table.stacked([at])).all(axis=1) for at in channels]
        if np.all(filled, axis=0).mean() < 0.5 and np.min(np.sum(filled, axis=1)) > 2:
            times, unit = stream_times(table)
            times = times * (unit or clock.likely_unit(times[_has_action(table)]))
            samples = {at: Samples.of(table, at, times) for at in channels}
            return joined_recording(selection, table, times, samples)
    return to_recording(table)


def stream_times(table: Table) -> tuple[np.ndarray, float | None]:
    """(rows,) and their unit in seconds, if it is told."""
    at = table.selection.others["time"]
    values = table.role("time")
    assert values is not None
    times, unit = clock.read_times(values, table.selection.headers[at])
    if (bad := np.flatnonzero(~np.isfinite(times))).size:
        raise InputError(
            f"In {table.row_name(bad[0])}, column {table.selection.headers[at]!r} holds no time. "
            f"{clock.FORMS}"
        )
    return times, unit


def unwound(times: np.ndarray) -> tuple[np.ndarray, int]:
    """Seconds that go on rising where a logger started its clock again, and how often it did."""
    restarts = np.diff(times) < -clock.PAUSE_PERIODS * clock.period_of(times)
    return times + RUN_SECONDS * np.append(0, np.cumsum(restarts)), int(restarts.sum())


def joined_recording(
    selection: Selection, lead: Table, times: np.ndarray, samples: Mapping[int, Samples]
) -> Recording:
    """`lead` holds the first action at `times`, with any labels, steps, rewards and flags.

    `samples` holds the channels, by their position in `selection`.
    """
    lead, rows, steps = _control_steps(lead, times)
    if (period := rows.period) is None:
        raise InputError("It has no steps: no two actions follow one another.")
    # The sensors may have run on after a run's last action, and so show what that did.
    lasts = np.flatnonzero(rows.is_last)
    row = np.insert(rows.order, lasts + 1, -1)
    is_final = row < 0
    steps = np.insert(steps[rows.order], lasts + 1, steps[rows.order[lasts]] + period)
    runs: np.ndarray = np.cumsum(is_final) - is_final
    check_size(len(steps), sum(samples[at].values.shape[1] for at in selection.observations))

    columns, kept, notes = {}, np.ones(len(steps), bool), [*lead.notes, *rows.notes]
    for at, index, is_fresh in _matches(samples, steps, runs, is_final, period):
        columns[at] = samples[at].values[index]
        if at not in selection.current:
            columns[at][is_final], is_fresh[is_final] = np.nan, True
        if not is_fresh[~is_final].any():
            raise InputError(
                f"{selection.headers[at]!r} runs from {_span(samples[at].times)}, and the actions "
                f"from {_span(steps[~is_final])}. They need one clock, and some time in common."
            )
        if lost := int((kept & ~is_fresh & ~is_final).sum()):
            first = lead.row_name(row[(kept & ~is_fresh & ~is_final).argmax()])
            notes.append(
                f"Dropped {counted(lost, 'step')} with no fresh sample of "
                f"{selection.headers[at]!r}, first {first}."
            )
        kept &= is_fresh

    settings = replace(selection.settings, rate=None, seconds=None)
    selection = replace(selection, others={}, settings=settings)
    labels = runs + np.cumsum(~kept)
    # The labels and the steps say where the episodes are, so the times cut them no further.
    roles = {"episode": labels, "step": np.arange(len(steps)), "time": steps}
    for role in ("reward", *FLAGS):
        if (values := lead.role(role)) is not None:
            roles[role] = np.where(is_final, np.nan, values[row])
    for role, values in roles.items():
        columns[len(selection.headers)] = values
        selection = selection.with_role(role, SECONDS_COLUMN if role == "time" else role)
    if not kept.any():
        raise InputError(" ".join(["It has no steps.", *notes]))
    columns = {at: values[kept] for at, values in columns.items()}
    row = row[kept]
    return to_recording(Table(selection, columns, lambda at: lead.row_name(row[at]), tuple(notes)))


def _has_action(table: Table) -> np.ndarray:
    return ~np.isnan(table.stacked(table.selection.actions[:1])).all(axis=1)


def _control_steps(lead: Table, times: np.ndarray) -> tuple[Table, Rows, np.ndarray]:
    """The table's rows that hold an action, their episodes, and their times."""
    acting = np.flatnonzero(_has_action(lead))
    selection = lead.selection.with_role("time", SECONDS_COLUMN)
    columns = {**lead.columns, selection.others["time"]: times}
    table = Table(
        selection,
        {at: values[acting] for at, values in columns.items()},
        lambda row: lead.row_name(acting[row]),
        lead.notes,
    )
    return table, episode_rows(table), times[acting]


def _matches(
    samples: Mapping[int, Samples],
    steps: np.ndarray,
    runs: np.ndarray,
    is_final: np.ndarray,
    period: float,
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each column's position, its sample for each step, and whether that is fresh."""
    times = np.empty(0)
    for at, column in samples.items():
        if not np.array_equal(column.times, times):
            times = column.times
            index, is_fresh = _match(times, steps, runs, is_final, period)
        yield at, index, is_fresh.copy()


def _match(
    times: np.ndarray, steps: np.ndarray, runs: np.ndarray, is_final: np.ndarray, period: float
) -> tuple[np.ndarray, np.ndarray]:
    """The latest sample at each step, and whether it is there and no newer one is missing.

    A stream that keeps step with the actions is cut midway between its samples instead, where
    jitter cannot tip the choice from one sample to the next.
    """
    own = clock.period_of(times)
    waits = np.diff(times)
    if len(waits) < 3 or np.mean(np.abs(waits - own) < own) < 0.75:
        index = np.searchsorted(times, steps + 1e-3 * period, side="right") - 1
        # One that is sent now and then, as a joystick's command is, holds until the next.
        is_held = np.ptp(index) < (np.count_nonzero(~is_final) - 1) / 2
        oldest = period * np.where(is_final, clock.LATE, 1 + clock.LATE)
        return index, (index >= 0) & (is_held | (steps - times[index] <= oldest))
    latest = (np.searchsorted(times, steps, side="right") - 1).clip(0)
    turns = np.exp(2j * np.pi * (steps - times[latest]) / own) * ~is_final
    mean = np.bincount(runs, turns.real) + 1j * np.bincount(runs, turns.imag)
    mean = (mean / np.bincount(runs, ~is_final))[runs]
    in_step = (np.abs(mean) > IN_STEP) & (own < 1.5 * period)
    lag = own * ((np.angle(mean) / (2 * np.pi) + AHEAD) % 1 - AHEAD)
    cuts = steps + np.where(in_step, own / 2 - lag, 1e-3 * min(own, period))
    index = np.searchsorted(times, cuts, side="right") - 1
    ages = cuts - times[index]
    oldest = np.maximum(own * (np.where(in_step, 0.5, 1) + clock.LATE), clock.LATE * period)
    return index, (index >= 0) & (ages <= np.where(is_final, 1.1 * own, oldest))


def _span(times: Sequence[float] | np.ndarray) -> str:
    return f"{times[0]:.3f} s to {times[-1]:.3f} s"
