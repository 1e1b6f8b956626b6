"""Episodes in a versioned npz file, which holds plain arrays and never a pickle."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.spaces import ActionSpec, ObservationLayout
from tail_dist.episodes.stored import (
    action_spec_from_json,
    atomic_path,
    check_version,
    layout_from_json,
    reading,
    to_json,
)
from tail_dist.errors import InputError

FORMAT = "tail-dist episodes"
VERSION = 1
HEADER = "tail_dist"
"""The array that holds the format, its version and the spaces, as JSON text."""
MAX_BYTES = 16 * 2**30
"""The most that a recording may hold, on disk or unpacked."""


def save_episodes(
    path: str | Path,
    episodes: Sequence[Episode],
    observations: ObservationLayout | None = None,
    actions: ActionSpec | None = None,
) -> None:
    """Write the whole file or nothing. With the spaces, it serves as a recording by itself."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "observations": observations and asdict(observations),
        "actions": actions and asdict(actions),
    }
    arrays: dict[str, Any] = {
        HEADER: np.array(to_json(header)),
        "steps": np.array([episode.steps for episode in episodes], dtype=np.int64),
        "observations": _joined([episode.observations for episode in episodes]),
        "actions": _joined([episode.actions for episode in episodes]),
        "rewards": _joined([each.rewards for each in episodes if each.rewards is not None]),
        "has_rewards": np.array([each.rewards is not None for each in episodes], dtype=bool),
        "terminated": np.array([episode.terminated for episode in episodes], dtype=bool),
        "truncated": np.array([episode.truncated for episode in episodes], dtype=bool),
    }
    with atomic_path(Path(path)) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def load_episodes(path: str | Path) -> list[Episode]:
    with reading(Path(path), "saved episodes"), open_npz(Path(path)) as arrays:
        return unpack_episodes(arrays)[0]


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        yield arrays


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"It holds {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. "
            "A few thousand steps are enough: keep a part of it."
        )


def unpack_episodes(
    arrays: Mapping[str, np.ndarray],
) -> tuple[list[Episode], ObservationLayout | None, ActionSpec | None]:
    """The arrays of a file that `save_episodes` wrote -> what it was given."""
    header = json.loads(arrays[HEADER].item()) if HEADER in arrays else None
    check_version(header, FORMAT, VERSION)
    assert header is not None
    steps, has_rewards = arrays["steps"], arrays["has_rewards"]
    parts = zip(
        _split(arrays["observations"], steps + 1),
        _split(arrays["actions"], steps),
        _split(arrays["rewards"], steps * has_rewards),
        has_rewards,
        arrays["terminated"].tolist(),
        arrays["truncated"].tolist(),
        strict=True,
    )
    episodes = [
        Episode(observations, actions, rewards if known else None, terminated, truncated)
        for observations, actions, rewards, known, terminated, truncated in parts
    ]
    layout = header["observations"] and layout_from_json(header["observations"])
    return episodes, layout, header["actions"] and action_spec_from_json(header["actions"])


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts else np.empty(0)


def _split(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    if len(values) != lengths.sum() or (lengths < 0).any():
        raise ValueError("its episodes' lengths do not add up to the length of its arrays")
    return np.split(values, np.cumsum(lengths))[:-1]
