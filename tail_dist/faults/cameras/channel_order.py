"""The colours in another order, as when OpenCV gives BGR."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

from tail_dist.faults.cameras.fault import CameraFault, Clues, Stage
from tail_dist.maps.camera import Camera


@dataclass(frozen=True)
class ChannelOrder(CameraFault):
    order: tuple[int, ...] = (0, 1, 2)

    stage = Stage.ORDER

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        return () if clues.is_colourless else [cls(order) for order in permutations(range(3))]

    def show(self, camera: Camera) -> Camera:
        if not self.is_present:
            return camera
        return camera.coloured(mix=camera.colouring.mix[list(self.order)])

    @property
    def price(self) -> float:
        return super().price + (self.order[1] != 1)
