"""CSV files, as programs and spreadsheets save them."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from tail_dist.episodes.files import check_bytes
from tail_dist.episodes.recordings.columns import (
    VERSION_COLUMN,
    ColumnSettings,
    MissingColumns,
    Selection,
    select_columns,
)
from tail_dist.episodes.recordings.recording import VERSION, Recording, check_size
from tail_dist.episodes.recordings.table import NO_EPISODES, Table, to_columns, to_recording
from tail_dist.episodes.stored import atomic_path
from tail_dist.errors import InputError

DELIMITERS = ",;\t| "
MOST_TITLE_LINES = 100
CHUNK_CELLS = 50_000
"""Cells held as text at once, so that memory follows the numbers and not the text."""
WORDS = {"true": "1", "false": "0"} | dict.fromkeys(
    ["", "na", "n/a", "#n/a", "null", "none"], "nan"
)
NOT_TEXT = "It is not UTF-8 text. Save it as CSV in UTF-8."
MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
GROUPED = re.compile(
    r"^[-+−]?[1-9]\d{0,2}(?:((?:,\d{3})+)\.\d+|((?:\.\d{3})+),\d+|((?:[\s'’]\d{3})+)(?:[.,]\d+)?)$"
)
"""Thousands separators that cannot be anything else: 1,234.5 or 1.234,5 or 1 234."""


def read(path: Path, settings: ColumnSettings) -> Recording:
    return to_recording(read_table(path, settings))


def write(path: Path, recording: Recording) -> None:
    write_columns(path, to_columns(recording))


def read_table(path: Path, settings: ColumnSettings, needs_observations: bool = True) -> Table:
    check_bytes(path.stat().st_size)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line, delimiter, selection = _find_header(file, settings, needs_observations)
            check_size(0, len(selection.observations))
            return _read_body(_rows(file, delimiter, line, selection), selection)
    except UnicodeDecodeError as error:
        raise InputError(NOT_TEXT) from error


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


def _find_header(
    file: TextIO, settings: ColumnSettings, needs_observations: bool
) -> tuple[int, str, Selection]:
    """Read up to the first line that has the columns. Gives its number and its delimiter."""
    widest, fault = 0, MissingColumns("It is empty.")
    for number, line in enumerate(islice(file, MOST_TITLE_LINES), 1):
        if "\0" in line:
            raise InputError(NOT_TEXT)
        for delimiter in DELIMITERS:
            headers = next(_reader([line], delimiter))
            if delimiter == " " and any(mark in line for mark in DELIMITERS[:-1]):
                continue
            if delimiter == " " and headers[:1] == ["#"]:
                del headers[0]  # As numpy.savetxt writes it.
            while headers and not headers[-1].strip():
                headers.pop()
            try:
                selection = select_columns(headers, settings, needs_observations)
            except MissingColumns as error:
                if len(headers) > widest and delimiter != " ":
                    widest, fault = len(headers), error
                continue
            if _is_header(selection):
                return number, delimiter, selection
            widest, fault = len(headers), MissingColumns(NO_EPISODES)
    raise fault


def _is_header(selection: Selection) -> bool:
    """A title such as "Observations and actions" has the right words, but nothing else."""
    return bool(selection.others) or selection.is_one_run or len(selection.observations) > 1


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows(
    file: TextIO, delimiter: str, header_line: int, selection: Selection
) -> Iterator[tuple[int, list[str]]]:
    """Each row of data, with its number as a spreadsheet shows it."""
    headers, width = selection.headers, len(selection.headers)
    probe = selection.actions[0]
    for number, cells in enumerate(_reader(file, delimiter), header_line + 1):
        if not any(map(str.strip, cells)) or cells[0].startswith("# "):
            continue
        count = len(cells)
        if count != width:
            cells += [""] * (width - count)
            # A short row may have lost any of its cells, unless it just stops before the actions.
            has_actions = any(cells[at].strip() for at in selection.actions)
            is_final = count > max(selection.observations, default=width) and not has_actions
            if any(map(str.strip, cells[width:])) or (count < width and not is_final):
                raise InputError(
                    f"Row {number} has {count} cells, and the header has {width}."
                    + " Decimal commas need semicolons between the cells." * (count > width)
                )
            del cells[width:]
        is_repeated_header = cells[probe].strip() == headers[probe]  # As in logs that were joined.
        if not is_repeated_header and not (number == header_line + 1 and _are_units(cells)):
            yield number, cells


def _are_units(cells: Sequence[str]) -> bool:
    return not any(re.match(r"\s*[-+−]?[.,]?\d(?!/)", cell) for cell in cells)


def _read_body(rows: Iterator[tuple[int, list[str]]], selection: Selection) -> Table:
    numbers, parser = array("q"), _NumberParser()
    values = {position: array("d") for position in selection.positions}
    episode, labels = selection.others.get("episode"), []
    while chunk := list(islice(rows, max(1, CHUNK_CELLS // len(selection.headers)))):
        chunk_numbers, cells = zip(*chunk, strict=True)
        numbers.extend(chunk_numbers)
        check_size(len(numbers), len(selection.observations))
        by_column = list(zip(*cells, strict=True))
        for position, column in values.items():
            if position == episode:
                labels.append(np.char.strip(by_column[position]))
            else:
                header = selection.headers[position]
                column.frombytes(parser.parse(by_column[position], chunk_numbers, header).tobytes())
    parser.check_marks()
    columns = {position: np.frombuffer(column) for position, column in values.items()}
    if episode is not None and labels:
        columns[episode] = _numbers_if_all_are(np.concatenate(labels))
    return Table(selection, columns, lambda row: f"row {numbers[row]}")


def _numbers_if_all_are(labels: np.ndarray) -> np.ndarray:
    """So that 10 sorts after 9, and 1.0 is 1. Labels too long for a float stay text."""
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        return labels
    return labels if (np.abs(numbers) >= 2**53).any() else numbers


def _ungrouped(number: re.Match[str]) -> str:
    separator = next(filter(None, number.groups()))[0]
    return number[0].replace(separator, "")


class _NumberParser:
    """Reads a comma as a decimal mark, and notes what it takes to be sure of that."""

    def __init__(self) -> None:
        self.first_with: dict[str, str] = {}
        self.comma_is_decimal = False

    def parse(self, cells: Sequence[str], rows: Sequence[int], header: str) -> np.ndarray:
        def place(at: int) -> str:
            return f"row {rows[at]}, column {header!r} holds {cells[at][:40]!r}"

        text = "".join(cells)
        if not text.isascii() or any(mark in text for mark in ", '"):
            cells = [GROUPED.sub(_ungrouped, cell.strip()) for cell in cells]
            text = "".join(cells)
        for mark in ".,":
            if mark in text and mark not in self.first_with:
                self.first_with[mark] = place(next(at for at, c in enumerate(cells) if mark in c))
        if "," in text and not self.comma_is_decimal:
            with_comma = (cell for cell in cells if "," in cell)
            self.comma_is_decimal = not all(map(MAYBE_THOUSANDS.fullmatch, with_comma))
        try:
            return np.array([cell or "nan" for cell in cells], dtype=np.float64)
        except ValueError:
            values = np.empty(len(cells))
        for at, cell in enumerate(cells):
            cell = cell.strip().lower().replace(",", ".").replace("−", "-")
            try:
                values[at] = float(WORDS.get(cell, cell))
            except ValueError:
                raise InputError(f"In {place(at)}, which is not a plain number.") from None
        return values

    def check_marks(self) -> None:
        if len(self.first_with) == 2:
            raise InputError(
                f"In {self.first_with['.']}, and in {self.first_with[',']}. Save it with one "
                "decimal mark and no thousands separators."
            )
        if "," in self.first_with and not self.comma_is_decimal:
            raise InputError(
                f"In {self.first_with[',']}, where the comma may mark decimals or thousands. "
                "Save it with decimal points and no thousands separators."
            )
