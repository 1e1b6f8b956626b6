"""Readings that arrive some steps late."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, NUMBER, OfChannels, Stage, earlier
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Structure
from tail_dist.maps.explain import Change

MOST_STEPS = 5
EVERYTHING = "all"


@dataclass(frozen=True)
class LateSensors(OfChannels):
    """Until the first reading is due, it stands in itself, or else zeros do.

    Its evidence is that the first readings repeat exactly, which tells it from late actions.
    """

    steps: int
    starts_blank: bool = False

    stage = Stage.FILTER
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, delays = clues.structure, range(1, MOST_STEPS + 1)
        known = Hypothesis(tuple(fault for fault in clues.hypothesis if not fault.foresight))
        punctual, groups = known - cls, _groups(structure)
        starts = _Starts(clues, punctual)
        options = [punctual + cls(structure, groups[EVERYTHING], steps) for steps in delays]
        prompt, *late = clues.losses([punctual, *options], len(clues.actions))
        for steps, losses in zip(delays, late, strict=True):
            sets = [channels for name, channels in groups.items() if name != EVERYTHING]
            for is_late in (losses + NUMBER < prompt, starts.delays == steps):
                own = np.intersect1d(np.flatnonzero(is_late), structure.sensed)
                sets.append((*structure.stacked(own),))
            if _are_echoes_late(clues, steps):
                sets = [groups[EVERYTHING]]
            for channels in (each for each in sets if each):
                apart = [f for f in known.of_kind(cls) if set(f.channels).isdisjoint(channels)]
                is_blank, evidence = starts.testimony(channels, steps)
                fault = cls(structure, channels, steps, is_blank, evidence=evidence)
                yield punctual.plus([*apart, fault])

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, late = observations.copy(), observations[..., self.channels]
        shown[..., self.channels] = earlier(late, self.steps, 0 if self.starts_blank else late[0])
        return shown

    @property
    def site(self) -> Hashable:
        return self.channels

    @property
    def price(self) -> float:
        sensed = self.structure.sensed
        count = np.isin(sensed, self.channels).sum()
        choices = count < len(sensed) if self._group else 1 + count
        return delay_price(self.steps) + NUMBER * choices - self.evidence

    def describe(self, clues: Clues) -> Iterator[Change]:
        group = self._group or self.structure.label(self.channels)
        subject = "Observations" if group == EVERYTHING else f"The readings of {group}"
        text = f"{subject} arrive with a delay of {self.steps} step{'s' * (self.steps > 1)}."
        yield Change("delay", text, self.channels, {"steps": self.steps, "side": "sensors"})

    @property
    def _group(self) -> str | None:
        groups = _groups(self.structure).items()
        return next((name for name, channels in groups if channels == self.channels), None)


def delay_price(steps: int) -> float:
    """A healthy target lags by part of a step, which one whole step may happen to fit better."""
    return ANY_FAULT * (4 if steps == 1 else 1)


@lru_cache(1)
def _groups(structure: Structure) -> dict[str, tuple[int, ...]]:
    """The channels that travel together, by name."""
    groups = {"all sensors": structure.sensed, "the joints": structure.joints.sensors.ravel()}
    if structure.vectors:
        groups["the IMU"] = np.r_[structure.vectors["gyro"], structure.vectors["gravity"]]
    stacked = {name: (*structure.stacked(at),) for name, at in (groups | structure.terms).items()}
    return {EVERYTHING: (*range(structure.size),)} | stacked


class _Starts:
    """What the episodes' first readings say of a delay. The arrays are (channels,)."""

    def __init__(self, clues: Clues, punctual: Hypothesis) -> None:
        episodes = [each for each in clues.whole if len(each) > MOST_STEPS + 1] or clues.whole[:1]
        rows = np.min([(each != each[0]).argmax(axis=0) for each in episodes], axis=0)
        first, second = clues.expected(punctual)[:2]
        is_zero = np.all([each[0] == 0 for each in episodes], axis=0)
        self.is_blank = is_zero & first.any(axis=0)
        self.delays = rows - ~self.is_blank
        moving = np.flatnonzero((first != second).any(axis=0))
        self.moving = np.intersect1d(moving, clues.structure.sensed)
        """The channels that move at once in the source."""
        self.surprise = np.zeros(len(rows))
        """The negative log of the chance that so many readings are equal."""
        for at in self.moving[rows[self.moving] > 1]:
            later = [each[rows[at] - 1 :, at] for each in episodes]
            changes = np.abs(np.concatenate([np.diff(each) for each in later]))
            resolution = np.diff(np.unique(np.concatenate(later))).min()
            chance = np.clip(resolution / changes.mean(), np.mean(changes == 0), 1)
            self.surprise[at] = -np.log(chance) * (rows[at] - 1)

    def testimony(self, channels: tuple[int, ...], steps: int) -> tuple[bool, float]:
        """Whether they start blank, and the evidence. There is none unless they all agree."""
        own = np.intersect1d(channels, self.moving)
        if (self.delays[own] != steps).any():
            return False, 0.0
        return bool(self.is_blank[own].any()), float(self.surprise[own].sum())


def _are_echoes_late(clues: Clues, steps: int) -> bool:
    """Then the whole observation is, and not only what sensors give."""
    if not clues.structure.echoes or clues.structure.actions.is_discrete:
        return False
    echo = clues.structure.echoes[0]
    shown = clues.logged[echo.lag + steps :, :, echo.channel]
    sent = echo.scale * clues.actions[: len(shown), :, echo.action] + echo.offset
    return bool(np.nansum(np.abs(shown - sent)) < 1e-3 * np.nansum(np.abs(shown)))
