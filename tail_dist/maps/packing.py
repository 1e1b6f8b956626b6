"""Each operation as JSON and named arrays, for a map's files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np

from tail_dist.episodes import Field
from tail_dist.errors import InputError
from tail_dist.maps.fields import FieldMaps, Part
from tail_dist.maps.frames import FrameMap, frame_arrays, frame_map
from tail_dist.maps.operations import (
    ActionMap,
    AffineMap,
    Chain,
    ChannelMap,
    Clip,
    NeuralMap,
    Operation,
    Recall,
    Wrap,
    operations_of,
)

Arrays = Mapping[str, np.ndarray]
Parts = dict[str, Any]
"""An operation's arrays and plain values, by name."""


class _Kind(NamedTuple):
    operation: type
    pack: Callable[[Any], Parts]
    unpack: Callable[[Parts], Operation]


def packed(chain: Operation | Chain | None, side: str) -> tuple[list[Parts], dict[str, np.ndarray]]:
    """An entry for each operation, and their arrays under `side.number.name`."""
    kinds = {kind.operation: name for name, kind in _KINDS.items()}
    entries, arrays = [], {}
    for number, operation in enumerate(operations_of(chain)):
        if type(operation) not in kinds:
            raise InputError(f"A map that holds a {type(operation).__name__} cannot be saved.")
        entry = {"kind": kinds[type(operation)]}
        for name, part in _KINDS[entry["kind"]].pack(operation).items():
            if isinstance(part, np.ndarray):
                arrays[f"{side}.{number}.{name}"] = part
            elif part is not None:
                entry[name] = part
        entries.append(entry)
    return entries, arrays


def unpacked(entries: Sequence[Parts], arrays: Arrays, side: str) -> Any:
    """The inverse of `packed`. A chain of one comes back as its operation."""
    operations = []
    for number, entry in enumerate(entries):
        if entry["kind"] not in _KINDS:
            raise ValueError(f"it has the unknown operation {entry['kind']!r}")
        operations.append(_KINDS[entry["kind"]].unpack(entry | _under(f"{side}.{number}.", arrays)))
    return operations[0] if len(operations) == 1 else Chain(operations)


def _under(prefix: str, parts: Mapping[str, Any]) -> Parts:
    return {name[len(prefix) :]: part for name, part in parts.items() if name.startswith(prefix)}


def _by_fields(operation: type) -> _Kind:
    names = [field.name for field in fields(operation)]
    return _Kind(
        operation,
        lambda own: {name: getattr(own, name) for name in names},
        lambda parts: operation(**{name: parts[name] for name in names if name in parts}),
    )


def _pack_network(network: NeuralMap) -> Parts:
    layers = {"skip": network.skip} | {f"layers.{at}": own for at, own in enumerate(network.layers)}
    return {f"{at}.{name}": part for at, own in layers.items() for name, part in vars(own).items()}


def _unpack_network(parts: Parts) -> NeuralMap:
    depth = len(_under("layers.", parts)) // 2
    layers = (AffineMap(**_under(f"layers.{at}.", parts)) for at in range(depth))
    return NeuralMap(AffineMap(**_under("skip.", parts)), tuple(layers))


def _pack_frames(frames: FrameMap) -> Parts:
    sides = {"source": frames.source, "target": frames.target}
    images = {side: asdict(Field((), form.shape, form.dtype)) for side, form in sides.items()}
    return images | frame_arrays(frames)


def _unpack_frames(parts: Parts) -> FrameMap:
    sides = parts["source"], parts["target"]
    return frame_map(parts, *(Field((), tuple(own["shape"]), own["dtype"]) for own in sides))


def _pack_fields(maps: FieldMaps) -> Parts:
    parts: Parts = {
        "spans": [[start, stop] for start, stop, _ in maps.parts],
        "inputs": maps.inputs,
    }
    for at, (_, _, frames) in enumerate(maps.parts):
        own = _pack_frames(frames) if frames else {}
        parts |= {f"parts.{at}.{name}": value for name, value in own.items()}
    return parts


def _unpack_fields(parts: Parts) -> FieldMaps:
    def part(at: int, start: int, stop: int) -> Part:
        own = _under(f"parts.{at}.", parts)
        return Part(start, stop, _unpack_frames(own) if own else None)

    return FieldMaps(
        tuple(part(at, *span) for at, span in enumerate(parts["spans"])), parts["inputs"]
    )


_KINDS = {
    "channel": _by_fields(ChannelMap),
    "affine": _by_fields(AffineMap),
    "neural": _Kind(NeuralMap, _pack_network, _unpack_network),
    "frames": _Kind(FrameMap, _pack_frames, _unpack_frames),
    "fields": _Kind(FieldMaps, _pack_fields, _unpack_fields),
    "wrap": _by_fields(Wrap),
    "clip": _by_fields(Clip),
    "recall": _by_fields(Recall),
    "action": _by_fields(ActionMap),
}
