"""What a camera's fault is, and a hypothesis of several.

Each alters one `Camera`, whose inverse is their repair: pixels are then interpolated only once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import ClassVar, Protocol, Self

import numpy as np

from tail_dist.maps.camera import Camera
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.frames import camera_changes

KINDS: list[type["CameraFault"]] = []
ANY_FAULT = 3.0
"""The price, in nats, of a fault. Each number adds 1/2, and 1/2 more if it is not whole."""
NEAR = 15
"""A number beyond this is not worth a try at 0."""

Stage = IntEnum("Stage", "INVERT ORDER MIX GREY ORIENTATION FRAMING WARP TONE COVER CABLE")


class Clues(Protocol):
    """What a fault may consult. Frames are (..., pixels, colours), from 0 to 1."""

    names: tuple[str, str]
    """The camera's key in the source, and the key that is taken to show it in the target."""
    plain: Camera
    """The camera with no fault."""
    shown: np.ndarray
    """Some of the target's frames."""
    means: tuple[np.ndarray, np.ndarray]
    """The source's mean frame, and the target's."""
    still: np.ndarray
    """(target pixels,) those that never change by more than the noise."""
    is_colourless: bool

    def residuals(self, camera: Camera) -> np.ndarray:
        """What the source's frames, through this camera, leave unexplained of `shown`."""


@dataclass(frozen=True)
class CameraFault:
    numbers: tuple[float, ...] = field(default=(), kw_only=True)
    """In pixels, degrees or percent, and 0 for no change. The solver leaves whole ones alone."""

    stage: ClassVar[Stage]
    groups: ClassVar[tuple[int, ...]] = ()
    """How many numbers it has, in groups that go to 0 together."""

    def __init_subclass__(cls) -> None:
        KINDS.append(cls)
        KINDS.sort(key=lambda kind: kind.stage)

    @classmethod
    def choices(cls, clues: Clues) -> Sequence[Self]:
        """The values that need no fit. Every hypothesis holds one, and starts with the first."""
        return ()

    @classmethod
    def candidates(cls, clues: Clues, pool: Sequence["Hypothesis"]) -> Iterable["Hypothesis"]:
        """Those of the pool, with first guesses at this fault."""
        return ()

    def show(self, camera: Camera) -> Camera:
        """The camera with this fault put into it."""
        return camera

    def describe(self, clues: Clues) -> Iterable[Change]:
        return camera_changes(self.show(clues.plain))

    @property
    def is_present(self) -> bool:
        return self != type(self)()

    @property
    def price(self) -> float:
        """The negative log of its prior."""
        digits = np.count_nonzero(self.numbers) + np.count_nonzero(np.mod(self.numbers, 1))
        return ANY_FAULT * self.is_present + int(digits) / 2

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return replace(self, numbers=tuple(numbers.tolist()) if numbers.any() else ())

    def simpler(self) -> Iterator[Self]:
        """Nearby values with a lower price."""
        numbers = np.array(self.numbers)
        owners = np.repeat(np.arange(len(self.groups)), self.groups)
        for kept in (owners < 0, *(owners != group for group in set(owners))):
            if numbers.any() and 0 < np.abs(numbers[~kept]).max() < NEAR:
                yield self.with_numbers(numbers * kept)
        if (numbers % 1).any():
            yield self.with_numbers(np.rint(numbers))

    @property
    def values(self) -> np.ndarray:
        """`numbers`, with zeros for none."""
        return np.array(self.numbers or [0.0] * sum(self.groups))


@dataclass(frozen=True)
class Hypothesis:
    faults: tuple[CameraFault, ...]
    """One of each kind, most of which change nothing."""

    @classmethod
    def first(cls, clues: Clues) -> "Hypothesis":
        return cls(tuple(next(iter(kind.choices(clues)), kind()) for kind in KINDS))

    def plus(self, *faults: CameraFault) -> "Hypothesis":
        """With each in the place of its kind."""
        new = {type(fault): fault for fault in faults}
        return Hypothesis(tuple(new.get(type(own), own) for own in self.faults))

    @property
    def price(self) -> float:
        return sum(fault.price for fault in self.faults)

    def camera(self, clues: Clues) -> Camera:
        camera = clues.plain
        for fault in self.faults:
            camera = fault.show(camera)
        return camera

    def describe(self, clues: Clues) -> list[Change]:
        return [change for fault in self.faults for change in fault.describe(clues)]
