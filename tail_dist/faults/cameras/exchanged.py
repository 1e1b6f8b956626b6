"""A camera whose frames arrive under another's key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tail_dist.faults.cameras.fault import CameraFault, Clues, Stage
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.frames import exchange


@dataclass(frozen=True)
class Exchanged(CameraFault):
    """It changes no pixel: its repair is to read that key."""

    key: str | None = None

    stage = Stage.CABLE

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        own, shown = clues.names
        return [cls(None if own == shown else shown)]

    def describe(self, clues: Clues) -> Iterator[Change]:
        if self.key is not None:
            yield exchange(self.key)
