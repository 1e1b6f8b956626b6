"""The states behind each episode's first steps, as replays give them.

Where resets are narrow and the physics alike, they are far more precise than any model.
"""

from collections.abc import Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tail_dist.episodes import Episode
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.source.dynamics import PRECISION
from tail_dist.methods.source.knowledge import Source

EPISODES, STEPS, REPLAYS = 16, 40, 7
NARROW, ASTRAY = 0.05, 0.5
"""In deviations: the scatter of resets beyond which replays tell less than the model does, and
the distance from them beyond which a start is no reset."""


class Anchors(NamedTuple):
    shown: np.ndarray
    """(steps, target channels)"""
    states: Tensor
    variance: Tensor
    """(steps, smooth) twice: the replays' median, and their scatter about it."""


def anchors_of(source: Source, episodes: Sequence[Episode], fit: Candidate) -> Anchors | None:
    """The `episodes` hold their actions as the source takes them. A log that starts on the move,
    by the `fit` so far, has none."""
    model = source.dynamics
    if not (source.is_live and fit.free.any()) or model.first_covariance.diag().mean() > NARROW**2:
        return None
    firsts = model.states(fit.affine(np.stack([each.observations[0] for each in episodes])))
    is_reset = ((firsts - model.first_mean).square().mean(dim=1) < ASTRAY**2).tolist()
    heads = [each.head(STEPS) for each in compress(episodes, is_reset) if each.steps][-EPISODES:]
    if not heads:
        return None
    scripts = [each.actions for each in heads for _ in range(REPLAYS)]
    replays, shown, replayed = iter(source.replay(scripts, np.random.default_rng(0))), [], []
    for head in heads:
        own = list(islice(replays, REPLAYS))
        rows = np.s_[: min(each.steps for each in own) + 1]
        shown.append(head.observations[rows])
        replayed.append(np.stack([each.observations[rows] for each in own]))
    states = model.states(np.concatenate(replayed, axis=1))
    middle = states.median(dim=0).values
    variance = (states - middle).square().quantile(0.68, dim=0) + PRECISION**2
    return Anchors(np.concatenate(shown), middle, variance)
