"""Checks the series that a cost is asked about, and lays them end to end."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tail_dist.errors import InputError


@dataclass(frozen=True)
class Series:
    """Series of any lengths: number `i` is `steps[starts[i]:starts[i + 1]]`."""

    steps: np.ndarray  # (total length, dim)
    starts: np.ndarray  # (count + 1,) int64

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def astype(self, dtype: DTypeLike) -> "Series":
        """In that type, laid out row by row as the kernels need."""
        return Series(np.ascontiguousarray(self.steps, dtype), self.starts)

    def split(self) -> list[np.ndarray]:
        return [self.steps[start:stop] for start, stop in pairwise(self.starts.tolist())]


def starts_of(lengths: list[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int64)


def read_series(xs: Iterable[ArrayLike], ys: Iterable[ArrayLike]) -> tuple[Series, Series]:
    """Both sides, checked. A one-dimensional series has one channel."""
    x_arrays, y_arrays = _arrays(xs, "xs"), _arrays(ys, "ys")
    dim = check_shapes([x.shape for x in x_arrays], [y.shape for y in y_arrays])
    return _join(x_arrays, dim, "xs"), _join(y_arrays, dim, "ys")


def check_shapes(x_shapes: list[tuple[int, ...]], y_shapes: list[tuple[int, ...]]) -> int:
    """The number of channels that every series has."""
    first, dim = None, 1
    for name, shapes in (("xs", x_shapes), ("ys", y_shapes)):
        for index, shape in enumerate(shapes):
            if len(shape) != 2:
                raise InputError(
                    f"{name}[{index}] has shape {tuple(shape)}, but {name} must be a list of "
                    "series, each of shape (length, dim)."
                )
            if 0 in shape:
                raise InputError(f"{name}[{index}] is empty: its shape is {tuple(shape)}.")
            if first is None:
                first, dim = f"{name}[{index}]", shape[1]
            if shape[1] != dim:
                raise InputError(
                    f"{name}[{index}] has {shape[1]} channels, but {first} has {dim}. "
                    "Each series has shape (length, dim)."
                )
    return dim


def check_finite(series: Series, name: str) -> None:
    finite = np.isfinite(series.steps)
    if not finite.all():
        row, channel = np.argwhere(~finite)[0]
        index = np.searchsorted(series.starts, row, side="right") - 1
        raise InputError(
            f"{name}[{index}] holds {series.steps[row, channel]} at step "
            f"{row - series.starts[index]}, channel {channel}. Every value must be finite; "
            "series of different lengths need no padding."
        )


def _arrays(side: Iterable[ArrayLike], name: str) -> list[np.ndarray]:
    if not isinstance(side, Iterable):
        raise InputError(f"{name} must be a list of series, not {type(side).__name__}.")
    if isinstance(side, np.ndarray) and side.dtype != object and side.ndim < 3:
        raise InputError(
            f"{name} is one array of shape {side.shape}, but it must be a list of series. Pass "
            f"[{name}] if it is one series, or list({name}) if each row is a one-channel series."
        )
    arrays = []
    for index, values in enumerate(side):
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise InputError(f"{name}[{index}] has masked values. Remove or fill those steps.")
        try:
            array = np.asarray(values)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{name}[{index}] cannot be read as an array: {error}") from error
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name}[{index}] must hold real numbers, not {array.dtype}.")
        arrays.append(array[:, None] if array.ndim == 1 else array)
    return arrays


def _join(arrays: list[np.ndarray], dim: int, name: str) -> Series:
    steps = np.concatenate([np.empty((0, dim), np.float32), *arrays])
    series = Series(steps, starts_of([len(array) for array in arrays]))
    check_finite(series, name)
    return series
