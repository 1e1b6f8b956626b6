"""Observation and action spaces, described with NumPy alone so that maps load anywhere."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tail_dist.errors import InputError

LEAST_SIDE, LEAST_TABLE_SIDE = 8, 32
"""The smallest image, and the smallest that is a plain table of floats."""


@dataclass(frozen=True)
class Field:
    """One array of an observation. `path` is its keys in a Dict, and empty for a plain Box."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether it has two long axes side by side. A table of floats may be a history instead."""
        is_table = len(self.shape) == 2 and self.dtype != "uint8"
        longest = max(map(min, pairwise(self.shape[-3:])), default=0)
        return len(self.shape) <= 4 and longest >= (LEAST_TABLE_SIDE if is_table else LEAST_SIDE)


@dataclass(frozen=True)
class ObservationLayout:
    """How an observation becomes a flat vector of channels, and back."""

    fields: tuple[Field, ...]
    names: tuple[str, ...] | None = None
    """The user's name for each channel."""

    def __post_init__(self) -> None:
        if self.names is not None and len(self.names) != self.size:
            raise InputError(
                f"{len(self.names)} channel names were given for {self.size} channels."
            )

    @classmethod
    def vector(cls, size: int, dtype: str = "float32") -> "ObservationLayout":
        return cls((Field((), (size,), dtype),))

    @cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @cached_property
    def spans(self) -> list[tuple[Field, slice]]:
        """Each field, with its channels."""
        ends = accumulate(field.size for field in self.fields)
        return [(f, slice(end - f.size, end)) for f, end in zip(self.fields, ends, strict=True)]

    @cached_property
    def is_dict(self) -> bool:
        return bool(self.fields[0].path)

    @cached_property
    def has_image(self) -> bool:
        return any(field.is_image for field in self.fields)

    @cached_property
    def stored_dtype(self) -> str:
        """That of its episodes: float64, but an image keeps its own."""
        return self.fields[0].dtype if self.has_image and not self.fields[1:] else "float64"

    def flatten(self, observation: Any) -> np.ndarray:
        """One observation or a batch -> a new float64 array (..., size)."""
        parts = []
        for field in self.fields:
            given = _look_up(observation, field.path)
            try:
                values = np.array(given, dtype=np.float64)
            except (TypeError, ValueError) as error:
                got = f"a {type(given).__name__} that is no array of numbers"
                raise _misfit(field, got) from error
            batch_axes = values.ndim - len(field.shape)
            if batch_axes < 0 or values.shape[batch_axes:] != field.shape:
                raise _misfit(field, f"shape {values.shape}")
            parts.append(values.reshape(*values.shape[:batch_axes], field.size))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def unflatten(self, channels: np.ndarray) -> Any:
        """(..., size) -> an observation or a batch, in the space's own structure and dtypes."""
        observation: dict[str, Any] = {}
        start = 0
        for field in self.fields:
            values = channels[..., start : start + field.size]
            values = _cast(values.reshape((*channels.shape[:-1], *field.shape)), field.dtype)
            if not field.path:
                return values
            parent = observation
            for key in field.path[:-1]:
                parent = parent.setdefault(key, {})
            parent[field.path[-1]] = values
            start += field.size
        return observation


def _misfit(field: Field, got: str) -> InputError:
    name = f" under {'.'.join(field.path)!r}" if field.path else ""
    return InputError(
        f"Expected an observation{name} of shape {field.shape}, or a batch of them, but got {got}."
    )


def _look_up(observation: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        if not isinstance(observation, Mapping) or key not in observation:
            raise InputError(f"Expected a Dict observation with the key {'.'.join(path)!r}.")
        observation = observation[key]
    return observation


def _cast(values: np.ndarray, dtype: str) -> np.ndarray:
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    # A plain cast would turn 2.9999 into 2, and wrap -1 round to 255.
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.clip(np.rint(values), low, high).astype(dtype)


@dataclass(frozen=True)
class ActionSpec:
    """Discrete actions `start` … `start + choices - 1`, or a vector from `low` to `high`."""

    choices: int | None = None
    start: int = 0
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    shape: tuple[int, ...] | None = dataclasses.field(default=None, compare=False)
    """That of a live environment's Box. A recording's actions are flat."""
    names: tuple[str, ...] | None = dataclasses.field(default=None, compare=False)
    """The joint that each action drives, where the environment tells."""
    whole: bool = False
    """Whether the vector holds whole numbers, as a MultiDiscrete or a MultiBinary does."""

    @classmethod
    def multi(cls, counts: np.ndarray, start: Any = 0) -> "ActionSpec":
        """A MultiDiscrete with this many choices for each part."""
        low = np.broadcast_to(start, counts.shape).ravel().astype(float)
        high = low + counts.ravel() - 1
        return cls(
            low=tuple(low.tolist()), high=tuple(high.tolist()), shape=counts.shape, whole=True
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """(size,) the choices for each part of a whole vector."""
        return np.subtract(self.high, self.low).astype(np.int64) + 1

    @property
    def is_discrete(self) -> bool:
        return self.choices is not None

    @property
    def size(self) -> int:
        """The width of `encode`'s result."""
        return self.choices or len(self.low)

    @cached_property
    def centre(self) -> np.ndarray:
        """(size,) the middle of a Box. An unbounded action counts as -1 to 1 within its limits."""
        return self._usual_range.mean(axis=0)

    @cached_property
    def radius(self) -> np.ndarray:
        """(size,) half the width of a Box."""
        return np.ptp(self._usual_range, axis=0) / 2

    @property
    def _usual_range(self) -> np.ndarray:
        low, high = np.array(self.low), np.array(self.high)
        usual_low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        return np.stack([usual_low, np.where(np.isfinite(high), high, np.maximum(low + 2, 1))])

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Actions -> (T, size) features: one-hot, or scaled to [-1, 1]."""
        if self.is_discrete:
            return np.eye(self.size)[actions - self.start]
        return (actions - self.centre) / np.where(self.radius > 0, self.radius, 1)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        return actions if self.is_discrete else np.clip(actions, *self._bounds)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])

    def narrowed_to(self, actions: np.ndarray) -> "ActionSpec":
        """The part of a Box that these (T, size) actions span. A Box of ±100 is no invitation.

        An action that runs into one of its bounds shows that they are meant, and keeps both.
        """
        if self.is_discrete:
            return self
        span = self.clip(np.stack([actions.min(axis=0), actions.max(axis=0)]))
        is_filled = (np.abs(span - self._bounds) < 0.02 * self.radius).any(axis=0)
        is_filled &= np.isfinite(self._bounds).all(axis=0) & (
            np.abs(span).max(axis=0) >= self.radius / 2
        )
        low, high = np.where(is_filled, self._bounds, span).tolist()
        return dataclasses.replace(self, low=tuple(low), high=tuple(high))

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Uniform random actions: (count,) or (count, size)."""
        if self.is_discrete:
            return self.start + rng.integers(self.size, size=count)
        if self.whole:
            return np.array(self.low) + rng.integers(self.counts, size=(count, self.size))
        return self.centre + self.radius * rng.uniform(-1, 1, (count, self.size))

    def __str__(self) -> str:
        if self.is_discrete:
            return f"Discrete({self.choices}{f', start={self.start}' if self.start else ''})"
        if self.whole:
            start = f", start={list(map(int, self.low))}" if any(self.low) else ""
            return f"MultiDiscrete({self.counts.tolist()}{start})"
        return f"Box({list(self.low)}, {list(self.high)})"
