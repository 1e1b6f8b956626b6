"""The operation for a Dict that holds images: each of the source's arrays has a map of its own."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tail_dist.maps.frames import FrameMap


class Part(NamedTuple):
    """The channels that go in, and their map. With none, they pass through."""

    start: int
    stop: int
    frames: FrameMap | None = None


@dataclass(frozen=True, eq=False)
class FieldMaps:
    """y = the parts' results, side by side."""

    parts: tuple[Part, ...]
    inputs: int

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        results = [
            (own or np.asarray)(channels[..., start:stop]) for start, stop, own in self.parts
        ]
        return np.concatenate(results, axis=-1)

    @property
    def is_identity(self) -> bool:
        starts, stops, maps = zip(*self.parts, strict=True)
        is_in_place = (*starts, self.inputs) == (0, *stops)
        return is_in_place and all(own is None or own.is_identity for own in maps)
