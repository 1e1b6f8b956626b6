"""From a CSV's rows to the columns that are wanted."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tail_dist.episodes.recordings.arrow_columns import RaggedLists
from tail_dist.episodes.recordings.cells import NumberReader, Place, trimmed
from tail_dist.episodes.recordings.columns import (
    Selection,
)
from tail_dist.episodes.recordings.csv_rows import (
    Block,
    Header,
    NotPlain,
    blocks,
    is_ended,
    plain_blocks,
)
from tail_dist.episodes.recordings.recording import check_size
from tail_dist.episodes.recordings.table import Table
from tail_dist.errors import InputError

LEAST_ROWS = 10
"""So many show how long a column's numbers are."""
NOT_TEXT = "It is not UTF-8 text. Save it as CSV in UTF-8."


@contextmanager
def as_text() -> Iterator[None]:
    try:
        yield
    except (UnicodeDecodeError, pa.ArrowInvalid) as error:
        if "utf8" not in str(error).lower().replace("-", ""):
            raise
        raise InputError(NOT_TEXT) from error


def cell_width(cell: str) -> int:
    """How many numbers it holds."""
    try:
        values = NumberReader().read(pa.array([cell]), str)
    except InputError:
        return 0
    return values.size if cell.strip() else 0


def load_table(path: Path, header: Header, selection: Selection) -> Table:
    check_size(0, len(selection.observations))
    numeric = {*selection.positions} - {*selection.of("episode", "time")}
    try:
        return _table(plain_blocks(path, header, numeric), selection)
    except NotPlain:
        notes: list[str] = []
        with as_text():
            table = _table(_whole_rows(path, header, selection, notes), selection)
        return replace(table, notes=tuple(notes))


def _table(rows: Iterator[Block], selection: Selection) -> Table:
    reader, numbers = NumberReader(), array("q")
    texts: dict[int, list[pa.Array]] = {at: [] for at in selection.of("episode", "time")}
    growing = {at: _Column() for at in selection.positions if at not in texts}
    for block in rows:
        _check_lengths(block, selection)
        numbers.frombytes(block.numbers.astype(np.int64).tobytes())
        for at, parts in texts.items():
            parts.append(trimmed(block.cells.column(at)))
        for at, column in growing.items():
            place = _places(block.numbers, selection.headers[at])
            column.add(reader.read(block.cells.column(at), place), place)
        check_size(
            len(numbers), sum(growing[at].width for at in selection.observations if at in growing)
        )
    if not numbers:
        raise InputError("It has no rows.")
    reader.check_marks()
    columns = {at: column.finished() for at, column in growing.items()}
    for at, parts in texts.items():
        convert = _labels if [at] == selection.of("episode") else _times
        columns[at] = convert(pa.chunked_array(parts))
    return Table(selection, columns, lambda row: f"row {numbers[row]}")


class _Column:
    """Numbers that arrive in blocks. A block of empty cells does not know its lists' length."""

    def __init__(self) -> None:
        self.width = self._empty_rows = 0
        self._values = array("d")

    def add(self, block: np.ndarray, place: Place) -> None:
        if block.shape[1] != self.width:
            filled = ~np.isnan(block).all(axis=1)
            if not filled.any():
                self._empty_rows += len(block)
                return
            if self.width:
                ragged = RaggedLists(int(filled.argmax()), block.shape[1], self.width)
                raise InputError(ragged.error_in(place(ragged.args[0])))
            self.width = block.shape[1]
        self._fill()
        self._values.frombytes(block.tobytes())

    def finished(self) -> np.ndarray:
        self.width = self.width or 1
        self._fill()
        return np.frombuffer(self._values).reshape(-1, self.width)

    def _fill(self) -> None:
        self._values.extend([np.nan] * (self._empty_rows * self.width))
        self._empty_rows = 0


def _places(numbers: np.ndarray, header: str) -> Place:
    return lambda at: f"row {numbers[at]}, column {header!r}"


def _check_lengths(block: Block, selection: Selection) -> None:
    """A short row may have lost any of its cells, unless it just stops before the actions."""
    width = len(selection.headers)
    if not (odd := np.flatnonzero(block.counts != width)).size:
        return
    counts = block.counts[odd]
    is_final = (counts > max(selection.current, default=width)) & (counts < width)
    for at in selection.actions:
        is_final &= trimmed(block.cells.column(at).take(odd)).to_numpy(zero_copy_only=False) == ""
    if not is_final.all():
        count = counts[is_final.argmin()]
        raise InputError(
            f"Row {block.numbers[odd[is_final.argmin()]]} has {count} cells, and the header has "
            f"{width}." + " Decimal commas need semicolons between the cells." * int(count > width)
        )


def _whole_rows(
    path: Path, header: Header, selection: Selection, notes: list[str]
) -> Iterator[Block]:
    """All but a last line that the logger did not finish."""
    held = before = None
    for block in blocks(path, header):
        if held is not None:
            yield held
        before, held = held, block
    if held is None:
        return
    earlier = held[:-1] if before is None or len(held) > LEAST_ROWS else before
    if len(earlier) and _is_cut(held[-1:], earlier[-100:], selection, is_ended(path)):
        notes.append(f"Dropped row {held.numbers[-1]}, the last, which is half written.")
        held = held[:-1]
    if len(held):
        yield held


def _is_cut(last: Block, earlier: Block, selection: Selection, has_newline: bool) -> bool:
    if (count := last.counts[0]) > len(selection.headers):
        return False
    try:
        _check_lengths(last, selection)
    except InputError:
        return True
    if has_newline or (at := int(count) - 1) not in selection.positions:
        return False
    cell, others = (trimmed(each.cells.column(at)).to_pylist() for each in (last, earlier))
    others = [other for other in others if other]
    if not cell[0]:
        return at in selection.current + selection.of("episode", "step", "time")
    if others and cell_width(cell[0]) != cell_width(others[-1]):
        return True
    # A number that lost its last digits is still a number, but shorter than all before it.
    is_short = len(others) >= LEAST_ROWS and len(cell[0]) < min(map(len, others))
    return is_short and at not in selection.actions and cell[0][-1] not in "])"


def _labels(cells: pa.ChunkedArray) -> np.ndarray:
    """Numbers if all are, so that 10 sorts after 9 and 1.0 is 1, and a float can hold them."""
    with suppress(pa.ArrowInvalid):
        if not (np.abs(numbers := cells.cast(pa.float64()).to_numpy()) >= 2**53).any():
            return numbers
    return cells.to_numpy().astype(str)


def _times(cells: pa.ChunkedArray) -> np.ndarray:
    """Numbers, or else text, which may be dates."""
    reader = NumberReader()
    with suppress(InputError):
        parts = (pc.if_else(pc.equal(part, ""), None, part) for part in cells.chunks)
        return np.concatenate([reader.read(part, str)[:, 0] for part in parts])
    return cells.to_numpy()
