"""A CSV's rows of data. Arrow splits them, a block at a time."""

import csv
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tail_dist.episodes.recordings.cells import trimmed

BLOCK_BYTES = 2**20
"""Held as text at once, so that it stays in the cache and memory follows the numbers."""


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: Sequence[str]
    is_last: bool
    """Whether it is the file's last line."""


@dataclass(frozen=True, eq=False)
class Block:
    cells: pa.RecordBatch
    """One column for each of the header's."""
    numbers: np.ndarray
    """Each row's, as a spreadsheet shows it."""
    counts: np.ndarray
    """How many cells each row had, less any empty ones beyond the header's."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        cells = self.cells[rows] if isinstance(rows, slice) else self.cells.take(rows)
        return Block(cells, self.numbers[rows], self.counts[rows])


class NotPlain(Exception):
    """The rows must be read as text."""


def split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def blocks(path: Path, header: Header) -> Iterator[Block]:
    """Without blank rows, comments, repeated headers and a row of units. None is empty."""
    for block in () if header.is_last else _all_rows(path, header):
        is_data = _is_data(block, header)
        if block.numbers[0] == header.line + 1 and _are_units(
            block.cells[:1].to_pylist()[0].values()
        ):
            is_data[0] = False
        if is_data.any():
            yield block if is_data.all() else block[np.flatnonzero(is_data)]


def plain_blocks(path: Path, header: Header, numeric: Collection[int]) -> Iterator[Block]:
    """With these columns as numbers, which is quicker. `NotPlain` unless every row is such data."""
    if header.is_last or not numeric or not is_ended(path):
        raise NotPlain
    first = header.line + 1
    try:
        with _reader(path, header, _schema(header, numeric), None) as reader:
            for batch in reader:
                empty = (batch.column(at).is_null() for at in numeric)
                is_blank = (
                    all(batch.column(at).null_count for at in numeric)
                    and reduce(pc.and_, empty).true_count
                )
                if is_blank or (0 not in numeric and _is_comment(batch).any()):
                    raise NotPlain
                numbers = np.arange(first, first := first + batch.num_rows)
                yield Block(batch, numbers, np.full(len(numbers), len(header.names)))
    except pa.ArrowInvalid:
        raise NotPlain from None


def is_ended(path: Path) -> bool:
    """Whether its last line is."""
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() in b"\r\n"


def _schema(header: Header, numeric: Collection[int]) -> pa.Schema:
    columns = range(len(header.names))
    return pa.schema((str(at), pa.float64() if at in numeric else pa.string()) for at in columns)


def _reader(
    path: Path, header: Header, schema: pa.Schema, on_odd_row: Callable[..., str] | None
) -> arrow_csv.CSVStreamingReader:
    return arrow_csv.open_csv(
        _source(path, header.delimiter),
        arrow_csv.ReadOptions(
            use_threads=False,  # Only then does it number the rows.
            block_size=BLOCK_BYTES,
            skip_rows=header.line,
            column_names=schema.names,
        ),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        ),
        arrow_csv.ConvertOptions(column_types=schema, strings_can_be_null=True, null_values=[""]),
    )


def _all_rows(path: Path, header: Header) -> Iterator[Block]:
    schema = _schema(header, ())
    odd: list[tuple[int, str]] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        odd.append((row.number, row.text))
        return "skip"

    first = header.line + 1
    with _reader(path, header, schema, set_aside) as reader:
        for batch in reader:
            # The reader may be a block ahead, so some rows that were set aside are not due yet.
            span = np.arange(first, first + batch.num_rows + len(odd))
            numbers = span[~np.isin(span, [number for number, _ in odd])][: batch.num_rows]
            if not batch.num_rows:
                continue
            first = numbers[-1] + 1
            due = sum(number < first for number, _ in odd)
            block = Block(batch, numbers, np.full(len(numbers), len(schema)))
            yield _merged(block, _padded(odd[:due], header, schema)) if due else block
            del odd[:due]
    if odd:
        yield _padded(odd, header, schema)


def _source(path: Path, delimiter: str) -> pa.NativeFile:
    if delimiter != " ":
        return pa.OSFile(str(path))
    # Columns may be lined up with any number of spaces.
    return pa.BufferReader(re.sub(rb"(?m)^ +| +(?=[ \r\n]|\Z)", b"", path.read_bytes()))


def _padded(rows: Sequence[tuple[int, str]], header: Header, schema: pa.Schema) -> Block:
    """Rows of another length than the header's."""
    width, table, counts = len(schema), [], []
    for _, text in rows:
        cells = split(text, header.delimiter)
        if len(cells) > width:
            cells = _with_whole_lists(cells, header.delimiter)
        counts.append(len(cells) if any(map(str.strip, cells[width:])) else min(len(cells), width))
        table.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
    cells_by_column = [pa.array(column, pa.string()) for column in zip(*table, strict=True)]
    batch = pa.record_batch(cells_by_column, schema=schema)
    return Block(batch, np.array([number for number, _ in rows]), np.array(counts))


def _with_whole_lists(cells: list[str], delimiter: str) -> list[str]:
    """A list that was printed with no quotes round it has been split at its commas."""
    whole: list[str] = []
    depth = 0
    for cell in cells:
        whole.append(f"{whole.pop()}{delimiter}{cell}" if depth > 0 else cell)
        depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
    return whole


def _merged(one: Block, other: Block) -> Block:
    [cells] = pa.Table.from_batches([one.cells, other.cells]).combine_chunks().to_batches()
    both = Block(cells, np.append(one.numbers, other.numbers), np.append(one.counts, other.counts))
    return both[np.argsort(both.numbers)]


def _is_data(block: Block, header: Header) -> np.ndarray:
    suspects = np.arange(len(block))
    # Blank rows and repeated headers, as in logs that were joined, have nothing else in any cell.
    for name, column in zip(header.names, block.cells.columns, strict=True):
        if suspects.size:
            is_filler = pc.is_in(
                trimmed(column.take(suspects)), pa.array(["", name, f"\ufeff{name}"])
            )
            suspects = suspects[is_filler.to_numpy(zero_copy_only=False)]
    is_data = ~_is_comment(block.cells)
    is_data[suspects[block.counts[suspects] <= len(header.names)]] = False
    return is_data


def _is_comment(cells: pa.RecordBatch) -> np.ndarray:
    first = pc.fill_null(cells.column(0), "")
    return pc.or_(pc.starts_with(first, "# "), pc.equal(first, "#")).to_numpy(zero_copy_only=False)


def _are_units(cells: Iterable[str | None]) -> bool:
    number = r'([\s"\[(]|[\w.]+\()*[-+−]?[.,]?\d(?!/)'
    return not any(re.match(number, cell or "") for cell in cells)
