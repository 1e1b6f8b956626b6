"""From what a robot logged to what its policy sees and gives."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tail_dist.errors import InputError

Numbers = float | tuple[float, ...]
"""One for all of a term's channels, or one each."""


@dataclass(frozen=True)
class Term:
    """A part of the observation or the action: `(logged - offset) * scale`, within `±clip`."""

    column: str | None = None
    name: str | None = None
    joints: tuple[str, ...] | None = None
    """Which of the columns to take, by the end of their names, and in what order."""
    items: tuple[int, ...] | None = None
    """Which of its values to take, counted from 0, and in what order."""
    offset: Numbers = 0.0
    scale: Numbers = 1.0
    clip: float | None = None
    gravity: Literal["xyzw", "wxyz"] | None = None
    """The order of a quaternion's columns. The term is then "down" in the body's frame."""
    previous: bool = False
    """Whether it shows the step before, and 0 at an episode's start."""
    constant: Numbers | None = None
    clock: float | None = None
    """A period in steps. The term is the sine and cosine of 2π (step - offset) / period."""

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.column, self.constant, self.clock)) != 1:
            raise InputError("Give exactly one of column, constant and clock.")
        if not np.all(self.scale):
            raise InputError("A scale cannot be 0.")
        if any(each is not None and each <= 0 for each in (self.clip, self.clock)):
            raise InputError("A clip and a clock's period must be above 0.")
        if self.joints and len(set(self.joints)) < len(self.joints):
            raise InputError("A joint is listed twice.")

    @property
    def is_plain(self) -> bool:
        """Whether the logged values are the term's."""
        changes = self.items, self.clip, self.gravity, self.previous, np.any(self.offset)
        return self.column is not None and self.scale == 1 and not any(changes)

    @property
    def label(self) -> str:
        return self.name or self.column or ("clock" if self.clock else "constant")

    def values(self, logged: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(rows, columns), and each row's step in its episode -> (rows, channels)."""
        if self.clock is not None:
            angles = 2 * np.pi * (steps[:, None] - np.atleast_1d(self.offset)) / self.clock
            logged = np.hstack([np.sin(angles), np.cos(angles)])
        elif self.constant is not None:
            logged = np.tile(self.constant, (len(steps), 1))
        values = logged[:, self._checked_items(logged.shape[1])] if self.items else logged
        if self.gravity is not None:
            values = self._down(values, self.gravity)
        if self.clock is None:
            values = values - self._each("offset", values.shape[1])
        values = values * self._each("scale", values.shape[1])
        if self.clip is not None:
            values = values.clip(-self.clip, self.clip)
        if self.previous:
            values = np.where(steps[:, None] > 0, np.roll(values, 1, axis=0), 0)
        return values

    def names(self, columns: list[str], width: int) -> list[str]:
        """Its channels' names, from those of its logged values."""
        if self.clock is not None:
            parts = [name for name in ("sin", "cos") for _ in np.atleast_1d(self.offset)]
        elif self.name is None and columns:
            parts = [f"previous {each}" if self.previous else each for each in columns]
        else:
            parts = list(self.joints or [re.split(r"[._]", each)[-1] for each in columns])
        parts = [parts[at] for at in self.items] if self.items and parts else parts
        if self.gravity is not None:
            parts = list("xyz")
        elif self.name is None and columns:
            return parts
        if width == 1 and not self.joints:
            return [self.label]
        if len(set(parts)) == width and not any(re.search(r"^\d+$|\]$", part) for part in parts):
            return [f"{self.label}.{part}" for part in parts]
        return [f"{self.label}[{item}]" for item in range(width)]

    def _checked_items(self, width: int) -> list[int]:
        if strays := [at for at in self.items or () if not 0 <= at < width]:
            raise InputError(
                f"The term {self.label!r} has the items 0 to {width - 1}, and no item {strays[0]}."
            )
        return list(self.items or ())

    def _each(self, key: str, width: int) -> np.ndarray:
        numbers = np.atleast_1d(getattr(self, key))
        if len(numbers) not in (1, width):
            raise InputError(
                f"The term {self.label!r} has {width} channels, but its {key} lists {len(numbers)}."
            )
        return numbers

    def _down(self, quaternions: np.ndarray, order: str) -> np.ndarray:
        """The body's orientation in the world -> the world's -z in the body's frame."""
        from scipy.spatial.transform import Rotation

        if quaternions.shape[1] != 4 or not np.allclose(
            np.linalg.norm(quaternions, axis=1), 1, atol=0.1
        ):
            raise InputError(
                f"The term {self.label!r} takes gravity from {self.column!r}, which does not hold "
                "a quaternion of length 1 at every step."
            )
        turns = Rotation.from_quat(quaternions[:, [order.index(part) for part in "xyzw"]])
        return turns.apply([0.0, 0.0, -1.0], inverse=True)
