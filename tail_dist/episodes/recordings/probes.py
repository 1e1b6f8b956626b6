"""The probe file: a CSV of actions to play, one row a step, with a reset before each episode."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tail_dist.episodes.recordings.boundaries import ordered_rows
from tail_dist.episodes.recordings.columns import ColumnSettings
from tail_dist.episodes.recordings.conversion import numbering
from tail_dist.episodes.recordings.fitting import clipped_share, fit_actions
from tail_dist.episodes.recordings.formats import format_module
from tail_dist.episodes.spaces import ActionSpec
from tail_dist.episodes.stored import expanded, reading


def write_probes(path: str | Path, sequences: Sequence[np.ndarray]) -> None:
    """Each sequence is (steps,) for Discrete actions, or (steps, size) for a Box."""
    columns = numbering(np.array([len(sequence) for sequence in sequences]))
    actions = np.concatenate(sequences)
    for number, values in enumerate(actions.reshape(len(actions), -1).T):
        columns[f"action_{number}"] = values
    format_module("CSV").write_columns(Path(path), columns)


def read_probes(given: str | Path, actions: ActionSpec) -> list[np.ndarray]:
    path = expanded(given)
    with reading(path, "a probe file"):
        table = format_module("CSV").read_table(path, ColumnSettings(), needs_observations=False)
        table.require(table.selection.actions)
        rows = ordered_rows(table)
        values = table.stacked(table.selection.actions)[rows.order]
        probes = [
            fit_actions(values[span], actions, f"Probe {at}") for at, span in enumerate(rows.spans)
        ]
        if not actions.is_discrete:
            clipped_share([values], actions, "It")
        return probes
