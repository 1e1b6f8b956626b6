"""The loop's state as plain arrays, so that it can go on after a crash."""

import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from tail_dist.episodes.stored import check_version
from tail_dist.methods.problem import Checkpoints

NAME = "tail"
FORMAT = "tail-dist snapshot"
VERSION = 2
EVERY = 10
"""Iterations between snapshots."""


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


class Snapshots:
    """Each part's state becomes JSON, in which every tensor names an array of its own."""

    def __init__(self, store: Checkpoints, parts: Sequence[Stateful]) -> None:
        self._store, self._parts, self._iterations = store, parts, 0

    def restore(self) -> None:
        arrays = self._store.load(NAME)
        if arrays is None:
            return

        def decode(entries: dict[str, Any]) -> Any:
            if "array" in entries:
                return torch.tensor(arrays[entries["array"]])
            # An optimiser numbers its weights, and JSON has only text for keys.
            return {int(key) if key.isdigit() else key: value for key, value in entries.items()}

        header = json.loads(arrays["header"].tobytes(), object_hook=decode)
        check_version(header, FORMAT, VERSION)
        for part, state in zip(self._parts, header["parts"], strict=True):
            part.load_state_dict(state)

    def tick(self) -> None:
        """Call this at the end of each iteration."""
        self._iterations += 1
        if self._iterations % EVERY:
            return
        arrays: dict[str, np.ndarray] = {}

        def encode(tensor: torch.Tensor) -> dict[str, str]:
            name = f"array_{len(arrays)}"
            arrays[name] = tensor.cpu().numpy().copy()
            return {"array": name}

        parts = [part.state_dict() for part in self._parts]
        header = json.dumps({"format": FORMAT, "version": VERSION, "parts": parts}, default=encode)
        self._store.save(NAME, {"header": np.frombuffer(header.encode(), np.uint8), **arrays})
