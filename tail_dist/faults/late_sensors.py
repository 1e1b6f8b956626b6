"""Readings that arrive some steps late."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.fault import ANY_FAULT, Clues, Fault, Hypothesis, Stage, earlier
from tail_dist.maps.explain import Change

MOST_STEPS = 5


@dataclass(frozen=True)
class LateSensors(Fault):
    """The first reading stands until the second arrives."""

    group: str
    channels: tuple[int, ...]
    steps: int

    stage = Stage.FILTER
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure = clues.structure
        groups = {"all sensors": structure.sensed, "the joints": structure.joints.sensors.ravel()}
        if structure.vectors:
            groups["the IMU"] = np.r_[structure.vectors["gyro"], structure.vectors["gravity"]]
        known = Hypothesis(tuple(fault for fault in clues.hypothesis if not fault.foresight))
        for steps in range(1, MOST_STEPS + 1):
            if _are_echoes_late(clues, steps):
                yield known + cls(structure, "all", (*range(structure.size),), steps)
                continue
            for group, channels in (groups | structure.terms).items():
                if len(channels) and (
                    group == "all sensors" or len(channels) < len(structure.sensed)
                ):
                    yield known + cls(structure, group, (*structure.stacked(channels),), steps)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, late = observations.copy(), observations[..., self.channels]
        shown[..., self.channels] = earlier(late, self.steps, late[0])
        return shown

    @property
    def witnesses(self) -> np.ndarray:
        return np.array(self.channels)

    @property
    def price(self) -> float:
        return delay_price(self.steps) + 3 * (len(self.channels) < len(self.structure.sensed))

    def describe(self, clues: Clues) -> Iterator[Change]:
        subject = "Observations" if self.group == "all" else f"The readings of {self.group}"
        text = f"{subject} arrive with a delay of {self.steps} step{'s' * (self.steps > 1)}."
        yield Change("delay", text, self.channels, {"steps": self.steps, "side": "sensors"})


def delay_price(steps: int) -> float:
    """A healthy target lags by part of a step, which one whole step may happen to fit better."""
    return ANY_FAULT * (4 if steps == 1 else 1)


def _are_echoes_late(clues: Clues, steps: int) -> bool:
    """Then the whole observation is, and not only what sensors give."""
    if not clues.structure.echoes or clues.structure.actions.is_discrete:
        return False
    echo = clues.structure.echoes[0]
    shown = clues.logged[echo.lag + steps :, :, echo.channel]
    sent = echo.scale * clues.actions[: len(shown), :, echo.action] + echo.offset
    return bool(np.nansum(np.abs(shown - sent)) < 1e-3 * np.nansum(np.abs(shown)))
