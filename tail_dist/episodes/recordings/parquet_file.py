"""Parquet tables, with plain or list-valued columns, and LeRobot's folders of them."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tail_dist.episodes.files import HEADER
from tail_dist.episodes.recordings.arrow_columns import RaggedLists, to_numbers
from tail_dist.episodes.recordings.columns import ColumnSettings, Selection, select_columns
from tail_dist.episodes.recordings.conversion import to_columns
from tail_dist.episodes.recordings.fitting import fit_recording
from tail_dist.episodes.recordings.headers import natural_order
from tail_dist.episodes.recordings.joining import table_recording
from tail_dist.episodes.recordings.recording import FORMAT, VERSION, Recording, check_size
from tail_dist.episodes.recordings.table import Stream, Table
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
    files = _files(path)
    schema = pq.read_schema(files[0])
    header = json.loads((schema.metadata or {}).get(HEADER.encode(), "null"))
    if header is not None:
        check_version(header, FORMAT, VERSION)
    headers = _flattened(schema.empty_table()).column_names
    selection = select_columns(headers, settings)
    table = _read_table(files, headers, selection)
    recording = table_recording(table)

    # Arrow hands a file's metadata on to tables that were cut from it, so it may not fit.
    if header is not None and settings == ColumnSettings():
        layout = layout_from_json(header["observations"])
        if layout.size == recording.observations.size:
            return fit_recording(recording, action_spec_from_json(header["actions"]), layout)
    names = _lerobot_names(path, selection, [table.width(at) for at in selection.observations])
    is_renamed = any(term.name for term in settings.terms("observations"))
    if names and len(names) == recording.observations.size and not is_renamed:
        return replace(recording, observations=replace(recording.observations, names=names))
    return recording


@contextmanager
def streams(path: Path, settings: ColumnSettings) -> Iterator[list[Stream]]:
    files = _files(path)
    with pq.ParquetFile(files[0]) as opened:
        first = islice(opened.iter_batches(100), 1)
        head = _flattened(pa.Table.from_batches(first, opened.schema_arrow))
    widths = [_width(column.combine_chunks()) for column in head.columns]
    load = partial(_read_table, files, head.column_names)
    yield [Stream(path.stem, head.column_names, widths, load)]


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


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Unlike `Path.glob`, this follows links to folders.
    found = glob.glob("data/**/*.parquet", root_dir=path, recursive=True)  # noqa: PTH207
    if not found:
        raise InputError("This LeRobot dataset has no Parquet files under data/.")
    return [path / name for name in sorted(found, key=natural_order)]


def _width(column: pa.Array) -> int:
    try:
        return to_numbers(column).shape[1]
    except (RaggedLists, pa.ArrowException):
        return 0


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
            if at not in selection.of("episode", "time") or (
                pa.types.is_nested(column.type) and at in selection.of("time")
            ):
                columns[at] = to_numbers(column.combine_chunks())
            elif pa.types.is_primitive(column.type):
                columns[at] = column.to_numpy()
            else:
                columns[at] = pc.fill_null(column.cast(pa.string()), "").to_numpy()
        except RaggedLists as ragged:
            raise InputError(
                ragged.error_in(f"{row_name(ragged.args[0])}, column {name!r}")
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


def _lerobot_names(path: Path, selection: Selection, widths: list[int]) -> tuple[str, ...] | None:
    """The names that the dataset round a path gives its list-valued columns' items."""
    # A download cache links each file to one that lies outside the dataset.
    roots = [
        folder.parent
        for each in (path.absolute(), path.resolve())
        for folder in (each / "data", *each.parents)
        if folder.name == "data"
    ]
    if (info := next(filter(Path.is_file, (root / LEROBOT_INFO for root in roots)), None)) is None:
        return None
    features = json.loads(info.read_bytes()).get("features", {})
    names, is_named = [], False
    for at, width in zip(selection.observations, widths, strict=True):
        header = selection.headers[at]
        items = _leaves(features.get(header, {}).get("names") or [])
        if len(items) == width:
            names += [f"{header}.{item}" if selection.observations[1:] else item for item in items]
            is_named = True
        else:
            names += [f"{header}[{item}]" for item in range(width)] if width > 1 else [header]
    return tuple(names) if is_named else None


def _leaves(names: Any) -> list[str]:
    """From ["a"], [["a"]], {"motors": ["a"]} or {"a": 0}. Groups are named where they clash."""
    if isinstance(names, dict):
        if all(isinstance(place, int) for place in names.values()):
            return sorted(names, key=names.__getitem__)
        pairs = [(group, leaf) for group, part in names.items() for leaf in _leaves(part)]
        clash = len({leaf for _, leaf in pairs}) < len(pairs)
        return [f"{group}.{leaf}" if clash else leaf for group, leaf in pairs]
    if isinstance(names, list):
        return [leaf for part in names for leaf in _leaves(part)]
    return [str(names)]
