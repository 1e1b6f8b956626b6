"""Maps on disk: a folder with versioned JSON and safetensors, and never a pickle."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.stored import (
    atomic_path,
    check_version,
    expanded,
    layout_from_json,
    reading,
    to_json,
)
from tail_dist.errors import InputError
from tail_dist.maps.families import ActionMap, AffineMap, ChannelMap, NeuralMap, Transform
from tail_dist.maps.findings import Findings
from tail_dist.maps.frames import FrameMap, frame_arrays, frame_map
from tail_dist.maps.undo import UndoMap

FORMAT = "tail-dist map"
VERSION = 1
DESCRIPTION = "map.json"
RUN_SUBFOLDER = "map"

Arrays = Mapping[str, np.ndarray]


def save_map(undo: UndoMap, folder: str | Path, findings: Findings | None = None) -> None:
    """Write the map into `folder`. If that fails, a map that was there stays whole."""
    folder = Path(folder)
    family, arrays = _transform_arrays(undo.transform)
    if (actions := undo.action_map) is not None:
        parts = {"index": actions.index, "sign": actions.sign, "offset": actions.offset}
        arrays |= {f"actions.{name}": part for name, part in parts.items() if part is not None}
    # safetensors writes an array's memory as it lies, whatever its strides.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    digest = hashlib.sha256(weights).hexdigest()
    description = {
        "format": FORMAT,
        "version": VERSION,
        "family": family,
        "sha256": digest,
        "source": asdict(undo.source),
        "target": asdict(undo.target),
        "action_map": None if actions is None else {"start": actions.start},
        "findings": asdict(findings or Findings()),
    }
    # The weights are named by their content, so replacing the JSON switches both files at once.
    with atomic_path(folder / _weights_name(digest)) as scratch:
        scratch.write_bytes(weights)
    with atomic_path(folder / DESCRIPTION) as scratch:
        scratch.write_text(to_json(description, indent=2) + "\n", encoding="utf-8")
    for stale in folder.glob(f"map-{'[0-9a-f]' * 12}.safetensors"):
        if stale.name != _weights_name(digest):
            stale.unlink(missing_ok=True)


def load_map(path: str | Path) -> UndoMap:
    """Open a map's folder, either of its files, or the run folder that holds it."""
    file = _find_description(path)
    with reading(file, "a map"):
        description = _read_description(file)
        arrays = _read_weights(file.parent, description["sha256"])
        source, target = (layout_from_json(description[side]) for side in ("source", "target"))
        transform = _transform(description["family"], arrays, source, target)
        if transform(np.zeros(target.size)).shape != (source.size,):
            raise ValueError(f"its weights do not give the source's {source.size} channels")
        action_map = description["action_map"] and ActionMap(
            arrays["actions.index"],
            arrays.get("actions.sign"),
            arrays.get("actions.offset"),
            description["action_map"]["start"],
        )
        return UndoMap(transform, source, target, action_map)


def load_findings(path: str | Path) -> Findings:
    """What was saved beside the map that `load_map(path)` opens."""
    file = _find_description(path)
    with reading(file, "a map"):
        stored = _read_description(file)["findings"]
        return Findings(**{name: _as_tuples(value) for name, value in stored.items()})


def _as_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_tuples, value))
    return float(value) if value in ("inf", "-inf", "nan") else value


def _find_description(given: str | Path) -> Path:
    path = expanded(given)
    if not path.exists():
        raise InputError(f"There is no map or run folder at {path}.")
    if path.is_file() and path.suffix != ".safetensors":
        return path
    folder = path.parent if path.is_file() else path
    for file in (folder / DESCRIPTION, folder / RUN_SUBFOLDER / DESCRIPTION):
        if file.is_file():
            return file
    raise InputError(
        f"{folder} holds no map: it has neither {DESCRIPTION} nor {RUN_SUBFOLDER}/{DESCRIPTION}. "
        "If it is a run folder, the run may not have finished."
    )


def _read_description(file: Path) -> dict[str, Any]:
    description = json.loads(file.read_bytes())
    check_version(description, FORMAT, VERSION)
    return description


def _weights_name(digest: str) -> str:
    return f"map-{bytes.fromhex(digest)[:6].hex()}.safetensors"


def _read_weights(folder: Path, digest: str) -> Arrays:
    file = folder / _weights_name(digest)
    if not file.is_file():
        raise InputError(f"Its weights, {file.name}, are missing. Copy the map's whole folder.")
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != digest:
        raise InputError(f"Its weights, {file.name}, are damaged: their checksum is wrong.")
    return safetensors.numpy.load(weights)


def _transform_arrays(transform: Transform) -> tuple[str, dict[str, np.ndarray]]:
    if isinstance(transform, FrameMap):
        return "frames", frame_arrays(transform)
    if isinstance(transform, ChannelMap):
        return "channel", {name: getattr(transform, name) for name in ("index", "scale", "offset")}
    if isinstance(transform, AffineMap):
        return "affine", _affine_arrays(transform, "")
    arrays = _affine_arrays(transform.skip, "skip.")
    for number, layer in enumerate(transform.layers):
        arrays |= _affine_arrays(layer, f"layers.{number}.")
    return "neural", arrays


def _affine_arrays(affine: AffineMap, prefix: str) -> dict[str, np.ndarray]:
    return {f"{prefix}weight": affine.weight, f"{prefix}bias": affine.bias}


def _transform(
    family: str, arrays: Arrays, source: ObservationLayout, target: ObservationLayout
) -> Transform:
    def affine(prefix: str) -> AffineMap:
        return AffineMap(arrays[f"{prefix}weight"], arrays[f"{prefix}bias"])

    if family == "channel":
        return ChannelMap(arrays["index"], arrays["scale"], arrays["offset"], target.size)
    if family == "affine":
        return affine("")
    if family == "neural":
        depth = sum(name.startswith("layers.") for name in arrays) // 2
        return NeuralMap(affine("skip."), tuple(affine(f"layers.{at}.") for at in range(depth)))
    if family == "frames":
        return frame_map(arrays, source.fields[0], target.fields[0])
    raise ValueError(f"it has the unknown family {family!r}")
