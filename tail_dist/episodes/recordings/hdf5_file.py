"""HDF5 files: flat as D4RL's, a group an episode as robomimic's, or a group a stream."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from tail_dist.episodes.files import check_bytes
from tail_dist.episodes.recordings.arrays import array_stream, array_table, read_arrays
from tail_dist.episodes.recordings.columns import (
    ColumnSettings,
    MissingColumns,
    Selection,
    select_columns,
)
from tail_dist.episodes.recordings.headers import natural_order
from tail_dist.episodes.recordings.joining import table_recording
from tail_dist.episodes.recordings.recording import Recording
from tail_dist.episodes.recordings.streams import read_streams, time_column
from tail_dist.episodes.recordings.table import FLAGS, Stream, Table
from tail_dist.errors import InputError

EPISODE = re.compile(r"(demo|episode|ep|traj|trajectory|run|rollout)[_-]?\d+")
OBSERVATION_GROUPS = ("obs", "observations", "observation")

Arrays = dict[str, h5py.Dataset]


def read(path: Path, settings: ColumnSettings) -> Recording:
    with h5py.File(path, "r") as file:
        episodes = _episode_groups(file)
        arrays = _arrays(file[episodes[0]] if episodes else file)
        if episodes:
            table = _episodes_table(file, episodes, arrays, settings)
        elif groups := _timed_groups(arrays, settings):
            return read_streams(groups, settings, "groups")
        else:
            table = _table(arrays, _select(arrays, settings), is_one_episode=False)
    selection = table.selection
    if selection.settings.observations != settings.observations and selection.observations[1:]:
        taken = ", ".join(selection.headers[at] for at in selection.observations)
        table = replace(table, notes=(f"Took {taken} for the observations, in that order.",))
    return table_recording(table)


@contextmanager
def streams(path: Path, settings: ColumnSettings) -> Iterator[list[Stream]]:
    """Of a file with a group an episode, the first episode."""
    with h5py.File(path, "r") as file:
        episodes = _episode_groups(file)
        arrays = _arrays(file[episodes[0]] if episodes else file)
        yield _timed_groups(arrays, settings) or [array_stream(path.stem, arrays)]


def _episode_groups(file: h5py.File) -> list[str]:
    for parent in (file.get("data"), file):
        if isinstance(parent, h5py.Group):
            names = sorted(filter(EPISODE.fullmatch, parent), key=natural_order)
            if names and isinstance(parent[names[0]], h5py.Group):
                return [f"{parent.name.rstrip('/')}/{name}" for name in names]
    return []


def _arrays(group: h5py.Group) -> Arrays:
    """Those with rows, other than images."""
    arrays = {}

    def add(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and 1 <= item.ndim <= 3:
            arrays[name] = item

    group.visititems(add)
    return arrays


def _timed_groups(arrays: Arrays, settings: ColumnSettings) -> list[Stream]:
    """The groups with times of their own, if there are two or more."""
    members: dict[str, Arrays] = defaultdict(dict)
    for path, values in arrays.items():
        group, _, name = path.rpartition("/")
        members[group][name] = values
    groups = (array_stream(group, each) for group, each in members.items())
    timed = [group for group in groups if time_column(group, settings) is not None]
    return timed if timed[1:] else []


def _select(arrays: Arrays, settings: ColumnSettings) -> Selection:
    """The observations may be a group, whose arrays then follow one another."""
    try:
        return select_columns(list(arrays), settings)
    except MissingColumns:
        groups = {name.partition("/")[0] for name in arrays if "/" in name}
        group = next((each for each in OBSERVATION_GROUPS if each in groups), None)
        if settings.observations or group is None:
            raise
        return select_columns(list(arrays), replace(settings, observations=group))


def _table(arrays: Arrays, selection: Selection, is_one_episode: bool) -> Table:
    """With a row for each final observation, where `next_obs` or the like holds them."""
    table = array_table(selection, read_arrays(selection, arrays))
    names = {at: f"next_{selection.headers[at]}" for at in selection.current}
    following = {
        at: arrays[name]
        for at, name in names.items()
        if name in arrays and arrays[name].shape == table.columns[at].shape
    }
    if len(following) < len(names):
        return table
    selection, is_last = table.selection, np.arange(table.rows) == table.rows - 1
    if not is_one_episode:
        for flag in (table.role(name) for name in FLAGS):
            is_last |= False if flag is None else flag != 0
        if (labels := table.role("episode")) is not None:
            is_last[:-1] |= labels[1:] != labels[:-1]
    lasts = np.flatnonzero(is_last)
    columns = {}
    for at, values in table.columns.items():
        if at in following:
            final = following[at][-1:] if is_one_episode else following[at][()][lasts]
        elif at in selection.of("episode"):
            final = values[lasts]
        elif at in selection.of("step"):
            final = values[lasts] + 1
        else:
            values, final = values.astype(np.float64), np.array(np.nan)
        columns[at] = np.insert(values, lasts + 1, final, axis=0)
    rows = np.insert(np.arange(table.rows), lasts + 1, lasts)
    return Table(selection, columns, lambda row: table.row_name(rows[row]))


def _episodes_table(
    file: h5py.File, names: list[str], first: Arrays, settings: ColumnSettings
) -> Table:
    """Only an episode's last flags count: robomimic's `dones` marks every step of a success."""
    selection = _select(first, replace(settings, episode=None))
    wanted = [selection.headers[at] for at in selection.positions]
    wanted += [f"next_{name}" for name in wanted if f"next_{name}" in first]
    parts: list[tuple[str, Table]] = []
    size = 0
    for name in names:
        group = file[name]
        try:
            arrays = {each: group.get(each) for each in wanted}
            if missing := [each for each in wanted if arrays[each] is None]:
                raise InputError(f"It has no array {missing[0]!r}.")
            check_bytes(size := size + 8 * sum(each.size for each in arrays.values()))
            if not len(arrays[selection.headers[selection.actions[0]]]):
                continue
            part = _table(arrays, selection, is_one_episode=True)
            for at in selection.positions if parts else ():
                if at in part.columns and part.width(at) != parts[0][1].width(at):
                    raise InputError(
                        f"{selection.headers[at]!r} is not as wide as in {parts[0][0]}."
                    )
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        for at in selection.of(*FLAGS):
            part.columns[at][:-2] = 0
        parts.append((name, part))
    if not parts:
        raise InputError("It has no steps.")

    selection = parts[0][1].selection.without("episode")
    lengths, owners = [part.rows for _, part in parts], [name for name, _ in parts]
    columns = {
        at: np.concatenate([part.columns[at] for _, part in parts]) for at in selection.positions
    }
    labels, starts = np.repeat(np.arange(len(parts)), lengths), np.cumsum([0, *lengths])
    columns[len(selection.headers)] = labels
    return Table(
        selection.with_role("episode", "episode"),
        columns,
        lambda row: f"row {row - starts[labels[row]]} (counting from 0) of {owners[labels[row]]}",
    )
