"""Matching the spaces that a policy was trained on with the source's.

A trained space is a live Gymnasium space, or an inert one from a Gym or Gymnasium pickle.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.filters import Reorder


def trained_layout(space: Any) -> ObservationLayout:
    return ObservationLayout(tuple(_fields(space, ())))


def channel_order(trained: ObservationLayout, source: ObservationLayout) -> Reorder | None:
    """What takes the source's channels to the policy's inputs. None if they are in order."""
    if trained.size == source.size and (_is_vector(trained) or _is_vector(source)):
        return None
    numbers = np.arange(source.size)
    channels = {field.path: numbers[span].reshape(field.shape) for field, span in spans(source)}
    order = []
    for field in trained.fields:
        found = channels.get(field.path)
        if found is not None and found.ndim == 3 and found.shape != field.shape:
            # Stable-Baselines3 moves an image's colours to the front before it trains.
            found = found.transpose(2, 0, 1)
        if found is None or found.shape != field.shape:
            raise InputError(
                f"The policy takes observations of {describe(trained)}, "
                f"but the source's have {describe(source)}."
            )
        order.append(found.ravel())
    index = np.concatenate(order)
    return None if np.array_equal(index, numbers) else Reorder(index)


def selected(
    source: ObservationLayout, keys: Sequence[str] | None
) -> tuple[Reorder | None, ObservationLayout]:
    """The part of a Dict under these dotted keys, in their order. One key gives what it holds."""
    if not keys:
        return None, source
    fields: list[Field] = []
    for path in (tuple(key.split(".")) for key in keys):
        found = [field for field in source.fields if field.path[: len(path)] == path]
        if not found:
            raise InputError(
                f"reads: The source has no key {'.'.join(path)!r}. Its observations have "
                f"{describe(source)}."
            )
        if set(found) & set(fields):
            raise InputError(f"reads: {'.'.join(path)!r} is named twice.")
        fields += found
    order = channel_order(ObservationLayout(tuple(fields)), source)
    if len(keys) == 1:
        fields = [replace(field, path=field.path[len(path) :]) for field in fields]
    return order, ObservationLayout(tuple(fields))


def by_sorted_keys(layout: ObservationLayout) -> Reorder | None:
    """As RLlib and skrl flatten a Dict, whatever the space's order."""
    fields = sorted(layout.fields, key=lambda field: field.path)
    return channel_order(ObservationLayout(tuple(fields)), layout)


def matching_actions(space: Any, source: ActionSpec) -> ActionSpec:
    """The policy's own action space, which has bounds even where a recording tells none."""
    if _is(space, "Discrete"):
        trained = ActionSpec(choices=int(space.n), start=int(getattr(space, "start", 0)))
        matches = (trained.choices, trained.start) == (source.choices, source.start)
    elif _is(space, "Box"):
        low, high = (tuple(np.ravel(bound).tolist()) for bound in (space.low, space.high))
        trained = ActionSpec(low=low, high=high)
        bounds = np.array(source.low + source.high)
        matches = len(low) == len(source.low) and bool(
            (np.isinf(bounds) | np.isclose(low + high, bounds)).all()
        )
    elif _is(space, "MultiDiscrete") or _is(space, "MultiBinary"):
        counts = np.full(space.n, 2) if _is(space, "MultiBinary") else np.array(space.nvec)
        trained = ActionSpec.multi(counts, getattr(space, "start", 0))
        bounds = np.array(source.low + source.high)
        is_open = trained.size == len(source.low) and bool(np.isinf(bounds).all())
        matches = is_open or (trained.low, trained.high) == (source.low, source.high)
    else:
        raise InputError(f"The policy's actions are {type(space).__name__}, which no source has.")
    if not matches:
        raise InputError(f"The policy's actions are {trained}, but the source's are {source}.")
    return trained


def describe(layout: ObservationLayout) -> str:
    if not layout.is_dict:
        return f"shape {layout.fields[0].shape}"
    return "the keys " + ", ".join(f"{'.'.join(f.path)!r} {f.shape}" for f in layout.fields)


def spans(layout: ObservationLayout) -> Iterator[tuple[Field, slice]]:
    """Each field with its channels."""
    start = 0
    for field in layout.fields:
        yield field, slice(start, start := start + field.size)


def nested(parts: Mapping[tuple[str, ...], Any]) -> Any:
    """Values by their fields' paths -> the observation's structure."""
    if () in parts:
        return parts[()]
    return {
        key: nested({path[1:]: part for path, part in parts.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in parts)
    }


def _fields(space: Any, path: tuple[str, ...]) -> Iterator[Field]:
    if _is(space, "Dict"):
        for key, part in space.spaces.items():
            yield from _fields(part, (*path, key))
    elif _is(space, "Box") or _is(space, "MultiBinary"):
        shape = space._shape if hasattr(space, "_shape") else space.shape
        yield Field(path, tuple(map(int, shape)), np.dtype(space.dtype).name)
    else:
        raise InputError(
            f"The policy's observations are {type(space).__name__}, not a Box or a Dict of them."
        )


def _is(space: Any, kind: str) -> bool:
    return any(base.__name__ == kind for base in type(space).__mro__)


def _is_vector(layout: ObservationLayout) -> bool:
    return not layout.is_dict and len(layout.fields[0].shape) == 1
