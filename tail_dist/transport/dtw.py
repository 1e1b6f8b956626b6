"""Dynamic time warping between two lists of series, and its gradient, on the CPU."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from tail_dist.transport import cpu_kernel, precision
from tail_dist.transport.arguments import check_band
from tail_dist.transport.cpu_kernel import LANES
from tail_dist.transport.schedule import Tasks, chosen_pairs, every_pair, share, thread_count
from tail_dist.transport.series import Series, read_series

# Work is counted as cells × (channels + CELL_OVERHEAD), about 0.2 ns each with AVX-512.
CELL_OVERHEAD = 8
WORK_WORTH_A_THREAD = 2_000_000
WORK_IN_A_PIECE = 100_000_000  # Ctrl-C is noticed between pieces.
PIECES_A_THREAD = 12  # At least, so that a thread which starts late does not hold up the rest.


def dtw_matrix(
    xs: Iterable[ArrayLike], ys: Iterable[ArrayLike], band: int | None = None
) -> np.ndarray:
    """The least sum of Euclidean distances along a warping path, for every pair.

    Args:
        xs, ys: series of shape (length, dim), or (length,) for one channel. Lengths may differ.
        band: the Sakoe-Chiba radius, widened for each pair by its difference in length.

    Returns:
        (len(xs), len(ys)) float64 costs, within 1e-4 relative of the exact ones.
    """
    check_band(band)
    x, y = read_series(xs, ys)
    if not len(x) or not len(y):
        return np.zeros((len(x), len(y)))
    if x.steps.dtype == y.steps.dtype == np.float32:
        return align(x, y, band)
    rounded = precision.RoundedPair.of(x, y)
    if rounded is None:
        return align(x, y, band)
    costs = align(rounded.x, rounded.y, band)
    doubtful = precision.doubtful_pairs(x, y, rounded, costs)
    if doubtful.any():
        x, y = x.astype(np.float64), y.astype(np.float64)
        _fill_costs(x, y, band, chosen_pairs(doubtful, y.lengths, LANES), costs)
    return costs


def align(x: Series, y: Series, band: int | None) -> np.ndarray:
    """The (N, M) costs, in the precision of the steps, or in float64 where that is needed."""
    x, y = precision.in_working_type(x, y)
    mirrored = _padded_cells(y, x) < _padded_cells(x, y)
    if mirrored:
        x, y = y, x
    costs = np.empty((len(x), len(y)))
    _fill_costs(x, y, band, every_pair(len(x), y.lengths, LANES), costs)
    return np.ascontiguousarray(costs.T) if mirrored else costs


def gradient(x: Series, y: Series, band: int | None, weights: np.ndarray, by_y: bool) -> np.ndarray:
    """The gradient of `(weights * align(x, y)).sum()` by one side's steps.

    Only pairs with a weight are aligned. Each series' gradient is summed by one thread in a fixed
    order, so the result does not depend on the number of threads.
    """
    x, y = precision.in_working_type(x, y)
    if by_y:
        x, y, weights = y, x, weights.T
    weights = np.array(weights, np.float64, order="C")
    result = np.zeros(x.steps.shape)
    tasks = chosen_pairs(weights != 0, y.lengths, LANES)
    if len(tasks):
        turns = 2 * tasks.cells(x.lengths, y.lengths).max()
        _run(
            cpu_kernel.add_gradient,
            x,
            y,
            band,
            tasks,
            may_cut_at=np.flatnonzero(np.diff(tasks.x, prepend=-1)),
            last_arguments=lambda: (np.empty(turns, np.uint16), by_y, weights, result),
        )
    return result


def _fill_costs(x: Series, y: Series, band: int | None, tasks: Tasks, costs: np.ndarray) -> None:
    _run(cpu_kernel.fill_costs, x, y, band, tasks, np.arange(len(tasks)), lambda: (costs,))


def _run(
    function: Callable[..., None],
    x: Series,
    y: Series,
    band: int | None,
    tasks: Tasks,
    may_cut_at: np.ndarray,
    last_arguments: Callable[[], tuple],
) -> None:
    """Runs a kernel over the tasks. Each thread has its own scratch space and `last_arguments`."""
    dtype, dim, width = x.steps.dtype, x.steps.shape[1], int(y.lengths.max())
    band = None if band is None or band >= max(width, x.lengths.max()) else int(band)
    kernel = cpu_kernel.compiled(function, f"{dtype}_{'full' if band is None else 'banded'}")
    problem = (tasks.members, x.steps, x.starts, y.steps, y.starts, band)

    def work(pieces: Iterator[slice]) -> None:
        packed = _aligned_zeros((width, dim, LANES), dtype)
        lengths = _aligned_zeros((LANES,), np.dtype(np.int32))
        row = _aligned_zeros((width + 1, LANES), dtype)
        rest = last_arguments()
        for piece in pieces:
            kernel(tasks.x[piece], tasks.group[piece], *problem, packed, lengths, row, *rest)

    share(work, *_cut(tasks.cells(x.lengths, y.lengths) * (dim + CELL_OVERHEAD), may_cut_at))


def _cut(work: np.ndarray, may_cut_at: np.ndarray) -> tuple[list[slice], int]:
    """Runs of tasks with about equal work, and the number of threads that they are worth."""
    done = np.cumsum(work)
    total = int(done[-1])
    threads = max(1, min(thread_count(), total // WORK_WORTH_A_THREAD))
    count = max(
        math.ceil(total / WORK_IN_A_PIECE), 1 if threads == 1 else PIECES_A_THREAD * threads
    )
    piece = (done - work)[may_cut_at] // (total // count + 1)
    cuts = may_cut_at[1:][piece[1:] != piece[:-1]].tolist()
    return [slice(*ends) for ends in pairwise([0, *cuts, len(work)])], threads


def _padded_cells(x: Series, y: Series) -> int:
    """The vector cells to fill with the ys in the lanes."""
    return len(x.steps) * int(np.sort(y.lengths)[::-LANES].sum())


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The kernel's loads and stores count on whole vectors being aligned."""
    vector, size = LANES * dtype.itemsize, math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + vector, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % vector)
