"""Fitting a hypothesis's numbers: piece the source's frames together, fit to those, and repeat."""

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from tail_dist.faults.cameras.fault import Hypothesis
from tail_dist.maps.camera import Taps, pixel_points
from tail_dist.methods.frames.objective import Objective

FRAMES, PIXELS, ROUNDS = 16, 1500, 6
ENOUGH_GAIN = 1.0
OUTLIER = 0.03
"""Residuals beyond this count for less: a tile was wrong, or something covers the pixel."""
STIFFNESS = 1e-3
"""Keeps what the frames do not determine where it started."""
NUDGE = 0.03
"""Frames are float32, and have a kink at every pixel, so the differences are wide."""


def fitted(objective: Objective, hypothesis: Hypothesis, rounds: int = ROUNDS) -> Hypothesis:
    for _ in range(rounds):
        new = _refitted(objective, hypothesis)
        gain = objective.frame_loss(hypothesis) - objective.frame_loss(new)
        hypothesis = new if gain > 0 else hypothesis
        if gain < ENOUGH_GAIN:
            break
    return hypothesis


def _refitted(objective: Objective, hypothesis: Hypothesis) -> Hypothesis:
    faults, camera = (
        [each for each in hypothesis.faults if each.numbers],
        hypothesis.camera(objective),
    )
    numbers = np.array([number for fault in faults for number in fault.numbers])
    view, shown, is_free = camera.view, objective.shown[:FRAMES], numbers % 1 != 0
    if not (is_free.any() and view.visible.any()):
        return hypothesis
    # Most pixels are background. Edges tell the view, and what moves tells the colours.
    edges = np.abs(np.gradient(shown.reshape(len(shown), *view.target_size, -1), axis=(1, 2)))
    interest = edges.sum(axis=0).reshape(shown.shape) + 2 * np.abs(shown - objective.means[1])
    chance = ((interest.sum(axis=2) + 0.02) * view.visible).ravel().astype(np.float64)
    chosen = np.random.default_rng(0).choice(len(chance), PIXELS, p=chance / chance.sum())
    frames, pixels = np.divmod(chosen, shown.shape[1])
    points, wanted = pixel_points(view.target_size)[pixels], shown[frames, pixels]
    mosaics, edge = objective.atlas.mosaic(camera, shown), (np.array(view.source_size) - 1) / 2

    def changed(changes: np.ndarray) -> Hypothesis:
        values = numbers.copy()
        values[is_free] += changes
        parts = np.split(values, np.cumsum([len(fault.numbers) for fault in faults]))
        return hypothesis.plus(
            *(f.with_numbers(own) for f, own in zip(faults, parts, strict=False))
        )

    def residuals(changes: np.ndarray) -> np.ndarray:
        new = changed(changes).camera(objective)
        inside = np.clip(points @ new.view.matrix.T + new.view.shift, -edge, edge)
        taps = Taps.bilinear(inside, view.source_size)
        taps = Taps(taps.index + frames * mosaics.shape[1], taps.weight)
        misses = new.colouring(taps(mosaics.reshape(-1, mosaics.shape[-1]))) - wanted
        return np.concatenate([misses.ravel(), STIFFNESS * changes])

    def jacobian(changes: np.ndarray) -> np.ndarray:
        return approx_fprime(changes, residuals, NUDGE)

    start = np.zeros(is_free.sum())
    fit = least_squares(
        residuals, start, jacobian, loss="cauchy", f_scale=OUTLIER, x_scale=5, max_nfev=6
    )
    return changed(fit.x)
