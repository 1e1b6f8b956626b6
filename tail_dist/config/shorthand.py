"""Spelling out a config's short forms, and making its paths absolute."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from tail_dist.episodes.recordings import is_recording
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.store.locations import is_uri
from tail_dist.store.redaction import VARIABLE

REFERENCE = re.compile(r"(.+\.py|[\w.]{2,}):[A-Za-z_][\w.]*")
"""module:name or file.py:name. A Gymnasium id has a hyphen before its version."""
PATH_KEYS = ("path", "normalize", "robot", "recording", "import_from")
CODE_KEYS = ("id", "factory", "attribute", "masks")
WAYS = ("id", "factory", "robot", "recording", "python")
"""The keys that name an environment."""


def spelled_out(data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths start from `folder`. What is already spelled out stays as it is."""
    data = dict(data)
    if isinstance(policy := data.get("policy"), list | tuple):
        data["policy"] = [policy_entry(each, folder) for each in policy]
    elif policy is not None:
        data["policy"] = policy_entry(policy, folder)
    for key in ("source", "target"):
        if data.get(key) is not None:
            data[key] = environment_entry(data[key], folder)
    source, target = data.get("source") or {}, data.get("target") or {}
    if source.get("robot") and target and not any(map(target.get, WAYS)):
        data["target"] = _with_scene_anchored(target, folder)
    if type(data.get("out")) in (int, float):
        data["out"] = str(data["out"])
    for key in ("out", "cache"):
        if _is_text(data.get(key)) and not is_uri(data[key]):
            data[key] = absolute(data[key], folder)
    return data


def policy_entry(value: Any, folder: Path) -> dict[str, Any]:
    _refuse_bare_script(value)
    if isinstance(value, str) and REFERENCE.fullmatch(value):
        value = {"attribute": value}
    elif not isinstance(value, Mapping):
        value = {"path" if _is_text(value) else "python": value}
    return _anchored(value, folder)


def environment_entry(value: Any, folder: Path) -> dict[str, Any]:
    _refuse_bare_script(value)
    if not isinstance(value, Mapping):
        value = {_kind_of_environment(value, folder): value}
    entry = _anchored(value, folder)
    return _with_scene_anchored(entry, folder) if entry.get("robot") else entry


def _with_scene_anchored(entry: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    args = entry.get("args")
    scene = args.get("scene") if isinstance(args, Mapping) else None
    if args and _is_text(scene) and not VARIABLE.match(str(scene)):
        return {**entry, "args": {**args, "scene": absolute(args["scene"], folder)}}
    return dict(entry)


def is_yaml(value: Any) -> bool:
    return _is_text(value) and Path(value).suffix.lower() in (".yaml", ".yml")


def absolute(path: str | os.PathLike[str], folder: Path) -> str:
    return os.path.normpath(folder.absolute() / expanded(path))


def _kind_of_environment(value: Any, folder: Path) -> str:
    if is_yaml(value):
        return "robot"
    if not isinstance(value, str):
        return "recording" if _is_text(value) or _are_paths(value) else "python"
    if value in gym.registry:
        return "id"
    if REFERENCE.fullmatch(value):
        return "factory"
    path = Path(absolute(value, folder))
    is_path = path.exists() or is_recording(path) or value.startswith((".", "/", "~"))
    return "recording" if is_path else "id"


def _anchored(entry: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    entry = dict(entry)
    for key in PATH_KEYS:
        if _is_text(entry.get(key)):
            entry[key] = absolute(entry[key], folder)
    if _are_paths(entry.get("recording")):
        entry["recording"] = [absolute(each, folder) for each in entry["recording"]]
    for key in CODE_KEYS:
        if not isinstance(entry.get(key), str):
            continue
        module, _, name = entry[key].rpartition(":")
        package = module.partition(".")[0]
        if module.endswith(".py"):
            file = Path(absolute(module, folder))
            if "." in file.stem:
                raise InputError(f"Python cannot import {file}: rename it without the extra dot.")
            entry |= {key: f"{file.stem}:{name}", "import_from": str(file.parent)}
        elif package not in ("", "tail_dist") and module_file(folder, module):
            entry.setdefault("import_from", absolute(".", folder))
    return entry


def module_file(folder: Path, module: str) -> Path | None:
    path = folder.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", Path(f"{path}.py"))), None)


def _refuse_bare_script(value: Any) -> None:
    if _is_text(value) and Path(value).suffix == ".py":
        raise InputError(f"Say what to take from {value}, as in {value}:NAME.")


def _are_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_text, value))


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
