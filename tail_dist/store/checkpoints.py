"""A method's checkpoints, kept by the driver beside the episodes that led to them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes.files import open_npz
from tail_dist.episodes.stored import atomic_path, check_version, reading, to_json
from tail_dist.rollout.ledger import Ledger
from tail_dist.store.folder import CHECKPOINTS, RunFolder
from tail_dist.store.state import CAPS

FORMAT = "tail-dist checkpoint"
VERSION = 1
HEADER = "tail_dist"


class StoredCheckpoints:
    def __init__(self, folder: RunFolder, ledger: Ledger, parameters: Mapping[str, Any]) -> None:
        self._folder, self._ledger = folder, ledger
        # A run whose cap is raised goes on from where it was.
        settings = {key: value for key, value in parameters.items() if key not in CAPS}
        self._settings = hashlib.sha256(to_json(settings).encode()).hexdigest()

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """The latest state that was saved under the same settings."""
        if not (file := self._file(name)).exists():
            return None
        with reading(file, "a checkpoint"), open_npz(file) as arrays:
            state = dict(arrays)
            header = json.loads(state.pop(HEADER).item())
            check_version(header, FORMAT, VERSION)
        if header["settings"] != self._settings:
            return None
        self._ledger.position = header["target_steps"]
        return state

    def save(self, name: str, state: Mapping[str, np.ndarray]) -> None:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "settings": self._settings,
            "target_steps": self._ledger.position,
        }
        arrays: dict[str, Any] = {**state, HEADER: np.array(to_json(header))}
        with atomic_path(self._file(name)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
        self._folder.publish(self._file(name))

    def _file(self, name: str) -> Path:
        return self._folder.path / CHECKPOINTS / f"{name}.npz"
