"""Fitting a camera: piece the source's frames together, fit to those pairs, and repeat."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from tail_dist.maps.camera import Camera, Colouring, Taps, View, pixel_points
from tail_dist.methods.frames.atlas import Atlas

PIXELS = 1500
ROUNDS = 6
ENOUGH_GAIN = 0.03
OUTLIER = 0.05
"""Residuals beyond this count for less: a tile was wrong, or something covers the pixel."""
STIFFNESS = 0.03
"""Keeps what the frames do not determine where it started."""


def polished(atlas: Atlas, camera: Camera, shown: np.ndarray, rounds: int = ROUNDS) -> Camera:
    misfit, rng = atlas.misfit(camera, shown), np.random.default_rng(0)
    for _ in range(rounds if np.isfinite(misfit) else 0):
        fitted = _Fit(camera, atlas.mosaic(camera, shown), shown, rng).solved()
        gain = 1 - (new := atlas.misfit(fitted, shown)) / max(misfit, 1e-12)
        if gain > 0:
            camera, misfit = fitted, new
        if gain < ENOUGH_GAIN:
            break
    return camera


class _Fit:
    """The parameters are changes: to the view, in tens of pixels, to the mix, lift and gamma."""

    def __init__(
        self, start: Camera, mosaics: np.ndarray, shown: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.start, view = start, start.view
        self.reach = max(view.target_size) / 2
        pictures = shown.reshape(len(shown), *view.target_size, -1)
        edges = np.abs(np.gradient(pictures, axis=(1, 2))).sum(axis=0)
        # Most pixels are background. Edges tell the view, and what moves tells the colours.
        interest = edges.reshape(shown.shape) + 2 * np.abs(shown - np.median(shown, axis=0))
        chance = ((interest.max(axis=2) + 0.02) * view.visible).ravel().astype(np.float64)
        chosen = rng.choice(len(chance), PIXELS, p=chance / chance.sum())
        frames, pixels = np.divmod(chosen, shown.shape[1])
        self.points, self.wanted = pixel_points(view.target_size)[pixels], shown[frames, pixels]
        self.mosaics = mosaics.reshape(-1, mosaics.shape[-1])
        self.offsets = frames * mosaics.shape[1]
        self.is_grey = not np.ptp(start.colouring.mix, axis=0).any()
        self.rows = 1 if self.is_grey else shown.shape[-1]
        self._samples: dict[bytes, np.ndarray] = {}

    def solved(self) -> Camera:
        zeros = np.zeros(7 + self.rows * (self.mosaics.shape[1] + 1))
        changes = least_squares(
            self._residuals, zeros, self._jacobian, loss="soft_l1", f_scale=OUTLIER, max_nfev=5
        ).x
        return Camera(self._view(changes), self._colouring(changes))

    def _view(self, changes: np.ndarray) -> View:
        view, moves = self.start.view, 10 * changes[:6].reshape(2, 3)
        matrix = view.matrix + moves[:, :2] / self.reach
        return replace(view, matrix=matrix, shift=view.shift + moves[:, 2])

    def _colouring(self, changes: np.ndarray) -> Colouring:
        old, rows = self.start.colouring, changes[7:].reshape(self.rows, -1)
        gamma = float(np.clip(old.gamma * np.exp(changes[6]), 0.2, 5))
        return Colouring(old.mix + rows[:, :-1], old.lift + rows[:, -1], gamma)

    def _residuals(self, changes: np.ndarray) -> np.ndarray:
        if (key := changes[:6].tobytes()) not in self._samples:
            view = self._view(changes)
            edge = (np.array(view.source_size) - 1) / 2
            points = np.clip(self.points @ view.matrix.T + view.shift, -edge, edge)
            taps = Taps.bilinear(points, view.source_size)
            self._samples[key] = Taps(taps.index + self.offsets, taps.weight)(self.mosaics)
        misses = self._colouring(changes)(self._samples[key]) - self.wanted
        return np.concatenate([misses.ravel(), STIFFNESS * changes])

    def _jacobian(self, changes: np.ndarray) -> np.ndarray:
        """Frames are float32, and have a kink at every pixel, so the differences are wide."""
        steps = 2e-3 * np.eye(len(changes))
        here = self._residuals(changes)
        return np.transpose([self._residuals(changes + step) - here for step in steps]) / 2e-3
