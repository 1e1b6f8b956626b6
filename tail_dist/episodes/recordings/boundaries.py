"""Where a table's episodes begin and end."""

from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes.recordings import clock
from tail_dist.episodes.recordings.table import FLAGS, Table, counted
from tail_dist.errors import InputError

NO_EPISODES = (
    "It has no column 'episode', 'step' or 'time'. Name one under `columns.episode`, "
    "`columns.step` or `columns.time` in the config, or set `columns.episode` to null if the "
    "table is one run."
)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's rows, in order of episode and step."""

    order: np.ndarray
    is_last: np.ndarray
    """Which of them end an episode."""
    notes: tuple[str, ...] = ()
    period: float | None = None
    """The usual seconds from one to the next."""

    @property
    def index(self) -> np.ndarray | slice:
        """`order`, as an index that makes no copy where it can."""
        in_order = (np.diff(self.order) == 1).all()
        return slice(self.order[0], self.order[-1] + 1) if in_order else self.order

    @property
    def spans(self) -> list[slice]:
        ends = (np.flatnonzero(self.is_last) + 1).tolist()
        return list(map(slice, [0, *ends], ends))

    @property
    def steps(self) -> np.ndarray:
        """Each one's place in its episode."""
        counts = np.arange(len(self.order))
        return counts - np.maximum.accumulate(counts * np.roll(self.is_last, 1))

    def waits(self, values: np.ndarray) -> np.ndarray:
        """From each row to the next of its episode, and NaN between episodes."""
        return np.where(self.is_last[:-1], np.nan, np.diff(values[self.order].astype(float)))

    def keeping(self, kept: np.ndarray, *notes: str) -> "Rows":
        episodes = (np.cumsum(self.is_last) - self.is_last)[kept]
        is_last = np.append(np.diff(episodes) != 0, True)
        return Rows(self.order[kept], is_last, (*self.notes, *notes))


def ordered_rows(table: Table) -> Rows:
    """By labels and steps alone."""
    table.require(table.selection.of("episode", "step"))
    labels, steps = table.role("episode"), table.role("step")
    if steps is None:
        return _by_labels(table, labels)
    return _by_steps(table, labels, steps)


def episode_rows(table: Table) -> Rows:
    """Also cut where the steps or the times leave a gap or start again. Not yet by flags."""
    selection = table.selection
    is_told = selection.settings.episode is None or bool(selection.of("episode", "step", *FLAGS))
    rows, steps = ordered_rows(table), table.role("step")
    if steps is not None and not selection.of("episode", *FLAGS) and selection.settings.episode:
        starts = rows.order[1:][rows.is_last[:-1]]
        if (strays := starts[steps[starts] > steps.min() + 1]).size:
            raise InputError(
                f"In {table.row_name(strays[0])}, the "
                "steps go back, but not to their start. Sort the rows, or add a column 'episode'."
            )
    times = _times(table, is_needed=not is_told)
    if times is None and not is_told:
        raise InputError(NO_EPISODES)
    if selection.settings.seconds is not None:
        rows = _between(rows, times, *selection.settings.seconds)
    if steps is None and times is not None:
        rows = _without_repeats(table, rows, times)
    rows = _cut_at_gaps(table, rows, steps, times)
    rate = selection.settings.rate
    if times is None:
        if rate is not None:
            raise InputError("`columns.rate` needs a time column. Name it under `columns.time`.")
        return rows
    if rate is not None:
        due, sent = times[rows.order], table.stacked(selection.actions)[rows.order]
        kept = [at.start + clock.policy_steps(due[at], sent[at], 1 / rate) for at in rows.spans]
        rows = rows.keeping(np.concatenate(kept))
    period = clock.usual_wait(rows.waits(times))
    return replace(rows, period=period if period > 0 else None)


def _between(rows: Rows, times: np.ndarray | None, start: float, end: float) -> Rows:
    if times is None:
        raise InputError("`columns.seconds` needs a time column. Name it under `columns.time`.")
    # Rounded, or a row at 0.3 s might count as just before it.
    since = (times[rows.order] - np.nanmin(times)).round(6)
    kept = ~((since < start) | (since > end))
    if np.count_nonzero(kept & np.isfinite(since)) < 2:
        raise InputError(
            f"It has no step from {start:g} s to {end:g} s, as `columns.seconds` asks. Its "
            f"actions run from 0 s to {np.nanmax(since):g} s."
        )
    return rows.keeping(kept)


def _times(table: Table, is_needed: bool) -> np.ndarray | None:
    """(rows,) in seconds. A column such as the time that each step took is no clock."""
    if (at := table.selection.others.get("time")) is None:
        return None
    header, values = table.selection.headers[at], table.columns[at]
    if table.width(at) != 1 or table.rows < 2:
        return None
    times, unit = clock.read_times(values := values.reshape(table.rows), header)
    untimed = np.flatnonzero(np.isnan(times))
    if is_needed and untimed.size:
        # A final observation may have no time, as it has no action.
        untimed = untimed[~np.isnan(table.stacked(table.selection.actions)[untimed]).all(axis=1)]
        if untimed.size:
            raise InputError(
                f"In {table.row_name(untimed[0])}, column {header!r} holds "
                f"{str(values[untimed[0]])!r}. {clock.FORMS}"
            )
    waits = np.diff(times)
    waits = waits[np.isfinite(waits)]
    # A logger may round its times, but then something else must tell the episodes apart.
    stalls = (waits <= 0) if is_needed else (waits < 0)
    if waits.size and stalls.mean() < 0.4 and (waits > 0).any():
        return times * (unit or clock.likely_unit(times))
    runs_backwards = waits.size > 2 and (waits < 0).mean() > 0.9
    if not (is_needed or (runs_backwards and "step" not in table.selection.others)):
        return None
    raise InputError(
        f"Its column {header!r} does not rise from row to row. Sort the rows by time, or name "
        "the columns that order them under `columns.episode` and `columns.step`."
    )


def _codes(table: Table, labels: np.ndarray | None) -> np.ndarray:
    """Each row's episode: in order of number, or for text, of first appearance."""
    if labels is None:
        return np.zeros(table.rows, np.int64)
    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows[codes] if labels.dtype.kind in "UO" else codes


def _sorted(codes: np.ndarray, *keys: np.ndarray) -> Rows:
    order = np.lexsort((*keys, codes))
    return Rows(order, np.append(np.diff(codes[order]) != 0, True))


def _by_labels(table: Table, labels: np.ndarray | None) -> Rows:
    if labels is None:
        return Rows(order := np.arange(table.rows), order == table.rows - 1)
    rows = _sorted(_codes(table, labels))
    apart = rows.waits(np.arange(table.rows)) > 1
    _refuse(table, rows, apart, "with other episodes between them. Add a column 'step'")
    return rows


def _by_steps(table: Table, labels: np.ndarray | None, steps: np.ndarray) -> Rows:
    codes = _codes(table, labels)
    as_written = _sorted(codes)
    restarts = as_written.waits(steps) < 0
    if labels is not None:
        rows = _without_repeats(table, _sorted(codes, steps), steps)
        # One label may cover several runs, each of which counts from the start again.
        starts = steps[as_written.order[1:][restarts]]
        if not (rows.waits(steps) == 0).any() or (starts != steps.min()).any():
            as_written, restarts = rows, np.zeros(len(rows.order) - 1, bool)
    rows = replace(as_written, is_last=as_written.is_last | np.append(restarts, False))
    rows = _without_repeats(table, rows, steps)
    _refuse(table, rows, rows.waits(steps) == 0, "at the same step. Remove one of the rows")
    return rows


def _refuse(table: Table, rows: Rows, clashes: np.ndarray, fault: str) -> None:
    if clashes.any():
        one, other = (table.row_name(row) for row in rows.order[clashes.argmax() :][:2])
        raise InputError(
            f"One episode is in {one} and {other}, {fault}, or give each episode its own label."
        )


def _without_repeats(table: Table, rows: Rows, counter: np.ndarray) -> Rows:
    """A row that was written twice. Only its step or its time tells it from standing still."""
    stalled = np.flatnonzero(rows.waits(counter) == 0)
    if "step" not in table.selection.others and 2 * len(stalled) >= len(rows.order):
        return rows  # The times are rounded.
    repeats = 1 + stalled[table.are_equal(rows.order[stalled], rows.order[stalled + 1])]
    if not repeats.size:
        return rows
    first = table.row_name(rows.order[repeats[0]])
    note = f"Dropped {counted(len(repeats), 'exactly repeated row')}, first {first}."
    return rows.keeping(np.delete(np.arange(len(rows.order)), repeats), note)


def _cut_at_gaps(
    table: Table, rows: Rows, steps: np.ndarray | None, times: np.ndarray | None
) -> Rows:
    """Steps tell whether a row is missing. Times tell it without them, and else only of a pause."""
    cuts = np.zeros(len(rows.order) - 1, bool)
    rate = table.selection.settings.rate
    if steps is not None and rate is None:
        waits = rows.waits(steps)
        cuts |= clock.is_gap(waits, clock.usual_wait(waits))
    if times is not None:
        waits = rows.waits(times)
        period = 1 / rate if rate else clock.usual_wait(waits)
        cuts |= clock.is_pause(waits, period)
        if steps is None:
            cuts |= clock.is_gap(waits, period) | (waits < 0)
    if not cuts.any():
        return rows
    first = table.row_name(rows.order[cuts.argmax() + 1])
    note = (
        f"Began a new episode at {counted(cuts.sum(), 'break')} in the time or the steps, "
        f"first at {first}."
    )
    return Rows(rows.order, rows.is_last | np.append(cuts, False), (*rows.notes, note))
