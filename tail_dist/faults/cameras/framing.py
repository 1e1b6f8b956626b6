"""Frames that are cropped, resized, or both."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tail_dist.faults.cameras.alignment import aligned
from tail_dist.faults.cameras.fault import CameraFault, Clues, Hypothesis, Stage
from tail_dist.maps.camera import Camera
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.frames import LEAST_PIXELS
from tail_dist.maps.explain.wording import listed

SHARES = (0.1, 0.2, 0.3, 0.4)
"""Of each side, that a first guess cuts off."""
MOST_PLACES = 17
SIDES = ("top", "bottom", "left", "right")


@dataclass(frozen=True)
class Framing(CameraFault):
    """Its numbers are the pixels cut off each of `SIDES`. What is left fills the target's frame."""

    stage = Stage.FRAMING
    groups = (1, 1, 1, 1)

    @classmethod
    def candidates(cls, clues: Clues, pool: Sequence[Hypothesis]) -> Iterable[Hypothesis]:
        size, ends = np.array(clues.plain.view.source_size), np.linspace(0, 1, 5)
        cuts = [*np.outer(SHARES, size), *(size * [[0.2, 0], [0, 0.2]])]
        best = aligned(
            clues, [cls._cut(at * cut, cut) for cut in cuts for at in product(ends, ends)]
        )
        # A frame of another size may be a window on the source's, pixel for pixel.
        if (spare := size - clues.plain.view.target_size).any():
            places = (np.unique(np.linspace(0, cut, MOST_PLACES).round()) for cut in spare)
            windows = [cls._cut(at, spare) for at in product(*places)]
            best = [*best, *aligned(clues, windows, are_exact=True)]
        return [each.plus(*faults) for each in pool for faults in best]

    @classmethod
    def _cut(cls, starts: ArrayLike, total: np.ndarray) -> Self:
        return cls().with_numbers(np.ravel([starts, total - starts], "F").astype(float))

    def show(self, camera: Camera) -> Camera:
        view, (starts, ends) = camera.view, self.values.reshape(2, 2).T
        kept = np.maximum(np.abs(view.matrix).T @ view.source_size - starts - ends, 1)
        return camera.moved(np.diag(kept / view.target_size), (starts - ends) / 2)

    def describe(self, clues: Clues) -> Iterator[Change]:
        cuts = dict(zip(SIDES, self.values.round(1).tolist(), strict=True))
        if told := [
            f"{cut:g} px at the {side}" for side, cut in cuts.items() if abs(cut) > LEAST_PIXELS
        ]:
            yield Change("crop", f"cropped by {listed(told)}", (), cuts)
        view = clues.plain.view
        height, width = view.target_size
        if abs(np.sum(view.source_size) - self.values.sum() - height - width) > 0.5:
            text = f"resized to {height} × {width}"
            yield Change("resize", text, (), {"height": height, "width": width})
