"""Colours that leak into each other, as with another saturation or colour space."""

from dataclasses import dataclass

import numpy as np

from tail_dist.faults.cameras.fault import CameraFault, Stage
from tail_dist.maps.camera import Camera


@dataclass(frozen=True)
class Mixing(CameraFault):
    """Its numbers are the shares that each colour takes of the other two."""

    stage = Stage.MIX
    groups = (6,)

    def show(self, camera: Camera) -> Camera:
        old, leaks = camera.colouring, np.zeros((3, 3))
        if not self.numbers or len(old.lift) < 3:
            return camera
        leaks[~np.eye(3, dtype=bool)] = self.values / 100
        return camera.coloured(mix=(leaks + np.diag(1 - leaks.sum(axis=1))) @ old.mix)
