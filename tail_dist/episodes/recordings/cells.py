"""The numbers in a CSV's cells, as programs print them and spreadsheets save them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tail_dist.episodes.recordings.arrow_columns import RaggedLists, to_numbers
from tail_dist.errors import InputError

WORDS = {"true": "1", "false": "0"} | dict.fromkeys(
    ["", "na", "n/a", "#n/a", "null", "none"], "nan"
)
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
GROUPED = {
    ",": r"^[-+]?[1-9]\d{0,2}(,\d{3})+\.\d+$",
    r"\.": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+$",
    r"[\pZ'’]": r"^[-+]?[1-9]\d{0,2}([\pZ'’]\d{3})+([.,]\d+)?$",
}
"""Thousands separators, where they cannot be anything else: 1,234.5 or 1.234,5 or 1 234."""
LIST = r"(?s)^([a-z][\w.]*\(.*\)|\[.*\]|\(.*,.*\))$"
"""[1, 2] or (1, 2) or tensor([1., 2.]). A lone (1) may be a spreadsheet's -1."""
WRAPPING = r"[a-z][\w.]*\(('\w',)?|\b[a-z_]+=(\([^)]*\)|[^,)]*)"
"""The parts of `array('d', [1])` or `tensor([1.], device='cuda:0')` that are no numbers."""
PADDING = ' \t\r\n"\u00a0'

Place = Callable[[int], str]
"""A cell's row and column, as the user would find them."""


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(pc.fill_null(cells, ""), PADDING)


class NumberReader:
    """Reads a comma as a decimal mark, and notes what it takes to be sure of that."""

    def __init__(self) -> None:
        self._first_with: dict[str, str] = {}
        self._comma_is_decimal = False

    def read(self, cells: pa.Array, place: Place) -> np.ndarray:
        """(rows, width), with NaN for an empty cell."""

        def holding(at: int) -> str:
            return f"{place(at)} holds {(cells[at].as_py() or '').strip()[:40]!r}"

        try:
            values = to_numbers(cells)
        except pa.ArrowInvalid:
            pass
        else:
            if pa.types.is_string(cells.type):
                self._note(".", cells, holding)
            return values
        texts = pc.replace_substring(pc.utf8_lower(trimmed(cells)), "−", "-")
        is_list = pc.match_substring_regex(texts, LIST)
        if not pc.any(is_list).as_py():
            return to_numbers(_floats(self._with_points(texts, holding), holding))
        if (odd := pc.index(pc.or_(is_list, _is_missing(texts)), False).as_py()) >= 0:
            raise InputError(f"In {holding(odd)}, where other rows hold a list.")
        try:
            return to_numbers(_lists(pc.if_else(is_list, texts, None), holding))
        except RaggedLists as ragged:
            raise InputError(ragged.error_in(place(ragged.args[0]))) from None

    def check_marks(self) -> None:
        if len(self._first_with) == 2:
            raise InputError(
                f"In {self._first_with['.']}, and in {self._first_with[',']}. Save it with one "
                "decimal mark and no thousands separators."
            )
        if "," in self._first_with and not self._comma_is_decimal:
            raise InputError(
                f"In {self._first_with[',']}, where the comma may mark decimals or thousands. "
                "Save it with decimal points and no thousands separators."
            )

    def _with_points(self, texts: pa.Array, holding: Place) -> pa.Array:
        for separator, pattern in GROUPED.items():
            if pc.any(is_grouped := pc.match_substring_regex(texts, pattern)).as_py():
                texts = pc.if_else(
                    is_grouped, pc.replace_substring_regex(texts, separator, ""), texts
                )
        for mark in ".,":
            self._note(mark, texts, holding)
        if not self._comma_is_decimal:
            with_comma = texts.filter(pc.match_substring(texts, ","))
            may_be_thousands = pc.match_substring_regex(with_comma, MAYBE_THOUSANDS)
            self._comma_is_decimal = not pc.all(may_be_thousands, min_count=0).as_py()
        return pc.replace_substring(texts, ",", ".")

    def _note(self, mark: str, texts: pa.Array, holding: Place) -> None:
        if mark not in self._first_with:
            first = pc.index(pc.match_substring(texts, mark), True).as_py()
            if first >= 0:
                self._first_with[mark] = holding(first)


def _is_missing(texts: pa.Array) -> pa.Array:
    return pc.is_in(texts, pa.array(["nan", *(word for word in WORDS if WORDS[word] == "nan")]))


def _floats(texts: pa.Array, holding: Place) -> pa.Array:
    word = pc.index_in(texts, pa.array(list(WORDS)))
    texts = pc.coalesce(pa.array(list(WORDS.values())).take(word), texts)
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        bad = pc.index(pc.match_substring_regex(texts, NUMBER), False).as_py()
    advice = "which is not a plain number."
    if texts[bad].as_py() == "...":
        advice = "which was shortened with '...' when it was printed. Log `values.tolist()`."
    raise InputError(f"In {holding(bad)}, {advice}")


def _lists(texts: pa.Array, holding: Place) -> pa.Array:
    if pc.any(pc.match_substring(texts, "(")).as_py():
        texts = pc.replace_substring_regex(texts, WRAPPING, " ")
    for mark in "[](),":
        texts = pc.replace_substring(texts, mark, " ")
    texts = pc.ascii_trim_whitespace(texts)
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(texts, ""), None, texts))
    items = _floats(lists.flatten(), lambda at: holding(pc.list_parent_indices(lists)[at].as_py()))
    return pa.ListArray.from_arrays(lists.offsets, items)
