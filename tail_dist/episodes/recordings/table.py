"""A table with one row a step or a sample, whatever file it is in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes.recordings.columns import Selection
from tail_dist.episodes.recordings.recording import FORMAT, VERSION, check_size
from tail_dist.episodes.stored import check_version
from tail_dist.errors import InputError

BLOCK_ROWS = 4096
FLAGS = ("terminated", "truncated")


@dataclass(frozen=True, eq=False)
class Table:
    selection: Selection
    columns: Mapping[int, np.ndarray]
    """By position: (rows,), or (rows, width) for a list-valued one. An empty cell is NaN."""
    row_name: Callable[[int], str]
    """A row as the user would find it in the file."""
    notes: tuple[str, ...] = ()
    """What was left out in reading it."""

    def __post_init__(self) -> None:
        if not self.rows:
            raise InputError("It has no rows.")
        if "version" in self.selection.others:
            version = np.nan_to_num(self.columns[self.selection.others["version"]]).max()
            check_version({"format": FORMAT, "version": int(version)}, FORMAT, VERSION)

    @property
    def rows(self) -> int:
        return len(self.columns[self.selection.positions[0]])

    def width(self, position: int) -> int:
        return self.columns[position].size // self.rows

    def role(self, name: str) -> np.ndarray | None:
        """(rows,) the episode, step, time, reward or a flag, if the table has it."""
        if (position := self.selection.others.get(name)) is None:
            return None
        if self.width(position) != 1:
            raise InputError(f"{self.selection.headers[position]!r} must hold one value a row.")
        return self.columns[position].reshape(self.rows)

    def stacked(self, positions: Sequence[int]) -> np.ndarray:
        """(rows, channels), which may be the column itself."""
        parts = [self.columns[at].reshape(self.rows, -1) for at in positions]
        width = sum(part.shape[1] for part in parts)
        check_size(self.rows, width)
        if len(parts) == 1:
            return np.ascontiguousarray(parts[0], dtype=np.float64)
        # NumPy's own memory is in huge pages, whose first touch is slow on a virtual machine.
        stacked = np.frombuffer(bytearray(8 * self.rows * width)).reshape(self.rows, width)
        # In blocks that fit the cache: at once, each column would sweep the whole of the result.
        for start in range(0, self.rows if parts else 0, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            np.concatenate([part[block] for part in parts], axis=1, out=stacked[block])
        return stacked

    def require(self, positions: Sequence[int], excused: np.ndarray | None = None) -> None:
        """Report the first cell that holds no value, outside the excused rows."""
        faults = []
        for position in positions:
            values = self.columns[position].reshape(self.rows, -1)
            bad = values == "" if values.dtype.kind in "UO" else ~np.isfinite(values)
            if excused is not None:
                bad[excused] = False
            if bad.any():
                row, item = divmod(int(bad.argmax()), bad.shape[1])
                faults.append((row, position, f", item {item}" if bad.shape[1] > 1 else ""))
        if faults:
            row, position, item_name = min(faults)
            raise InputError(
                f"In {self.row_name(row)}, column {self.selection.headers[position]!r}{item_name} "
                "is empty, NaN or infinite."
            )

    def are_equal(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """Which pairs of rows agree in every column that was read."""
        equal = np.ones(len(these), bool)
        for values in self.columns.values():
            one, other = (values.reshape(self.rows, -1)[rows] for rows in (these, those))
            equal &= ((one == other) | ((one != one) & (other != other))).all(axis=1)
        return equal


@dataclass(frozen=True, eq=False)
class Stream:
    """A table that is not read yet: a file, a topic, or a group of arrays."""

    name: str
    headers: Sequence[str]
    widths: Sequence[int]
    """How many numbers each column holds in a row, and 0 for text."""
    load: Callable[[Selection], Table]
    fault: str | None = None
    """Why it has no columns."""
    stamp_lag: float | None = None
    """How long after their own stamps a topic's messages were logged, in seconds."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
