"""A flip, a quarter turn, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from tail_dist.faults.cameras.fault import CameraFault, Clues, Stage
from tail_dist.maps.camera import Camera


@dataclass(frozen=True)
class Orientation(CameraFault):
    is_transposed: bool = False
    signs: tuple[int, int] = (1, 1)

    stage = Stage.ORIENTATION

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        every = product((False, True), (1, -1), (1, -1))
        return [cls(is_transposed, (down, right)) for is_transposed, down, right in every]

    def show(self, camera: Camera) -> Camera:
        return camera.moved(np.diag(self.signs)[:, :: -1 if self.is_transposed else 1])
