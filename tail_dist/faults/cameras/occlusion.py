"""Something that covers a part of the view, and stays there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tail_dist.faults.cameras.fault import CameraFault, Clues, Hypothesis, Stage
from tail_dist.maps.camera import Camera

LASTING, PASSING = 0.03, 0.15
"""Residuals that count: in most frames, and in any, as where a patch cuts what passes behind it."""


@dataclass(frozen=True)
class Occlusion(CameraFault):
    pixels: tuple[int, ...] = ()

    stage = Stage.COVER

    @classmethod
    def candidates(cls, clues: Clues, pool: Sequence[Hypothesis]) -> Iterator[Hypothesis]:
        """The still pixels in boxes round those that are both still and wrong."""
        for hypothesis in pool:
            camera = hypothesis.plus(cls()).camera(clues)
            view, residuals = camera.view, clues.residuals(camera)
            still = (clues.still & view.visible).reshape(view.target_size)
            lasting = np.abs(np.median(residuals, axis=0)).max(axis=1).reshape(still.shape)
            wrong = still & (lasting > max(LASTING, 4 * np.median(lasting)))
            cut = still & (np.abs(residuals).max(axis=(0, 2)) > PASSING).reshape(still.shape)
            marks = [ndimage.binary_opening(wrong, np.ones((3, 3)))]
            # Interpolation leaves thin lines along edges, so only without it are they a patch.
            if view.is_exact:
                near = ndimage.maximum_filter(wrong, 9)
                marks += [wrong, wrong | (cut & near), wrong | cut]
            for marked in marks:
                covered = np.zeros_like(still)
                for box in ndimage.find_objects(ndimage.label(marked, np.ones((3, 3)))[0]):
                    covered[box] = still[box]
                yield hypothesis.plus(cls(tuple(np.flatnonzero(covered).tolist())))

    def show(self, camera: Camera) -> Camera:
        if not self.pixels:
            return camera
        covered = camera.view.covered.copy()
        covered.flat[list(self.pixels)] = True
        return replace(camera, view=replace(camera.view, covered=covered))

    @property
    def price(self) -> float:
        return super().price + np.log1p(len(self.pixels)) / 2
