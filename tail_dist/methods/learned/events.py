"""Reaching the events of rare channels, such as a first contact, in the steps that are left."""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.methods.learned.whitening import moving
from tail_dist.methods.source.knowledge import Source

ACTIONS, REHEARSALS = 12, 6


def event_shares(episodes: Sequence[Episode], channels: np.ndarray, steps: int) -> np.ndarray:
    """(channels,) the share of the episodes in whose first steps each one moves."""
    return np.mean([moving(each.observations[: steps + 1, channels]) for each in episodes], axis=0)


def event_probe(
    source: Source, channels: np.ndarray, steps: int, rng: np.random.Generator
) -> np.ndarray | None:
    """The held action under which these channels move most surely in the source, if most do."""
    actions = np.unique([source.probe(1, rng) for _ in range(ACTIONS)], axis=0)
    scripts = [np.repeat(action, steps, axis=0) for action in actions]
    shares = [
        event_shares(source.replay([script] * REHEARSALS, rng), channels, steps).mean()
        for script in scripts
    ]
    return scripts[np.argmax(shares)] if max(shares) > 0.5 else None
