"""npz files: our own, and any whose arrays have the names of a table's columns."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.files import HEADER, open_npz, save_episodes, unpack_episodes
from tail_dist.episodes.recordings.arrays import array_stream, array_table
from tail_dist.episodes.recordings.columns import ColumnSettings, select_columns
from tail_dist.episodes.recordings.joining import table_recording
from tail_dist.episodes.recordings.recording import (
    Recording,
    as_actions,
    check_size,
    guess_action_spec,
)
from tail_dist.episodes.recordings.table import Stream
from tail_dist.episodes.spaces import ActionSpec, ObservationLayout
from tail_dist.errors import InputError


def read(path: Path, settings: ColumnSettings) -> Recording:
    with open_npz(path) as arrays:
        if HEADER in arrays:
            return _own_recording(*unpack_episodes(arrays))
        names = list(arrays)
        selection = select_columns(names, settings)
        columns = {at: np.atleast_1d(arrays[names[at]]) for at in selection.positions}
    return table_recording(array_table(selection, columns))


@contextmanager
def streams(path: Path, settings: ColumnSettings) -> Iterator[list[Stream]]:
    with open_npz(path) as archive:
        arrays = {}
        for name in archive:
            with suppress(ValueError):  # An array of objects, which is never unpickled.
                arrays[name] = np.atleast_1d(archive[name])
    yield [array_stream(path.stem, arrays)]


def write(path: Path, recording: Recording) -> None:
    save_episodes(path, recording.episodes, recording.observations, recording.actions)


def _own_recording(
    episodes: list[Episode], layout: ObservationLayout | None, spec: ActionSpec | None
) -> Recording:
    episodes = [episode for episode in episodes if episode.steps]
    if not episodes:
        raise InputError("It has no steps.")
    channels = episodes[0].observations.shape[1]
    if layout is None or not layout.has_image:
        check_size(0, channels)
    layout = layout or ObservationLayout.vector(channels)
    if spec is not None:
        return Recording(episodes, layout, spec)
    actions = np.concatenate([episode.actions for episode in episodes])
    spec = guess_action_spec(actions.reshape(len(actions), -1))
    episodes = [replace(each, actions=as_actions(each.actions, spec)) for each in episodes]
    return Recording(episodes, layout, spec, declares_actions=False)
