"""The states behind each episode's first steps, as replays give them.

Where resets are narrow and the physics alike, they are far more precise than any model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tail_dist.episodes import Episode
from tail_dist.methods.source.dynamics import PRECISION
from tail_dist.methods.source.knowledge import Source

EPISODES, STEPS, REPLAYS = 16, 40, 7
NARROW = 0.05
"""In deviations: the scatter of resets beyond which replays tell less than the model does."""


class Anchors(NamedTuple):
    shown: np.ndarray
    """(steps, target channels)"""
    states: Tensor
    variance: Tensor
    """(steps, smooth) twice: the replays' median, and their scatter about it."""


def anchors_of(source: Source, episodes: Sequence[Episode]) -> Anchors | None:
    """The `episodes` hold their actions as the source takes them."""
    model, rng, shown, replayed = source.dynamics, np.random.default_rng(0), [], []
    if not source.is_live or model.first_covariance.diagonal().mean() > NARROW**2:
        return None
    for episode in [each for each in episodes if each.steps][-EPISODES:]:
        replays = source.replay([episode.actions[:STEPS]] * REPLAYS, rng)
        rows = np.s_[: min(each.steps for each in replays) + 1]
        shown.append(episode.observations[rows])
        replayed.append(np.stack([each.observations[rows] for each in replays]))
    states = model.states(np.concatenate(replayed, axis=1))
    middle = states.median(dim=0).values
    variance = (states - middle).square().quantile(0.68, dim=0) + PRECISION**2
    return Anchors(np.concatenate(shown), middle, variance)
