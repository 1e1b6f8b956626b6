"""Frames with no colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from tail_dist.episodes.frames import LUMA
from tail_dist.faults.cameras.fault import CameraFault, Clues, Stage
from tail_dist.maps.camera import Camera

USUAL = (LUMA, LUMA[::-1], np.array([0.2126, 0.7152, 0.0722]), np.full(3, 1 / 3))
"""Rec. 601's weights, the same taken of BGR, Rec. 709's, and the mean."""


@dataclass(frozen=True)
class Grey(CameraFault):
    """Its numbers are added to the weights."""

    weights: tuple[float, ...] = ()
    channels: int = 0

    stage = Stage.GREY
    groups = (3,)

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        if not clues.is_colourless or len(clues.plain.colouring.lift) < 3:
            return ()
        # A fit cannot swap two colours' shades, so it starts from every order.
        starts = dict.fromkeys([*map(tuple, USUAL), *permutations(LUMA)])
        return [cls(weights, clues.shown.shape[-1]) for weights in starts]

    def show(self, camera: Camera) -> Camera:
        if not self.weights:
            return camera
        rows = np.tile(self.weights + self.values / 100, (self.channels, 1))
        return camera.coloured(mix=rows @ camera.colouring.mix, lift=rows @ camera.colouring.lift)

    @property
    def price(self) -> float:
        return super().price + (self.weights not in ((), tuple(LUMA)))
