"""One change, and how channels and numbers are written in it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.stored import to_json
from tail_dist.maps.undo import UndoMap

MOST_NAMES = 6


@dataclass(frozen=True)
class Change:
    kind: str
    text: str
    channels: Sequence[int] = ()
    """The source's channels that it concerns."""
    details: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Plain lists, numbers and text."""
        parts = {"kind": self.kind, "text": self.text, "channels": self.channels, **self.details}
        return json.loads(to_json(parts))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Change":
        details = dict(stored)
        return cls(details.pop("kind"), details.pop("text"), details.pop("channels"), details)


@dataclass(frozen=True)
class Labels:
    """What to call one side's channels."""

    names: Sequence[str] | None

    def __call__(self, channels: Iterable[int]) -> str:
        """For example "channels 1-3 and 7 (hip, knee, ankle, speed)"."""
        channels = sorted(channels)
        noun = "channel" if len(channels) == 1 else "channels"
        return f"{noun} {self.bare(channels)}"

    def bare(self, channels: Iterable[int]) -> str:
        channels = sorted(channels)
        if self.names is None:
            return ranges(channels)
        names = [self.names[channel] for channel in channels]
        if len(names) > MOST_NAMES:
            names = [*names[: MOST_NAMES - 2], "…", names[-1]]
        return f"{ranges(channels)} ({', '.join(map(printable, names))})"


def labels_of(undo: UndoMap) -> tuple[Labels, Labels]:
    """The source's and the target's. A side without names borrows the other's, place by place."""
    source, target = undo.source, undo.target
    same_size = source.size == target.size
    source_names = source.names or (target.names if same_size else None) or key_names(source)
    target_names = target.names or (source.names if same_size else None) or key_names(target)
    return Labels(source_names), Labels(target_names)


def key_names(layout: ObservationLayout) -> tuple[str, ...] | None:
    """Names such as "arm.joints[2]" from a Dict's keys."""
    if not layout.is_dict:
        return None
    return tuple(
        ".".join(part.path) + (str(list(place)) if part.size > 1 else "")
        for part in layout.fields
        for place in np.ndindex(part.shape)
    )


def printable(name: str) -> str:
    """A name with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """Split wherever a number is not one more than the last."""
    found: list[list[int]] = []
    for number in map(int, numbers):
        if found and number == found[-1][-1] + 1:
            found[-1].append(number)
        else:
            found.append([number])
    return found


def ranges(numbers: Iterable[int]) -> str:
    return listed([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs(numbers)])


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else items[0]


def are(subjects: Sequence[Any]) -> str:
    return "is" if len(subjects) == 1 else "are"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def measured(value: float, error: float | None = None) -> str:
    """A value to the figures that are known, with its standard error where there is one."""
    if not error or not math.isfinite(error):
        return _figures(value, 4)
    shown = max(error, abs(value) * 1e-5)
    decimals = max(0, -math.floor(math.log10(shown / 2)))
    return f"{round(value, decimals) + 0.0:.{decimals}f} ± {shown:.{decimals}f}"


def point(values: Iterable[float]) -> str:
    return f"({', '.join(_figures(value, 3) for value in values)})"


def _figures(value: float, count: int) -> str:
    return f"{float(f'{value:.{count}g}') + 0.0:g}"
