"""The shortcut for a source with no randomness: a replay shows the very state behind each
target observation, so the map is a plain regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, Transform
from tail_dist.methods.learned.fitting import simplest_form
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.source.knowledge import Source

EXACT = 1e-4
"""In deviations. Well above float32's rounding, and well below any real distortion."""
MOST_EPISODES = 300


@dataclass(frozen=True, eq=False)
class Pairs:
    shown: np.ndarray
    """(steps, target channels)"""
    states: np.ndarray
    """(steps, source channels)"""
    deviation: np.ndarray

    @classmethod
    def of(cls, source: Source, episodes: Sequence[Episode]) -> "Pairs":
        episodes = episodes[:MOST_EPISODES]
        replays = source.replay([each.actions for each in episodes], np.random.default_rng(0))
        shown = [
            episode.observations[: replay.steps + 1]
            for episode, replay in zip(episodes, replays, strict=True)
        ]
        states = [replay.observations for replay in replays]
        return cls(np.concatenate(shown), np.concatenate(states), source.spread[1])

    def misses(self, transform: Transform) -> np.ndarray:
        """(steps, source channels), in deviations."""
        return np.abs(transform(self.shown) - self.states) / self.deviation

    @property
    def is_one_to_one(self) -> bool:
        tables = self.shown, self.states, np.hstack([self.shown, self.states])
        return len({len(np.unique(table.round(9), axis=0)) for table in tables}) == 1

    def regression(self) -> AffineMap:
        return Frame.whitening(self.shown).regress(self.shown, self.states)


def exact_map(pairs: Pairs) -> Transform | None:
    """The simplest affine map that makes no error at all, if there is one."""
    dense = pairs.regression()
    if pairs.misses(dense).max() > EXACT:
        return None
    rows = [_simplest_row(pairs, row, dense) for row in range(len(dense.bias))]
    return simplest_form(AffineMap(*map(np.array, zip(*rows, strict=True))))


def _simplest_row(pairs: Pairs, row: int, dense: AffineMap) -> tuple[np.ndarray, float]:
    shown, wanted = pairs.shown, pairs.states[:, row]
    units = np.eye(shown.shape[1])
    channels = sorted(range(len(units)), key=lambda channel: channel != row)
    options = [(units[channel], 0.0) for channel in channels[: None if np.ptp(wanted) else 1]]
    options.append((0 * units[0], wanted.mean()))
    for channel in (channel for channel in channels if moving(shown[:, [channel]])[0]):
        scale, offset = np.polyfit(shown[:, channel], wanted, 1)
        options += [
            (np.sign(scale) * units[channel], 0.0),
            (scale * units[channel], 0.0),
            (np.sign(scale) * units[channel], offset),
            (scale * units[channel], offset),
        ]
    options.append((dense.weight[row], 0.0))
    for weight, bias in options:
        if np.abs(shown @ weight + bias - wanted).max() <= EXACT * pairs.deviation[row]:
            return weight, bias
    return dense.weight[row], dense.bias[row]
