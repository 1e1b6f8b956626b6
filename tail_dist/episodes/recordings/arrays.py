"""Named arrays as a table, for npz and HDF5."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tail_dist.episodes.files import check_bytes
from tail_dist.episodes.recordings.columns import Selection
from tail_dist.episodes.recordings.recording import check_size
from tail_dist.episodes.recordings.table import Stream, Table
from tail_dist.errors import InputError


def array_table(selection: Selection, columns: dict[int, np.ndarray]) -> Table:
    """Arrays with one entry a row, or with one more observation than actions in each episode."""
    for at, values in columns.items():
        if values.dtype.kind not in "biuf" and at not in selection.of("episode", "time"):
            raise InputError(
                f"The array {selection.headers[at]!r} holds {values.dtype}, not numbers."
            )
    if selection.current and selection.actions:
        selection, columns = _with_last_rows(selection, columns)
    first = (selection.current or selection.positions)[0]
    rows = len(columns[first])
    if selection.settings.time == "time" and any(
        len(columns[at]) != rows for at in selection.of("time")
    ):
        # Such as the time at which the file was written.
        del columns[selection.others["time"]]
        selection = selection.without("time")
    for at, values in columns.items():
        if len(values) != rows:
            raise InputError(
                f"The array {selection.headers[at]!r} has {len(values)} rows, and the "
                f"observations have {rows}. Each array needs one row a step."
            )
    return Table(selection, columns, lambda row: f"row {row} (counting from 0)")


def array_stream(name: str, arrays: Mapping[str, Any]) -> Stream:
    """The arrays may be NumPy's or HDF5's, which are read only when they are wanted."""
    headers = list(arrays)
    widths = [math.prod(each.shape[1:]) * (each.dtype.kind in "biuf") for each in arrays.values()]

    def load(selection: Selection) -> Table:
        return array_table(selection, read_arrays(selection, arrays))

    return Stream(name, headers, widths, load)


def read_arrays(selection: Selection, arrays: Mapping[str, Any]) -> dict[int, np.ndarray]:
    wanted = {at: arrays[selection.headers[at]] for at in selection.positions}
    check_size(
        0,
        sum(
            math.prod(wanted[at].shape[-1:]) for at in selection.observations if wanted[at].ndim > 1
        ),
    )
    check_bytes(8 * sum(each.size for each in wanted.values()))
    return {at: np.asarray(each) for at, each in wanted.items()}


def _with_last_rows(
    selection: Selection, columns: dict[int, np.ndarray]
) -> tuple[Selection, dict[int, np.ndarray]]:
    seen, sent = (columns[each[0]].shape for each in (selection.current, selection.actions))
    is_one_episode = seen[0] == sent[0] + 1
    is_batch = len(seen) == 3 and seen[:2] == (sent[0], sent[1] + 1 if sent[1:] else -1)
    if not (is_one_episode or (is_batch and not selection.of("episode"))):
        return selection, columns
    count, length = (1, seen[0]) if is_one_episode else seen[:2]
    selection = selection.without("step") if is_one_episode else selection.without("step", "time")
    columns = {
        at: _padded(columns[at][None] if is_one_episode else columns[at], length)
        for at in selection.positions
    }
    if not selection.of("episode"):
        columns[len(selection.headers)] = np.repeat(np.arange(count), length)
        selection = selection.with_role("episode", "episode")
    return selection, columns


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """(episodes, length or one less, ...) -> (episodes * length, ...)"""
    if values.shape[1:2] == (length - 1,):
        values = np.concatenate([values, values[:, -1:]], axis=1)
    return values.reshape(-1, *values.shape[2:])
