"""Maps on disk: a folder with versioned JSON and safetensors, and never a pickle."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tail_dist.episodes.stored import (
    action_spec_from_json,
    atomic_path,
    check_version,
    expanded,
    layout_from_json,
    reading,
    to_json,
)
from tail_dist.errors import InputError
from tail_dist.maps.echoes import Echo
from tail_dist.maps.findings import Findings
from tail_dist.maps.packing import Arrays, packed, unpacked
from tail_dist.maps.undo import UndoMap

FORMAT = "tail-dist map"
VERSION = 2
DESCRIPTION = "map.json"
RUN_SUBFOLDER = "map"


def save_map(undo: UndoMap, folder: str | Path, findings: Findings | None = None) -> None:
    """Write the map into `folder`. If that fails, a map that was there stays whole."""
    folder = Path(folder)
    observing, arrays = packed(undo.transform, "observations")
    acting, action_arrays = packed(undo.action_map, "actions")
    arrays |= action_arrays
    # safetensors writes an array's memory as it lies, whatever its strides.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    digest = hashlib.sha256(weights).hexdigest()
    description = {
        "format": FORMAT,
        "version": VERSION,
        "sha256": digest,
        "source": asdict(undo.source),
        "target": asdict(undo.target),
        "observations": observing,
        "actions": acting,
        "action_space": undo.actions and asdict(undo.actions),
        "echoes": [echo._asdict() for echo in undo.echoes],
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
        if description["version"] == 1:
            description, arrays = _from_version_1(description, arrays)
        space = description["action_space"]
        undo = UndoMap(
            unpacked(description["observations"], arrays, "observations"),
            layout_from_json(description["source"]),
            layout_from_json(description["target"]),
            unpacked(description["actions"], arrays, "actions"),
            tuple(Echo(**echo) for echo in description["echoes"]),
            space and action_spec_from_json(space),
        )
        if undo.start().observation(np.zeros(undo.target.size)).shape != (undo.source.size,):
            raise ValueError(f"its weights do not give the source's {undo.source.size} channels")
        return undo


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


def _from_version_1(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Version 1 held one operation for observations, and at most one for actions."""
    source, target = description["source"], description["target"]
    operation = {
        "kind": description["family"],
        "inputs": layout_from_json(target).size,
        "source": source["fields"][0],
        "target": target["fields"][0],
    }
    acting = description["action_map"]
    chains = {
        "observations": [operation],
        "actions": [{"kind": "action", **acting}] if acting else [],
    }
    renamed = {
        name.replace("actions.", "actions.0.")
        if name.startswith("actions.")
        else f"observations.0.{name}": array
        for name, array in arrays.items()
    }
    return description | chains | {"action_space": None, "echoes": []}, renamed
