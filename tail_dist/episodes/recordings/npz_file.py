"""npz files: our own, and any whose arrays have the names of a table's columns."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.files import HEADER, open_npz, save_episodes, unpack_episodes
from tail_dist.episodes.recordings.columns import ColumnSettings, Selection, select_columns
from tail_dist.episodes.recordings.recording import (
    Recording,
    as_actions,
    check_size,
    guess_action_spec,
)
from tail_dist.episodes.recordings.table import Table, to_recording
from tail_dist.episodes.spaces import ActionSpec, ObservationLayout
from tail_dist.errors import InputError


def read(path: Path, settings: ColumnSettings) -> Recording:
    with open_npz(path) as arrays:
        if HEADER in arrays:
            return _own_recording(*unpack_episodes(arrays))
        names = list(arrays)
        selection = select_columns(names, settings)
        columns = {at: np.atleast_1d(arrays[names[at]]) for at in selection.positions}
    for at, values in columns.items():
        if values.dtype.kind not in "biuf" and [at] != selection.of("episode"):
            raise InputError(f"The array {names[at]!r} holds {values.dtype}, not numbers.")
    return to_recording(_table(selection, columns))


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


def _table(selection: Selection, columns: dict[int, np.ndarray]) -> Table:
    """Arrays with one entry a row, or with one more observation than actions in each episode."""
    seen, sent = (columns[each[0]].shape for each in (selection.observations, selection.actions))
    is_one_episode = seen[0] == sent[0] + 1
    is_batch = len(seen) == 3 and seen[:2] == (sent[0], sent[1] + 1 if sent[1:] else -1)
    if is_one_episode or (is_batch and not selection.of("episode")):
        count, length = (1, seen[0]) if is_one_episode else seen[:2]
        others = {role: at for role, at in selection.others.items() if role != "step"}
        selection = replace(selection, others=others)
        columns = {
            at: _padded(values[None] if is_one_episode else values, length)
            for at, values in columns.items()
        }
        if not selection.of("episode"):
            at = len(selection.headers)
            columns[at] = np.repeat(np.arange(count), length)
            others = selection.others | {"episode": at}
            selection = replace(selection, headers=[*selection.headers, "episode"], others=others)

    rows = len(columns[selection.observations[0]])
    for at, values in columns.items():
        if len(values) != rows:
            raise InputError(
                f"The array {selection.headers[at]!r} has {len(values)} rows, and the "
                f"observations have {rows}. Each array needs one row a step."
            )
    return Table(selection, columns, lambda row: f"row {row} (counting from 0)")


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """(episodes, length or one less, ...) -> (episodes * length, ...)"""
    if values.shape[1:2] == (length - 1,):
        values = np.concatenate([values, values[:, -1:]], axis=1)
    return values.reshape(-1, *values.shape[2:])
