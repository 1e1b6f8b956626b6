"""What the stored formats share: atomic writes, versions, and spaces as JSON."""

import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes.spaces import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError, TailDistError


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell expands `~`. `Path.expanduser` raises on a name like ~runs that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` once it is whole, and is removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except TailDistError as error:
        raise InputError(f"{path}: {error}") from error
    # Parsers raise nearly every type of exception on damaged bytes.
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip()
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from error


def check_version(header: Any, name: str, version: int) -> None:
    """Refuse a header of another format, or of a version after `version`."""
    if not isinstance(header, Mapping) or header.get("format") != name:
        raise InputError(f"This is not a {name} file.")
    if header["version"] > version:
        raise InputError(
            f"This {name} file has version {header['version']}, and this release reads up to "
            f"version {version}. Upgrade tail-dist."
        )


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON. Numbers that it lacks become "inf", "-inf" and "nan", which `float` reads."""
    return json.dumps(_plain(value), indent=indent, ensure_ascii=False, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def layout_from_json(stored: Mapping[str, Any]) -> ObservationLayout:
    """The inverse of `dataclasses.asdict`."""
    fields = tuple(
        Field(tuple(field["path"]), tuple(field["shape"]), np.dtype(field["dtype"]).name)
        for field in stored["fields"]
    )
    names = stored["names"]
    return ObservationLayout(fields, None if names is None else tuple(map(str, names)))


def action_spec_from_json(stored: Mapping[str, Any]) -> ActionSpec:
    """The inverse of `dataclasses.asdict`."""
    low, high = (tuple(map(float, stored[bound])) for bound in ("low", "high"))
    shape = None if stored.get("shape") is None else tuple(stored["shape"])
    names = stored.get("names") and tuple(stored["names"])
    whole = bool(stored.get("whole"))
    return ActionSpec(stored["choices"], stored["start"], low, high, shape, names, whole)
