"""Another brightness, white balance, black level or gamma."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.cameras.fault import CameraFault, Clues, Hypothesis, Stage
from tail_dist.maps.camera import Camera
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.frames import camera_changes

GAMMAS = (1.0, 0.5, 2.0)


@dataclass(frozen=True)
class Tone(CameraFault):
    """Its numbers are each colour's gain, each colour's offset, and the log of the gamma."""

    stage = Stage.TONE
    groups = (3, 3, 1)

    @classmethod
    def candidates(cls, clues: Clues, pool: Sequence[Hypothesis]) -> Iterator[Hypothesis]:
        """For a few gammas, the line that takes the source's mean frame to the target's."""
        for hypothesis in pool:
            camera = hypothesis.plus(cls()).camera(clues)
            if not (visible := camera.view.visible).any():
                continue
            ours, theirs = camera(clues.means[0])[visible], clues.means[1][visible]
            centred = ours - ours.mean(axis=0)
            for gamma in GAMMAS:
                linear = theirs ** (1 / gamma)
                # A scene of one colour tells no gain, which then stays near 1.
                gain = ((centred * linear).mean(axis=0) + 1e-4) / (centred.var(axis=0) + 1e-4)
                gain = gain.clip(0.1)
                lift = (linear - gain * ours).mean(axis=0)
                numbers = np.r_[np.resize(gain - 1, 3), np.resize(lift, 3), np.log(gamma)]
                yield hypothesis.plus(cls().with_numbers(100 * numbers))

    def show(self, camera: Camera) -> Camera:
        if not self.numbers:
            return camera
        old, values = camera.colouring, self.values / 100
        gain, lift = 1 + values[: len(old.lift)], values[3 : 3 + len(old.lift)]
        gamma = float(np.exp(values[6].clip(-1.6, 1.6)))
        return camera.coloured(
            mix=gain[:, None] * old.mix, lift=gain * old.lift + lift, gamma=gamma
        )

    def describe(self, clues: Clues) -> Iterable[Change]:
        colours = clues.shown.shape[-1]
        plain = clues.plain.coloured(mix=np.eye(colours), lift=np.zeros(colours))
        return camera_changes(self.show(plain))
