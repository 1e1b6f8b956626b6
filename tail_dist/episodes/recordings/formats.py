"""Choosing a recording's format from its path."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError

MODULES = {
    "CSV": "csv_file",
    "Parquet": "parquet_file",
    "npz": "npz_file",
    "Minari": "minari_dataset",
    "HDF5": "hdf5_file",
    "ROS bag": "bag",
}
SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "CSV"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    ".npz": "npz",
    **dict.fromkeys((".hdf5", ".h5"), "HDF5"),
    **dict.fromkeys((".bag", ".mcap", ".db3"), "ROS bag"),
}
FOLDER_MARKS = {
    "meta/info.json": "Parquet",
    "data/metadata.json": "Minari",
    "metadata.json": "Minari",
    "metadata.yaml": "ROS bag",
}
EXTRAS = {"minari": "minari", "h5py": "hdf5", "rosbags": "ros"}
"""By the library that each installs."""


def is_recording(given: str | os.PathLike[str]) -> bool:
    """Whether text means a recording, even a missing one, and not an environment's id."""
    return format_of(expanded(given)) is not None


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
    return partial(format_module(name).write, path)


def write_recording(path: str | Path, recording: Recording) -> None:
    """Write the whole recording or nothing, in the format that the path's suffix names."""
    if not recording.episodes or not all(episode.steps for episode in recording.episodes):
        raise InputError("A recording needs one or more episodes, each of one or more steps.")
    recording_writer(path)(recording)


def format_of(path: Path) -> str | None:
    if not path.is_dir():
        is_minari = path.name == "main_data.hdf5" and path.with_name("metadata.json").is_file()
        return "Minari" if is_minari else SUFFIXES.get(path.suffix.lower())
    name = next((name for mark, name in FOLDER_MARKS.items() if (path / mark).is_file()), None)
    if name is None or (path / "data").is_dir() or (path / "main_data.hdf5").is_file():
        return name
    # Any logger may leave a file of metadata beside its tables.
    inside = {SUFFIXES.get(suffix) for file in path.iterdir() for suffix in file.suffixes}
    return name if "ROS bag" in inside or not inside & {"CSV", "Parquet"} else None


def format_module(name: str) -> ModuleType:
    """Each format's library is imported only when it is needed."""
    try:
        return importlib.import_module(f"{__package__}.{MODULES[name]}")
    except ModuleNotFoundError as error:
        if (extra := EXTRAS.get(str(error.name).partition(".")[0])) is None:
            raise
        raise InputError(f"A {name} recording needs: pip install 'tail-dist[{extra}]'") from error
