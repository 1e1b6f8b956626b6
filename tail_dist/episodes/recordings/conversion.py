"""Between episodes and a table with one row a step."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.recordings.boundaries import Rows, episode_rows
from tail_dist.episodes.recordings.clock import rows_an_action
from tail_dist.episodes.recordings.endings import with_autoreset_rows, with_flagged_ends
from tail_dist.episodes.recordings.recording import (
    Recording,
    as_actions,
    guess_action_spec,
    known_rewards,
    unbounded_box,
)
from tail_dist.episodes.recordings.table import FLAGS, Table
from tail_dist.episodes.spaces import ObservationLayout
from tail_dist.errors import InputError


def to_recording(table: Table) -> Recording:
    selection = table.selection
    table.require(selection.current)
    rows = episode_rows(table)
    logged = table.stacked(selection.observations)[rows.index]
    actions, _ = _channels(table, "actions", table.stacked(selection.actions)[rows.index], rows)
    terminated, truncated = (_flag(table, name, rows) for name in FLAGS)
    flagged = terminated | truncated
    rewards = table.role("reward")
    rewards = None if rewards is None else rewards[rows.index].astype(np.float64)
    idle = np.isnan(actions).all(axis=1)
    rows = with_flagged_ends(rows, flagged, idle)
    rows = with_autoreset_rows(rows, flagged & ~idle, logged, rewards)

    # An episode's last row gives its final observation. Nothing shows what an action there did.
    unused = np.ones(table.rows, bool)
    unused[rows.order[~rows.is_last]] = False
    earlier = sorted({*selection.observations} - {*selection.current})
    table.require(selection.actions + earlier + selection.of(*FLAGS), excused=unused)
    if rows.is_last.all():
        raise InputError(
            " ".join(["It has no steps: an episode needs two or more rows.", *rows.notes])
        )

    observations, names = _channels(table, "observations", logged, rows)
    size = actions.shape[1]
    spec = guess_action_spec(actions[~rows.is_last]) if size == 1 else unbounded_box(size)
    episodes = [
        Episode(
            observations[span],
            as_actions(actions[span][:-1], spec),
            None if rewards is None else known_rewards(rewards[span][:-1]),
            bool(terminated[span][-2:].any()),
            bool(truncated[span][-2:].any()),
        )
        for span in rows.spans
        if span.stop - span.start > 1
    ]
    layout = ObservationLayout.vector(observations.shape[1])
    layout = replace(layout, names=names if selection.names else None)
    notes = [*table.notes, *rows.notes]
    if rows.period and not spec.is_discrete and (held := rows_an_action(episodes)) > 1:
        notes.append(
            f"Each action is held for {held} rows. If the policy ran at that rate, and not at the "
            f"rows', set `columns.rate` to {1 / (held * rows.period):.3g}."
        )
    return Recording(episodes, layout, spec, False, tuple(notes), rows.period)


def _flag(table: Table, name: str, rows: Rows) -> np.ndarray:
    if (values := table.role(name)) is None:
        return np.zeros(len(rows.order), bool)
    return np.nan_to_num(values[rows.index]) != 0


def _channels(
    table: Table, role: str, logged: np.ndarray, rows: Rows
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The logged observations or actions -> (rows, channels), and the channels' names."""
    selection = table.selection
    positions = getattr(selection, role)
    given = selection.names if role == "observations" else None
    headers = dict(
        zip(positions, given or [selection.headers[at] for at in positions], strict=True)
    )
    blocks, names, start = [], [], 0
    for term, found in selection.parts[role]:
        columns = [
            headers[at] if table.width(at) == 1 else f"{headers[at]}[{item}]"
            for at in found
            for item in range(table.width(at))
        ]
        block = logged[:, start : (start := start + len(columns))]
        blocks.append(block if term.is_plain else term.values(block, rows.steps))
        names += term.names(columns, blocks[-1].shape[1])
    is_plain = all(term.is_plain for term, _ in selection.parts[role])
    return logged if is_plain else np.hstack(blocks), tuple(names)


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
