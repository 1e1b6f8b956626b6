"""From the files and folders that a user names to one recording."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from tail_dist.episodes.recordings.columns import ColumnSettings, MissingColumns
from tail_dist.episodes.recordings.formats import format_module, format_of
from tail_dist.episodes.recordings.headers import natural_order
from tail_dist.episodes.recordings.recording import (
    Recording,
    as_actions,
    check_size,
    guess_action_spec,
)
from tail_dist.episodes.recordings.streams import read_streams
from tail_dist.episodes.recordings.table import Stream
from tail_dist.episodes.stored import expanded, reading
from tail_dist.errors import InputError

Given = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_recording(given: Given, columns: ColumnSettings | None = None) -> Recording:
    """Episodes in float64, and the spaces as far as the files tell them. Nothing is unpickled."""
    runs: dict[Path, Recording] = {}
    for folder, files in files_by_folder(given).items():
        runs |= _read_folder(folder, files, columns or ColumnSettings())
    return next(iter(runs.values())) if len(runs) == 1 else _together(runs)


def files_by_folder(given: Given) -> dict[Path, list[Path]]:
    """A dataset's or a bag's folder counts as one file."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in map(expanded, [given] if isinstance(given, str | os.PathLike) else given):
        if not path.exists():
            raise InputError(f"There is no recording at {path}.")
        if not (files := [path] if format_of(path) else _files_in(path)):
            raise InputError(
                f"{path} is not a recording. Give a .csv, .parquet, .npz, .hdf5, .bag or .mcap "
                "file, a folder of them, or the folder of a ROS 2 bag or of a Minari or LeRobot "
                "dataset."
            )
        for file in files:
            folders[file.parent] += [file] * (file not in folders[file.parent])
    return folders


@contextmanager
def opened_streams(files: Sequence[Path], settings: ColumnSettings) -> Iterator[list[Stream]]:
    with ExitStack() as stack:
        streams = []
        for file in files:
            name = str(format_of(file))
            with reading(file, f"a recording ({name})"):
                streams += stack.enter_context(format_module(name).streams(file, settings))
        yield streams


def _files_in(folder: Path) -> list[Path]:
    """Without hidden files, and without .txt files, which in a folder are mostly notes."""
    files = []
    entries = folder.iterdir() if folder.is_dir() else ()
    for path in sorted(entries, key=lambda path: natural_order(path.name)):
        if not path.name.startswith((".", "~$")) and path.suffix.lower() != ".txt":
            files += [path] if format_of(path) else _files_in(path)
    return files


def _read_folder(
    folder: Path, files: list[Path], settings: ColumnSettings
) -> dict[Path, Recording]:
    """Files that each hold observations and actions are runs. Else they are one run's streams."""
    runs, lacking = {}, []
    for file in files:
        name = str(format_of(file))
        module = format_module(name)
        try:
            with reading(file, f"a recording ({name})"):
                runs[file] = module.read(file, settings)
        except InputError as error:
            if not isinstance(error.__cause__, MissingColumns) or not files[1:]:
                raise
            lacking.append(error)
    if not lacking:
        return runs
    if runs:
        raise lacking[0]
    with opened_streams(files, settings) as streams, reading(folder, "a recording"):
        return {folder: read_streams(streams, settings, "files")}


def _together(runs: dict[Path, Recording]) -> Recording:
    (first_path, first), *others = runs.items()
    for path, run in others:
        if (fault := _difference(first, run)) is not None:
            raise InputError(f"{first_path} and {path} cannot be one recording: {fault}.")
    episodes = [episode for run in runs.values() for episode in run.episodes]
    check_size(
        sum(episode.steps for episode in episodes),
        0 if first.observations.has_image else first.observations.size,
    )
    spec = first.actions
    if not first.declares_actions:
        spec = guess_action_spec(
            np.concatenate([each.actions.reshape(each.steps, -1) for each in episodes])
        )
        episodes = [replace(each, actions=as_actions(each.actions, spec)) for each in episodes]
    said = defaultdict(list)
    for path, run in runs.items():
        for note in run.notes:
            said[note].append(path.name)
    notes = (
        note if len(names) == len(runs) else f"{', '.join(names)}: {note}"
        for note, names in said.items()
    )
    return replace(first, episodes=episodes, actions=spec, notes=tuple(notes))


def _difference(one: Recording, other: Recording) -> str | None:
    if (sizes := (one.observations.size, other.observations.size))[0] != sizes[1]:
        return f"they have {sizes[0]} and {sizes[1]} channels"
    names = one.observations.names, other.observations.names
    if names[0] and names[1] and names[0] != names[1]:
        pair = next(pair for pair in zip(names[0], names[1], strict=True) if pair[0] != pair[1])
        return f"one has {pair[0]!r} where the other has {pair[1]!r}"
    widths = [run.episodes[0].actions[0].size for run in (one, other)]
    declared = one.declares_actions or other.declares_actions
    if widths[0] != widths[1] or (declared and one.actions != other.actions):
        return f"their actions are {one.actions} and {other.actions}"
    return None
