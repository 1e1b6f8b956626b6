"""Between episodes and a table with one row a step, whatever file the table is in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.recordings.columns import Selection
from tail_dist.episodes.recordings.recording import (
    FORMAT,
    VERSION,
    Recording,
    as_actions,
    check_size,
    guess_action_spec,
    known_rewards,
)
from tail_dist.episodes.spaces import ObservationLayout
from tail_dist.episodes.stored import check_version
from tail_dist.errors import InputError

BLOCK_ROWS = 4096
FLAGS = ("terminated", "truncated")
NO_EPISODES = (
    "It has no column 'episode'. Name the column under `columns.episode` in the config, or set "
    "that to null if the table is one run."
)


@dataclass(frozen=True, eq=False)
class Table:
    selection: Selection
    columns: Mapping[int, np.ndarray]
    """By position: (rows,), or (rows, width) for a list-valued one. An empty cell is NaN."""
    row_name: Callable[[int], str]
    """A row as the user would find it in the file."""

    def __post_init__(self) -> None:
        if not self.rows:
            raise InputError("It has no rows.")
        if "version" in self.selection.others:
            version = np.nan_to_num(self.columns[self.selection.others["version"]]).max()
            check_version({"format": FORMAT, "version": int(version)}, FORMAT, VERSION)

    @property
    def rows(self) -> int:
        return len(self.columns[self.selection.actions[0]])

    def role(self, name: str) -> np.ndarray | None:
        """(rows,) the episode, step, reward or a flag, if the table has it."""
        if (position := self.selection.others.get(name)) is None:
            return None
        if self.columns[position].size != self.rows:
            raise InputError(f"{self.selection.headers[position]!r} must hold one value a row.")
        return self.columns[position].reshape(self.rows)

    def stacked(self, positions: Sequence[int]) -> np.ndarray:
        """(rows, channels)"""
        parts = [self.columns[at].reshape(self.rows, -1) for at in positions]
        width = sum(part.shape[1] for part in parts)
        check_size(self.rows, width)
        stacked = np.empty((self.rows, width))
        # In blocks that fit the cache: at once, each column would sweep the whole of the result.
        for start in range(0, self.rows, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            np.concatenate([part[block] for part in parts], axis=1, out=stacked[block])
        return stacked

    def require(self, positions: Sequence[int], excused: np.ndarray | None = None) -> None:
        """Report the first cell that holds no value, outside the excused rows."""
        faults = []
        for position in positions:
            values = self.columns[position].reshape(self.rows, -1)
            bad = values == "" if values.dtype.kind in "UO" else ~np.isfinite(values)
            if excused is not None:
                bad[excused] = False
            if bad.any():
                row, item = divmod(int(bad.argmax()), bad.shape[1])
                faults.append((row, position, f", item {item}" if bad.shape[1] > 1 else ""))
        if faults:
            row, position, item_name = min(faults)
            raise InputError(
                f"In {self.row_name(row)}, column {self.selection.headers[position]!r}{item_name} "
                "is empty, NaN or infinite."
            )


def to_recording(table: Table) -> Recording:
    selection = table.selection
    table.require(selection.observations)
    order, is_last = episode_rows(table)
    actions = table.stacked(selection.actions)[order]
    flags = [table.role(name) for name in FLAGS]
    terminated, truncated = (
        np.zeros(table.rows, bool) if flag is None else np.nan_to_num(flag[order]) != 0
        for flag in flags
    )
    is_last = _with_flagged_ends(is_last, terminated | truncated, np.isnan(actions).all(axis=1))

    # An episode's last row gives its final observation. Nothing shows what an action there did.
    last_rows = np.arange(table.rows)[order][is_last]
    table.require(selection.actions + selection.of(*FLAGS), excused=last_rows)
    if is_last.all():
        raise InputError("It has no steps: an episode needs two or more rows.")

    observations = table.stacked(selection.observations)[order]
    spec = guess_action_spec(actions[~is_last])
    rewards = table.role("reward")
    rewards = None if rewards is None else rewards[order].astype(np.float64)
    lasts = np.flatnonzero(is_last).tolist()
    episodes = [
        Episode(
            observations[first : last + 1],
            as_actions(actions[first:last], spec),
            None if rewards is None else known_rewards(rewards[first:last]),
            bool(terminated[last - 1 : last + 1].any()),
            bool(truncated[last - 1 : last + 1].any()),
        )
        for first, last in zip([0, *(last + 1 for last in lasts)], lasts, strict=False)
        if last > first
    ]
    layout = replace(ObservationLayout.vector(observations.shape[1]), names=_names(table))
    return Recording(episodes, layout, spec, declares_actions=False)


def episode_rows(table: Table) -> tuple[np.ndarray | slice, np.ndarray]:
    """What puts the rows in order of episode and step, and which of them then end an episode."""
    selection = table.selection
    labels, steps = table.role("episode"), table.role("step")
    if labels is None:
        if not (selection.is_one_run or selection.of(*FLAGS)):
            raise InputError(NO_EPISODES)
        labels = np.zeros(table.rows)
        # Without labels, a step count that starts again is what shows a new episode.
        if steps is not None:
            labels[1:] = np.cumsum(steps[1:] < steps[:-1])
    table.require(selection.of("episode", "step"))

    _, first_rows, codes = np.unique(labels, return_index=True, return_inverse=True)
    if labels.dtype.kind in "UO":
        codes = first_rows[codes]
    order = np.argsort(codes, kind="stable") if steps is None else np.lexsort((steps, codes))
    same = np.diff(codes[order]) == 0
    if steps is None:
        clashes = same & (np.diff(order) != 1)
        fault = "with other episodes between them. Add a column 'step'"
    else:
        clashes = same & (np.diff(steps[order]) == 0)
        fault = "at the same step. Remove one of the rows"
    if clashes.any():
        one, other = (table.row_name(row) for row in order[clashes.argmax() :][:2])
        raise InputError(
            f"One episode is in {one} and {other}, {fault}, or give each episode its own label."
        )
    in_order = bool((np.diff(order) == 1).all())
    return slice(None) if in_order else order, np.append(~same, True)


def _with_flagged_ends(is_last: np.ndarray, flagged: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """A flag ends its episode at its own row, or at the next if that is the final observation."""
    is_last = is_last.copy()
    is_last[1:] |= flagged[:-1] & ~is_last[:-1] & idle[1:]
    is_last |= flagged & idle
    is_last[:-1] |= flagged[:-1] & ~flagged[1:] & ~is_last[1:]
    return is_last


def _names(table: Table) -> tuple[str, ...] | None:
    selection = table.selection
    if selection.names is None:
        return None
    widths = (table.columns[at].size // table.rows for at in selection.observations)
    return tuple(
        name if width == 1 else f"{name}[{item}]"
        for name, width in zip(selection.names, widths, strict=True)
        for item in range(width)
    )


def to_columns(recording: Recording) -> dict[str, np.ndarray]:
    """One row a step and one for each final observation, masked where that has no value."""
    episodes, layout = recording.episodes, recording.observations
    lengths = np.array([episode.steps + 1 for episode in episodes])
    lasts = np.cumsum(lengths) - 1
    is_step = np.ones(lengths.sum(), bool)
    is_step[lasts] = False

    def by_row(values: np.ndarray) -> np.ndarray:
        spread = np.zeros(len(is_step), values.dtype)
        spread[is_step] = values
        return np.ma.array(spread, mask=~is_step | np.isnan(spread))

    columns = numbering(lengths)
    observations = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
    for channel, values in enumerate(observations.T):
        columns[f"obs_{channel}" + (f":{layout.names[channel]}" if layout.names else "")] = values
    actions = as_actions(np.concatenate([each.actions for each in episodes]), recording.actions)
    for number, values in enumerate(actions.reshape(len(actions), -1).T):
        columns[f"action_{number}"] = by_row(values)
    rewards = [np.full(e.steps, np.nan) if e.rewards is None else e.rewards for e in episodes]
    columns["reward"] = by_row(np.concatenate(rewards, dtype=np.float64))
    for name in FLAGS:
        flags = np.zeros(len(is_step), np.int8)
        flags[lasts - 1] = [getattr(episode, name) for episode in episodes]
        columns[name] = by_row(flags[is_step])
    return columns


def numbering(lengths: np.ndarray) -> dict[str, np.ndarray]:
    """The episode and step columns for episodes of these many rows."""
    return {
        "episode": np.repeat(np.arange(len(lengths)), lengths),
        "step": np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths),
    }
