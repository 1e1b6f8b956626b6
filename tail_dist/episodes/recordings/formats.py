"""Choosing a recording's format from its path."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from tail_dist.episodes.recordings.columns import ColumnSettings
from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.stored import expanded, reading
from tail_dist.errors import InputError

MODULES = {
    "CSV": "csv_file",
    "Parquet": "parquet_file",
    "npz": "npz_file",
    "Minari": "minari_dataset",
}
SUFFIXES = {
    ".csv": "CSV",
    ".tsv": "CSV",
    ".txt": "CSV",
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".npz": "npz",
    ".hdf5": "Minari",
}
FOLDER_MARKS = {
    "meta/info.json": "Parquet",
    "data/metadata.json": "Minari",
    "metadata.json": "Minari",
}


def is_recording(given: str | os.PathLike[str]) -> bool:
    """Whether text means a recording, even a missing one, and not an environment's id."""
    return _format_of(expanded(given)) is not None


def read_recording(given: str | Path, columns: ColumnSettings | None = None) -> Recording:
    """Episodes in float64, and the spaces as far as the file tells them. Nothing is unpickled."""
    path = expanded(given)
    if not path.exists():
        raise InputError(f"There is no recording at {path}.")
    if (name := _format_of(path)) is None:
        raise InputError(
            f"{path} is not a recording. Give a .csv, .parquet or .npz file, or the folder of a "
            "Minari or LeRobot dataset."
        )
    if path.suffix.lower() == ".hdf5" and not (path.parent / "metadata.json").is_file():
        raise InputError(f"{path} is not part of a Minari dataset: it has no metadata.json.")
    module = _module(name)
    with reading(path, f"a recording ({name})"):
        return module.read(path, columns or ColumnSettings())


def recording_writer(given: str | Path) -> Callable[[Recording], None]:
    """Check that a recording can go to a new path, before any step is spent on it."""
    path = expanded(given)
    name = {".csv": "CSV", ".parquet": "Parquet", ".npz": "npz", "": "Minari"}.get(
        path.suffix.lower()
    )
    if name is None:
        raise InputError(
            f"Cannot tell which format {path.name} should have. End it in .csv, .parquet or .npz, "
            "or give a name with no suffix for a Minari dataset."
        )
    if path.exists():
        raise InputError(f"{path} exists, and a recording is never overwritten.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you may write to.")
    return partial(_module(name).write, path)


def write_recording(path: str | Path, recording: Recording) -> None:
    """Write the whole recording or nothing, in the format that the path's suffix names."""
    if not recording.episodes or not all(episode.steps for episode in recording.episodes):
        raise InputError("A recording needs one or more episodes, each of one or more steps.")
    recording_writer(path)(recording)


def _format_of(path: Path) -> str | None:
    if path.is_dir():
        return next((name for mark, name in FOLDER_MARKS.items() if (path / mark).is_file()), None)
    return SUFFIXES.get(path.suffix.lower())


def _module(name: str) -> ModuleType:
    """Each format's library is imported only when it is needed."""
    try:
        return importlib.import_module(f"{__package__}.{MODULES[name]}")
    except ModuleNotFoundError as error:
        if error.name != "minari":
            raise
        raise InputError("Minari datasets need: pip install 'tail-dist[minari]'") from error
