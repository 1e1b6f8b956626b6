"""The parts of a log that a simulator can answer for, side by side."""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.methods.source.simulators import Simulator

MOST_REPLAYED_STEPS, MOST_WINDOWS = 120, 24


def windows(episodes: Sequence[Episode], simulator: Simulator) -> list[Episode]:
    """The starts of a few episodes for a replay, and pieces from all over them for a model."""
    length, episodes = simulator.window, [episode for episode in episodes if episode.steps]
    if simulator.is_replay:
        heads = [episode.head(length) for episode in episodes]
        taken = np.cumsum([0] + [head.steps for head in heads])
        return heads[: min(int(np.searchsorted(taken, MOST_REPLAYED_STEPS)), MOST_WINDOWS)]
    places = [(each, at) for each in episodes for at in range(0, max(each.steps - 3, 1), length)]
    chosen = np.linspace(0, len(places) - 1, min(len(places), MOST_WINDOWS)).astype(int)
    return [
        Episode(each.observations[at : at + length + 1], each.actions[at : at + length])
        for each, at in (places[row] for row in chosen)
    ]


def side_by_side(episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
    """(T + 1, episodes, channels) readings and (T, episodes, ...) actions.

    After an episode's end its readings are NaN, and its last action is held.
    """
    rows = np.arange(max(episode.steps for episode in episodes) + 1)
    readings = [
        np.where(rows[:, None] > each.steps, np.nan, each.observations[rows.clip(max=each.steps)])
        for each in episodes
    ]
    actions = [each.actions[rows[:-1].clip(max=each.steps - 1)] for each in episodes]
    return np.stack(readings, axis=1), np.stack(actions, axis=1)
