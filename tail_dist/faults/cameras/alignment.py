"""First guesses at where a camera points, from the mean frames and in any colours."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np
from scipy import ndimage, optimize

from tail_dist.faults.cameras.fault import CameraFault, Clues, Hypothesis
from tail_dist.faults.cameras.orientation import Orientation
from tail_dist.maps.camera import Size, Taps, pixel_points

POINTS_A_SIDE = 20
REFINED, KEPT = 4, 2


def aligned(
    clues: Clues, guesses: Sequence[CameraFault], are_exact: bool = False
) -> Sequence[tuple[CameraFault, ...]]:
    """The few orientations and guesses that best lay the source's mean frame over the target's."""
    size, target_size = clues.plain.view.source_size, clues.plain.view.target_size
    stride, first = max(1, min(target_size) // POINTS_A_SIDE), Hypothesis.first(clues)
    chosen = np.arange(np.prod(target_size)).reshape(target_size)[::stride, ::stride].ravel()
    ours, theirs = _blurred(clues.means[0], size), _blurred(clues.means[1], target_size)[chosen]
    points = pixel_points(target_size)[chosen]

    def residuals(*faults: CameraFault) -> np.ndarray:
        """Of a regression, in which what lies outside the source has a colour of its own."""
        view = first.plus(*faults).camera(clues).view
        taps = Taps.bilinear(points @ view.matrix.T + view.shift, size)
        table = np.column_stack([taps(ours), taps.weight.sum(axis=0), np.ones(len(points))])
        gram = table.T @ table + 1e-4 * len(points) * np.eye(table.shape[1])
        return (theirs - table @ np.linalg.solve(gram, table.T @ theirs)).ravel()

    def error(faults: tuple[CameraFault, ...]) -> float:
        return float(np.linalg.norm(residuals(*faults)))

    def refined(turn: CameraFault, guess: CameraFault) -> tuple[CameraFault, ...]:
        def moved(change: np.ndarray) -> np.ndarray:
            return np.r_[residuals(turn, guess.with_numbers(guess.values + change)), change / 300]

        start = 0 * guess.values
        fit = optimize.least_squares(
            moved, start, lambda at: optimize.approx_fprime(at, moved, 0.1), max_nfev=8
        )
        return turn, guess.with_numbers(guess.values + fit.x)

    turns = Orientation.choices(clues)
    best = sorted((min(((turn, each) for each in guesses), key=error) for turn in turns), key=error)
    return (best if are_exact else sorted(starmap(refined, best[:REFINED]), key=error))[:KEPT]


def _blurred(pixels: np.ndarray, size: Size) -> np.ndarray:
    blurred = ndimage.gaussian_filter(pixels.reshape(*size, -1), min(size) / 40, axes=(0, 1))
    return blurred.reshape(pixels.shape)
