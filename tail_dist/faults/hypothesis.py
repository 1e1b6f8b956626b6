"""Several faults at once, each in its place between the physics and the policy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from tail_dist.faults.fault import Fault, Stage
from tail_dist.rollout.requests import Script

Kind = TypeVar("Kind", bound=Fault)


@dataclass(frozen=True)
class Hypothesis:
    faults: tuple[Fault, ...] = ()
    """From the physics outwards."""

    def __iter__(self) -> Iterator[Fault]:
        return iter(self.faults)

    def __add__(self, fault: Fault) -> "Hypothesis":
        """With this fault in place of any of its kind at its site."""
        kept = [own for own in self if (type(own), own.site) != (type(fault), fault.site)]
        return Hypothesis(tuple(sorted([*kept, fault], key=_place)))

    def __sub__(self, unwanted: Fault | type[Fault]) -> "Hypothesis":
        return Hypothesis(tuple(own for own in self if unwanted not in (own, type(own))))

    def plus(self, faults: Iterable[Fault]) -> "Hypothesis":
        return reduce(Hypothesis.__add__, faults, self)

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [fault for fault in self if isinstance(fault, kind)]

    def inside(self, stage: Stage) -> "Hypothesis":
        return Hypothesis(tuple(fault for fault in self if fault.stage < stage))

    def outside(self, stage: Stage) -> "Hypothesis":
        return Hypothesis(tuple(fault for fault in self if fault.stage > stage))

    @property
    def named(self) -> list[Fault]:
        """All but physics within the reality gap."""
        return [fault for fault in self if fault.price]

    def includes(self, other: "Hypothesis") -> bool:
        return all(any(map(fault.resembles, self.named)) for fault in other.named)

    @property
    def repaired(self) -> list[Fault]:
        return [fault for fault in self if fault.is_repairable]

    def is_repaired_as(self, other: "Hypothesis") -> bool:
        ours, theirs = Hypothesis((*self.repaired,)), Hypothesis((*other.repaired,))
        return ours.includes(theirs) and theirs.includes(ours)

    @property
    def error(self) -> float:
        return max((fault.error for fault in self), default=0.0)

    @property
    def is_exact(self) -> bool:
        return not self.error

    @property
    def acting(self) -> "Hypothesis":
        """The part that changes what the source does."""
        return Hypothesis(tuple(fault for fault in self if fault.acts))

    @property
    def price(self) -> float:
        return sum(fault.price for fault in self)

    def witnesses(self, fault: Fault) -> np.ndarray:
        """(target channels,) where one of its faults shows directly, wherever those have gone."""
        marks = np.zeros((2, 1, fault.structure.size))
        marks[0, :, fault.structure.stacked(fault.witnesses)] = 1
        outer = self.outside(Stage.FILTER)
        return (outer.show(marks[0]) != outer.show(marks[1]))[0] | (fault in outer)

    def show(self, observations: np.ndarray) -> np.ndarray:
        for fault in self.faults:
            observations = fault.show(observations)
        return observations

    def read(self, observations: np.ndarray) -> np.ndarray:
        for fault in self.faults[::-1]:
            observations = fault.read(observations)
        return observations

    def drive(self, script: Script) -> Script:
        for fault in self.faults[::-1]:
            script = fault.drive(script)
        return script


def _place(fault: Fault) -> tuple[int, str, str]:
    return fault.stage, type(fault).__name__, str(fault.site)
