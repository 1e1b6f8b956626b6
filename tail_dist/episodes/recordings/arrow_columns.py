"""Arrow's columns of numbers, or of lists of them, as arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class RaggedLists(Exception):
    """Holds a row, the length of its list, and the usual length."""

    def error_in(self, place: str) -> str:
        return f"In {place} holds a list of {self.args[1]}, not {self.args[2]}."


def to_numbers(column: pa.Array) -> np.ndarray:
    """(rows, width) from numbers or lists of them, with NaN for a null or an empty list."""
    if not pa.types.is_nested(column.type):
        if column.type != pa.float64():
            column = column.cast(pa.float64(), safe=False)
        return column.to_numpy(zero_copy_only=False)[:, None]
    lengths = pc.fill_null(pc.list_value_length(column), 0).to_numpy()
    usual = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
    if (odd := np.flatnonzero((lengths > 0) & (lengths != usual))).size:
        raise RaggedLists(int(odd[0]), lengths[odd[0]], usual)
    filled = np.flatnonzero(lengths)
    try:
        items = to_numbers(column.flatten())
    except RaggedLists as ragged:
        raise RaggedLists(int(filled[ragged.args[0] // usual]), *ragged.args[1:]) from None
    values = np.full((len(column), usual * items.shape[1]), np.nan)
    values[filled] = items.reshape(len(filled), values.shape[1])
    return values
