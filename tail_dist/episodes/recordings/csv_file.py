"""CSV files, as programs and spreadsheets save them."""

import csv
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from tail_dist.episodes.files import check_bytes
from tail_dist.episodes.recordings.boundaries import NO_EPISODES
from tail_dist.episodes.recordings.columns import (
    VERSION_COLUMN,
    ColumnSettings,
    MissingColumns,
    select_columns,
)
from tail_dist.episodes.recordings.conversion import to_columns
from tail_dist.episodes.recordings.csv_rows import (
    Header,
    blocks,
    split,
)
from tail_dist.episodes.recordings.csv_table import NOT_TEXT, as_text, cell_width, load_table
from tail_dist.episodes.recordings.joining import table_recording
from tail_dist.episodes.recordings.recording import VERSION, Recording
from tail_dist.episodes.recordings.table import Stream, Table
from tail_dist.episodes.stored import atomic_path
from tail_dist.errors import InputError

DELIMITERS = ",;\t| "
MOST_TITLE_LINES = 100
CHUNK_CELLS = 50_000
"""Cells that are written at once."""


def read(path: Path, settings: ColumnSettings) -> Recording:
    return table_recording(read_table(path, settings))


def write(path: Path, recording: Recording) -> None:
    write_columns(path, to_columns(recording))


def read_table(path: Path, settings: ColumnSettings, needs_observations: bool = True) -> Table:
    """The header is the first line that has the columns."""
    widest, fault = 0, MissingColumns("It is empty.")
    for header in _possible_headers(path):
        try:
            selection = select_columns(header.names, settings, needs_observations)
        except MissingColumns as error:
            if len(header.names) > widest and header.delimiter != " ":
                widest, fault = len(header.names), error
            continue
        # A title such as "Observations and actions" has the right words, but nothing else.
        if selection.others or settings.episode is None or selection.observations[1:]:
            return load_table(path, header, selection)
        widest, fault = len(header.names), MissingColumns(NO_EPISODES)
    raise fault


@contextmanager
def streams(path: Path, settings: ColumnSettings) -> Iterator[list[Stream]]:
    """With no columns to look for, the header is the widest line that holds no number."""
    headers = [
        header
        for header in _possible_headers(path)
        if not any(map(cell_width, header.names)) and len(set(header.names)) > 1
    ]
    if not headers:
        raise InputError("It has no header with two or more columns.")
    header = max(headers, key=lambda each: (each.delimiter != " ", len(each.names)))
    widths = [0] * len(header.names)
    with as_text():
        for block in islice(blocks(path, header), 1):
            firsts = (column.drop_null()[:1].to_pylist() for column in block.cells.columns)
            widths = [cell_width("".join(first)) for first in firsts]
    yield [Stream(path.stem, header.names, widths, partial(load_table, path, header))]


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Numbers get the fewest digits that read back exactly, and masked cells stay empty."""
    rows = len(columns["episode"])
    chunk = max(1, CHUNK_CELLS // len(columns))
    columns = {**columns, VERSION_COLUMN: np.full(rows, VERSION)}
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(" ".join(name.splitlines()) for name in columns)
        for start in range(0, rows, chunk):
            cells = (values[start : start + chunk].tolist() for values in columns.values())
            writer.writerows(zip(*cells, strict=True))


def _possible_headers(path: Path) -> Iterator[Header]:
    check_bytes(path.stat().st_size)
    with as_text(), path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, MOST_TITLE_LINES))
    for number, line in enumerate(lines, 1):
        if "\0" in line.rstrip("\0"):
            raise InputError(NOT_TEXT)
        for delimiter in DELIMITERS:
            if delimiter == " " and any(mark in line for mark in DELIMITERS[:-1]):
                continue
            names = [name.strip() for name in split(line, delimiter)]
            if delimiter == " " and names[:1] == ["#"]:
                del names[0]  # As numpy.savetxt writes it.
            while names and not names[-1]:
                names.pop()
            yield Header(number, delimiter, names, is_last=number == len(lines) < MOST_TITLE_LINES)
