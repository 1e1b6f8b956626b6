"""Parquet tables, with plain or list-valued columns, and LeRobot's folders of them."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tail_dist.episodes.files import HEADER
from tail_dist.episodes.recordings.columns import (
    ColumnSettings,
    Selection,
    natural_order,
    select_columns,
)
from tail_dist.episodes.recordings.fitting import fit_recording
from tail_dist.episodes.recordings.recording import FORMAT, VERSION, Recording, check_size
from tail_dist.episodes.recordings.table import Table, to_columns, to_recording
from tail_dist.episodes.stored import (
    action_spec_from_json,
    atomic_path,
    check_version,
    layout_from_json,
    to_json,
)
from tail_dist.errors import InputError

LEROBOT_INFO = "meta/info.json"


def read(path: Path, settings: ColumnSettings) -> Recording:
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("data/**/*.parquet"), key=lambda file: natural_order(str(file)))
        if not files:
            raise InputError("This LeRobot dataset has no Parquet files under data/.")
    schema = pq.read_schema(files[0])
    header = json.loads((schema.metadata or {}).get(HEADER.encode(), "null"))
    if header is not None:
        check_version(header, FORMAT, VERSION)
    headers = _flattened(schema.empty_table()).column_names
    selection = select_columns(headers, settings)
    recording = to_recording(_read_table(files, headers, selection))

    # Arrow hands a file's metadata on to tables that were cut from it, so it may not fit.
    if header is not None and settings == ColumnSettings():
        layout = layout_from_json(header["observations"])
        if layout.size == recording.observations.size:
            return fit_recording(recording, action_spec_from_json(header["actions"]), layout)
    names = _lerobot_names(files[0], selection)
    if len(names) == recording.observations.size:
        return replace(recording, observations=replace(recording.observations, names=names))
    return recording


def write(path: Path, recording: Recording) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "observations": asdict(recording.observations),
        "actions": asdict(recording.actions),
    }
    table = pa.table(to_columns(recording), metadata={HEADER: to_json(header)})
    with atomic_path(path) as scratch:
        pq.write_table(table, scratch)


def _read_table(files: list[Path], headers: list[str], selection: Selection) -> Table:
    names = {at: headers[at] for at in selection.positions}
    footers = [pq.read_metadata(file) for file in files]
    ends = np.cumsum([footer.num_rows for footer in footers])
    if not ends[-1]:
        raise InputError("It has no rows.")
    values = sum(_count_values(footer, set(names.values())) for footer in footers)
    check_size(int(ends[-1]), values // int(ends[-1]))

    def row_name(row: int) -> str:
        at = int(np.searchsorted(ends, row, side="right"))
        name = f"row {row - (ends[at - 1] if at else 0)} (counting from 0)"
        return f"{name} of {files[at].parent.name}/{files[at].name}" if files[1:] else name

    columns = {}
    for at, name in names.items():
        try:
            column = _read_column(files, footers, name)
            if [at] != selection.of("episode"):
                columns[at] = _numbers(column.combine_chunks())
            elif pa.types.is_primitive(column.type):
                columns[at] = column.to_numpy()
            else:
                columns[at] = pc.fill_null(column.cast(pa.string()), "").to_numpy()
        except _RaggedLists as ragged:
            row, length, usual = ragged.args
            raise InputError(
                f"In {row_name(row)}, column {name!r} holds a list of {length}, not {usual}."
            ) from None
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} does not hold numbers: {error}") from error
    return Table(selection, columns, row_name)


def _read_column(files: list[Path], footers: list[pq.FileMetaData], name: str) -> pa.ChunkedArray:
    """One at a time, so that the decoder's buffers stay small."""
    parts = []
    for file, footer in zip(files, footers, strict=True):
        with pq.ParquetFile(file, metadata=footer) as opened:
            parts.append(_flattened(opened.read([name], use_threads=False)).select([name]))
    return pa.concat_tables(parts, promote_options="permissive")[name]


def _count_values(footer: pq.FileMetaData, names: set[str]) -> int:
    """How many numbers these columns unpack to, from the footer alone."""
    prefixes = tuple(f"{name}." for name in names)
    wanted = [
        at
        for at in range(footer.num_columns)
        if f"{footer.schema.column(at).path}.".startswith(prefixes)
    ]
    groups = map(footer.row_group, range(footer.num_row_groups))
    return sum(group.column(at).num_values for group in groups for at in wanted)


def _flattened(table: pa.Table) -> pa.Table:
    """A struct's members as columns of their own, named "struct.member"."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


class _RaggedLists(Exception):
    """Holds a row, the length of its list, and the usual length."""


def _numbers(column: pa.Array) -> np.ndarray:
    """(rows, width) from numbers or lists of them, with NaN for a null or an empty list."""
    if not pa.types.is_nested(column.type):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
    lengths = pc.fill_null(pc.list_value_length(column), 0).to_numpy()
    usual = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
    if (odd := np.flatnonzero((lengths > 0) & (lengths != usual))).size:
        raise _RaggedLists(int(odd[0]), lengths[odd[0]], usual)
    filled = np.flatnonzero(lengths)
    try:
        items = _numbers(column.flatten())
    except _RaggedLists as ragged:
        raise _RaggedLists(int(filled[ragged.args[0] // usual]), *ragged.args[1:]) from None
    values = np.full((len(column), usual * items.shape[1]), np.nan)
    values[filled] = items.reshape(len(filled), values.shape[1])
    return values


def _lerobot_names(file: Path, selection: Selection) -> tuple[str, ...]:
    """The names that the dataset round a data file gives its list-valued columns' items."""
    infos = (folder / LEROBOT_INFO for folder in file.resolve().parents[1:3])
    if (info := next(filter(Path.is_file, infos), None)) is None:
        return ()
    features = json.loads(info.read_bytes()).get("features", {})
    names = []
    for header in (selection.headers[at] for at in selection.observations):
        items = features.get(header, {}).get("names") or []
        if isinstance(items, dict):  # Earlier datasets have {"motors": [...]}.
            items = [item for group in items.values() if isinstance(group, list) for item in group]
        names += [f"{header}.{item}" if selection.observations[1:] else str(item) for item in items]
    return tuple(names)
