"""What a target's camera does to the source's pictures: it moves pixels, and changes colours.

Pictures are (..., height, width, colours), from 0 to 1. Points are (row, column) about the centre.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

Size = tuple[int, int]
LEAST_COVER = 0.3
"""The share of a source pixel that must be in view for it to count as seen."""


@dataclass(frozen=True, eq=False)
class Taps:
    """Each new pixel as a weighted sum of old ones. Both arrays are (taps, new pixels)."""

    index: np.ndarray
    weight: np.ndarray

    @classmethod
    def bilinear(cls, points: np.ndarray, size: Size) -> "Taps":
        """For (N, 2) points in a picture of that size. What lies outside it has no weight."""
        # Rounding keeps a whole number of pixels whole, so that flips and turns are exact.
        place = np.round(points.T + (np.array(size)[:, None] - 1) / 2, 9)
        low = np.floor(place)
        ends = np.stack([low, low + 1], axis=1)
        shares = (1 - np.abs(ends - place[:, None])).astype(np.float32)
        inside = np.clip(ends, 0, np.array(size)[:, None, None] - 1)
        shares *= inside == ends
        rows, columns = inside.astype(np.int64)
        index = (rows[:, None] * size[1] + columns).reshape(4, -1)
        weight = (shares[0][:, None] * shares[1]).reshape(4, -1)
        used = 4 if weight[1:].any() else 1
        return cls(index[:used], weight[:used])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(..., old pixels, colours) -> (..., new pixels, colours)"""
        total = np.take(pixels, self.index[0], axis=-2) * self.weight[0][:, None]
        for index, weight in zip(self.index[1:], self.weight[1:], strict=True):
            total += np.take(pixels, index, axis=-2) * weight[:, None]
        return total


def pixel_points(size: Size) -> np.ndarray:
    """(height * width, 2)"""
    return np.indices(size).reshape(2, -1).T - (np.array(size) - 1) / 2


@dataclass(frozen=True, eq=False)
class View:
    """The target's pixel at point p shows the source's point `matrix @ p + shift`."""

    matrix: np.ndarray
    shift: np.ndarray
    source_size: Size
    covered: np.ndarray
    """(target height, target width) the pixels that show nothing of the scene."""

    @property
    def target_size(self) -> Size:
        height, width = self.covered.shape
        return height, width

    @cached_property
    def forward(self) -> Taps:
        points = pixel_points(self.target_size) @ self.matrix.T + self.shift
        return Taps.bilinear(points, self.source_size)

    @cached_property
    def visible(self) -> np.ndarray:
        """(target pixels,) those that show the source's picture and nothing else."""
        return (self.forward.weight.sum(axis=0) > 0.999) & ~self.covered.ravel()

    @cached_property
    def backward(self) -> Taps:
        """From the visible pixels alone. A source pixel that is not seen has no weights."""
        points = (pixel_points(self.source_size) - self.shift) @ np.linalg.inv(self.matrix).T
        taps = Taps.bilinear(points, self.target_size)
        weight = taps.weight * self.visible[taps.index]
        cover = weight.sum(axis=0)
        return Taps(taps.index, weight * (cover > LEAST_COVER) / np.maximum(cover, LEAST_COVER))

    @cached_property
    def seen(self) -> np.ndarray:
        """(source pixels,)"""
        return self.backward.weight.sum(axis=0) > 0

    @property
    def is_exact(self) -> bool:
        """Whether it only flips and turns."""
        return len(self.forward.index) == 1 and not self.shift.any()


@dataclass(frozen=True, eq=False)
class Colouring:
    """y = clip(mix @ x + lift, 0, 1) ** gamma"""

    mix: np.ndarray
    """(target colours, source colours)"""
    lift: np.ndarray
    gamma: float = 1.0

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        mixed = pixels.reshape(-1, pixels.shape[-1]) @ self.mix.T.astype(np.float32)
        if self.lift.any():
            mixed += self.lift.astype(np.float32)
        mixed = mixed.clip(0, 1, out=mixed).reshape(*pixels.shape[:-1], len(self.lift))
        return mixed if self.gamma == 1 else mixed ** np.float32(self.gamma)

    @property
    def is_exact(self) -> bool:
        """Whether it only reorders and inverts the channels."""
        is_order = np.array_equal(self.mix @ self.mix.T, np.eye(self.mix.shape[1]))
        is_whole = np.array_equal(self.mix, np.rint(self.mix))
        in_range = np.array_equal(self.lift, self.mix.sum(axis=1) < 0)
        return is_order and is_whole and in_range and self.gamma == 1


@dataclass(frozen=True, eq=False)
class Camera:
    view: View
    colouring: Colouring

    @classmethod
    def plain(cls, source_size: Size, target_size: Size, colours: int) -> "Camera":
        view = View(np.eye(2), np.zeros(2), source_size, np.zeros(target_size, dtype=bool))
        return cls(view, Colouring(np.eye(colours), np.zeros(colours)))

    def coloured(self, **changes: Any) -> "Camera":
        return Camera(self.view, replace(self.colouring, **changes))

    def moved(self, matrix: np.ndarray, shift: Any = (0, 0)) -> "Camera":
        """The camera whose point p shows what this one's `matrix @ p + shift` does."""
        old = self.view
        view = replace(old, matrix=old.matrix @ matrix, shift=old.matrix @ shift + old.shift)
        return Camera(view, self.colouring)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(..., source pixels, colours) -> the target's. Only its visible pixels mean anything."""
        return self.colouring(self.view.forward(pixels))
