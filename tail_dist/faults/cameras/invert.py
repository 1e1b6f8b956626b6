"""A negative."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tail_dist.faults.cameras.fault import CameraFault, Clues, Stage
from tail_dist.maps.camera import Camera


@dataclass(frozen=True)
class Invert(CameraFault):
    is_inverted: bool = False

    stage = Stage.INVERT

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        return cls(), cls(True)

    def show(self, camera: Camera) -> Camera:
        old = camera.colouring
        return camera.coloured(mix=-old.mix, lift=1 - old.lift) if self.is_inverted else camera
