"""What a fault is.

Arrays here have time as their first axis and channels or actions as their last. Any axes between
are episodes.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from tail_dist.faults.structure import Structure
from tail_dist.maps import ActionMap, AffineMap, Chain, ChannelMap, Operation, inverse
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script

if TYPE_CHECKING:
    from tail_dist.faults.clues import Clues
    from tail_dist.faults.hypothesis import Hypothesis

FAULTS: list[type["Fault"]] = []
"""Every kind that has candidates."""
ANY_FAULT = 36.0
"""The price, in nats, of there being a fault at all."""
UNFAMILIAR = 16.0
"""The price of a factor that no unit and no ratio of round numbers gives."""
NUMBER = 4.0
"""The price of each number that is fitted."""
LEAST_FACTOR = 1.35
"""A scale nearer to 1 than this is put down to the reality gap."""
WORTH = 100
"""However many steps there are, they count as this many at most: the model's errors repeat."""


class Stage(IntEnum):
    """Where a fault lies, from the physics outwards. Readings go out, and actions come in."""

    PHYSICS = 0
    SERVO = 1
    BUS = 2
    ESTIMATOR = 3
    ORDER = 4
    SIGN = 5
    ZERO = 6
    SCALE = 7
    FILTER = 8
    WIRING = 9
    LAYOUT = 10


class Repair(NamedTuple):
    observations: Sequence[Operation] = ()
    actions: Sequence[Operation] = ()


@dataclass(frozen=True)
class Fault:
    """Equal fields make equal faults, so they are numbers, text and tuples."""

    structure: Structure = field(compare=False, repr=False)
    evidence: float = field(default=0.0, compare=False, kw_only=True)
    """In nats: what the log tells of it with no replay."""

    stage: ClassVar[Stage]
    is_local: ClassVar[bool] = False
    """Whether only its witnesses can speak for it. A gap mimics such a fault in other channels."""
    needs_estimator: ClassVar[bool] = False
    """Whether it loses something that `repair` cannot bring back, but the last few steps may."""
    is_repairable: ClassVar[bool] = True
    keeps_time: ClassVar[bool] = True
    """Whether a step of the target is a step of the source."""
    never_forgets: ClassVar[bool] = False
    """Whether what the motors get depends on every action since the reset."""
    resizes: ClassVar[bool] = False
    """Whether it can account for a target with another number of channels."""
    is_catch_all: ClassVar[bool] = False
    """Whether it can mimic other kinds, and so must wait for them."""

    def __init_subclass__(cls) -> None:
        if "candidates" in vars(cls):
            FAULTS.append(cls)

    @classmethod
    def candidates(cls, clues: "Clues") -> Iterable["Hypothesis"]:
        """Hypotheses worth a try, most often `clues.hypothesis + fault`."""
        raise NotImplementedError

    def describe(self, clues: "Clues") -> Iterable[Change]:
        raise NotImplementedError

    def show(self, observations: np.ndarray) -> np.ndarray:
        """The readings that go in -> those that come out."""
        return observations

    def read(self, observations: np.ndarray) -> np.ndarray:
        """The inverse of `show`, as far as one observation allows."""
        return observations

    def drive(self, script: Script) -> Script:
        """The actions that are sent -> those that the motors get."""
        return script

    def repair(self) -> Repair:
        """The operations that undo it, as far as any do."""
        return Repair()

    @property
    def absorbs_gap(self) -> bool:
        """Whether its number and the gap's strength are one, so that it must carry both."""
        return False

    @property
    def is_one_of_many(self) -> bool:
        """Whether its search cannot have seen every rival, so that only a trial can settle it."""
        return False

    @property
    def foresight(self) -> int:
        """How many steps ahead an estimator must look."""
        return 0

    @property
    def error(self) -> float:
        """In deviations: how far many more steps might move a catch-all's numbers."""
        return 0.0

    @property
    def undetermined(self) -> np.ndarray:
        """The source's channels of which the steps have told a catch-all too little."""
        return np.zeros(0, dtype=int)

    @property
    def price(self) -> float:
        """The negative log of its prior odds. Infinite for what the reality gap could do.

        The `evidence` is taken off, so it may be negative.
        """
        return ANY_FAULT - self.evidence

    @property
    def site(self) -> Hashable:
        """A hypothesis holds one fault of a kind at each site."""
        return None

    @property
    def witnesses(self) -> np.ndarray:
        """The channels in which it shows directly."""
        return self.structure.sensed

    @property
    def acts(self) -> bool:
        return type(self).drive is not Fault.drive

    @property
    def numbers(self) -> np.ndarray:
        """What the solver may adjust, in units where 1 is a small but clear change."""
        return np.zeros(0)

    def with_numbers(self, numbers: np.ndarray) -> Self:
        return self

    def simpler(self, inner: "Hypothesis") -> Iterable[Self]:
        """Nearby values with a lower price. `inner` has the faults nearer to the physics."""
        return ()

    def resembles(self, other: "Fault") -> bool:
        """Whether the two tell one story, with numbers that differ a little."""
        if type(other) is not type(self) or other.site != self.site:
            return False
        if not (len(self.numbers) and len(other.numbers)):
            return other == self or len(self.numbers) != len(other.numbers)
        return len(self.numbers) != len(other.numbers) or max(abs(self.numbers - other.numbers)) < 4


@dataclass(frozen=True)
class Linear(Fault):
    """A fault that is an invertible affine map of the readings, the actions, or both."""

    def sensors(self) -> ChannelMap | AffineMap | None:
        return None

    def motors(self) -> ActionMap | None:
        return None

    @cached_property
    def _sensors(self) -> ChannelMap | AffineMap | None:
        return self.sensors()

    @cached_property
    def _motors(self) -> ActionMap | None:
        return self.motors()

    def show(self, observations: np.ndarray) -> np.ndarray:
        return observations if self._sensors is None else self._sensors(observations)

    def read(self, observations: np.ndarray) -> np.ndarray:
        return observations if self._sensors is None else inverse(self._sensors)(observations)

    def drive(self, script: Script) -> Script:
        return script if self._motors is None else Script(self._motors(script.actions))

    def repair(self) -> Repair:
        return Repair(
            [] if self._sensors is None else [inverse(self._sensors)],
            [] if self._motors is None else [self._motors.inverse()],
        )

    @property
    def acts(self) -> bool:
        return self._motors is not None


@dataclass(frozen=True)
class OfChannels(Fault):
    """A fault in the readings of some channels."""

    channels: tuple[int, ...]

    @property
    def witnesses(self) -> np.ndarray:
        return np.array(self.channels)

    def read(self, observations: np.ndarray) -> np.ndarray:
        return Chain(self.repair().observations)(observations)


def earlier(values: np.ndarray, steps: int, fill: np.ndarray | float) -> np.ndarray:
    """Each row replaced by the one `steps` before it, with `fill` before the first."""
    late = np.empty_like(values)
    late[:steps], late[steps:] = fill, values[: max(len(values) - steps, 0)]
    return late


def worth(steps: float, most: float = WORTH) -> float:
    """How many independent steps so many count as."""
    return most * steps / (most + steps)


def as_tuple(values: np.ndarray) -> tuple:
    return tuple(values.tolist())
