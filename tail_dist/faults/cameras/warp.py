"""A camera that is rotated or shifted on its mount."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tail_dist.faults.cameras.alignment import aligned
from tail_dist.faults.cameras.fault import CameraFault, Clues, Hypothesis, Stage
from tail_dist.faults.cameras.framing import Framing
from tail_dist.maps.camera import Camera

DEGREES = np.arange(-40, 41, 10)
SHIFTS = np.linspace(-0.15, 0.15, 5)
"""As shares of the frame's side."""


@dataclass(frozen=True)
class Warp(CameraFault):
    """Its numbers are the degrees anticlockwise, and then the pixels down and to the right."""

    stage = Stage.WARP
    groups = (1, 1, 1)

    @classmethod
    def candidates(cls, clues: Clues, pool: Sequence[Hypothesis]) -> Iterable[Hypothesis]:
        poses = product(DEGREES, *np.outer(clues.plain.view.target_size, SHIFTS))
        best = aligned(clues, [cls().with_numbers(np.array(pose)) for pose in poses])
        return [each.plus(Framing(), *faults) for each in pool for faults in best]

    def show(self, camera: Camera) -> Camera:
        if not self.numbers:
            return camera
        cosine, sine = (of(np.radians(self.numbers[0])) for of in (np.cos, np.sin))
        rotation = np.array([[cosine, sine], [-sine, cosine]])
        return camera.moved(rotation, -rotation @ self.numbers[1:])
