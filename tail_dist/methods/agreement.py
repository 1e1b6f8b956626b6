"""Checking a log's actions against the policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.methods.source.knowledge import Source

MOST_STEPS = 200
AGREES = 0.4
"""The disagreement up to which the policy drove a log, with some noise perhaps."""
ROWS_OFF = (
    "Each row of the log holds the action of the row {}, so the actions were moved by one row "
    "before they were used."
)


def drove(source: Source, undo: UndoMap, log: Sequence[Episode]) -> bool:
    """Whether the policy behind this map sent the log's actions."""
    if not source.problem.policies:
        return False
    bare = (
        _disagreement(source, source.undo_map(source.nothing), log, 0) if source.nothing else np.inf
    )
    own = bare if undo.is_identity else _disagreement(source, undo, log, 0)
    return own < AGREES and (undo.is_identity or own < bare)


def aligned(source: Source, log: Sequence[Episode]) -> tuple[list[Episode], list[str]]:
    """The log with each action beside the observation that it answered, and a note if it moved."""
    if not source.problem.policies or source.nothing is None or max(each.steps for each in log) < 3:
        return list(log), []
    bare = source.undo_map(source.nothing)
    same, late, early = (_disagreement(source, bare, log, shift) for shift in (0, 1, -1))
    if min(late, early) >= min(same / 3, AGREES):
        return list(log), []
    rows, steps = (np.s_[:-1], np.s_[1:]) if late < early else (np.s_[1:], np.s_[:-1])
    moved = [
        replace(
            each, observations=each.observations[rows], actions=each.actions[steps], rewards=None
        )
        for each in log
        if each.steps > 1
    ]
    return moved, [ROWS_OFF.format("before" if late < early else "after")]


def _disagreement(source: Source, undo: UndoMap, log: Sequence[Episode], shift: int) -> float:
    """The mean distance from the policy's actions to those logged `shift` rows on.

    At 1, the log's own typical action would do as well.
    """
    policy, spec, left, pairs = source.problem.policies[0], source.domain.actions, MOST_STEPS, []
    for episode in log:
        running, state = undo.start(), None
        for step, shown in enumerate(episode.observations[: min(left, episode.steps)]):
            chosen, state = policy.act(np.asarray(running.observation(shown), float)[None], state)
            sent = spec.clip(running.action(chosen[0]))
            if 0 <= step + shift < episode.steps:
                pairs.append(spec.encode(np.array([sent, episode.actions[step + shift]])))
        if (left := left - episode.steps) <= 0:
            break
    ours, logged = np.array(pairs).swapaxes(0, 1)
    return float(
        np.abs(ours - logged).mean() / (np.abs(logged - logged.mean(axis=0)).mean() + 1e-9)
    )
