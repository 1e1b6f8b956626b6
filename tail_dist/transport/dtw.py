"""Dynamic time warping between two lists of series, and its gradient."""

from collections.abc import Iterable

import numba
import numpy as np
from numpy.typing import ArrayLike

from tail_dist.transport.series import Series, check_band, read_series


def dtw_matrix(
    xs: Iterable[ArrayLike], ys: Iterable[ArrayLike], band: int | None = None
) -> np.ndarray:
    """The sum of Euclidean distances along the best warping path, for every pair."""
    check_band(band)
    return align(*read_series(xs, ys), band)


def align(x: Series, y: Series, band: int | None) -> np.ndarray:
    return _run(x, y, band, np.zeros((len(x), len(y))), True)[0]


def align_backward(
    x: Series, y: Series, band: int | None, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return _run(x, y, band, weights, False)[1:]


def _run(x: Series, y: Series, band: int | None, weights: np.ndarray, every: bool) -> tuple:
    return _kernel(
        x.steps.astype(float),
        x.starts,
        y.steps.astype(float),
        y.starts,
        2**30 if band is None else band,
        weights.astype(float, order="C"),
        every,
    )


@numba.njit(cache=True, nogil=True)
def _kernel(xs, x_starts, ys, y_starts, band, weights, every):  # type: ignore[no-untyped-def]
    costs, x_gradient, y_gradient = np.zeros(weights.shape), np.zeros(xs.shape), np.zeros(ys.shape)
    for a in range(weights.shape[0]):
        for b in range(weights.shape[1]):
            if not every and weights[a, b] == 0:
                continue
            x, y = xs[x_starts[a] : x_starts[a + 1]], ys[y_starts[b] : y_starts[b + 1]]
            n, m = len(x), len(y)
            table, local = np.full((n + 1, m + 1), np.inf), np.zeros((n, m))
            table[0, 0] = 0
            for i in range(n):
                for j in range(
                    max(0, i - band - max(0, n - m)), min(m, i + band + max(0, m - n) + 1)
                ):
                    total = 0.0
                    for k in range(x.shape[1]):
                        total += (x[i, k] - y[j, k]) ** 2
                    local[i, j] = np.sqrt(total)
                    table[i + 1, j + 1] = local[i, j] + min(
                        table[i, j], table[i, j + 1], table[i + 1, j]
                    )
            costs[a, b] = table[n, m]
            i, j = n - 1, m - 1
            while not every and i >= 0:
                if local[i, j] > 0:
                    for k in range(x.shape[1]):
                        pull = weights[a, b] * (x[i, k] - y[j, k]) / local[i, j]
                        x_gradient[x_starts[a] + i, k] += pull
                        y_gradient[y_starts[b] + j, k] -= pull
                if table[i, j] <= min(table[i, j + 1], table[i + 1, j]):
                    i, j = i - 1, j - 1
                elif table[i, j + 1] <= table[i + 1, j]:
                    i -= 1
                else:
                    j -= 1
    return costs, x_gradient, y_gradient
