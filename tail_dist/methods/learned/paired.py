"""The shortcut for a source with no randomness: a replay shows the very state behind each
target observation, so the map is a plain regression."""

from collections.abc import Sequence

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, Transform
from tail_dist.methods.learned.neural import trained
from tail_dist.methods.learned.whitening import moving, regression
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.tail.trainable import Scaling

EXACT, CLOSE = 1e-4, 0.15
"""In deviations. The first is well above float32's rounding."""
MOST_EPISODES = 300


class Pairs:
    def __init__(self, source: Source, episodes: Sequence[Episode]) -> None:
        episodes, self.deviation = episodes[:MOST_EPISODES], source.spread[1]
        replays = source.replay([each.actions for each in episodes], np.random.default_rng(0))
        cut = [each.head(replay.steps) for each, replay in zip(episodes, replays, strict=True)]
        self.shown, self.states = (
            np.concatenate([each.observations for each in side]) for side in (cut, replays)
        )

    def misses(self, transform: Transform) -> np.ndarray:
        """(steps, source channels), in deviations."""
        return np.abs(transform(self.shown) - self.states) / self.deviation

    def exact_map(self) -> AffineMap | None:
        """The simplest affine map that makes no error at all, if there is one."""
        dense = regression(self.shown, self.states)
        if self.misses(dense).max() > EXACT:
            return None
        rows = [self._simplest_row(row, dense) for row in range(dense.outputs)]
        return AffineMap(*map(np.array, zip(*rows, strict=True)))

    def network(self) -> Transform | None:
        """A network through pairs that are one to one, if it holds on a held-out quarter."""
        tables = self.shown, self.states, np.hstack([self.shown, self.states])
        if len({len(np.unique(table.round(9), axis=0)) for table in tables}) > 1:
            return None
        start = regression(self.shown, self.states)
        outputs = Scaling(self.states.mean(axis=0), self.deviation)

        def learn(rows: slice) -> Transform:
            table = np.random.default_rng(0).permutation(np.unique(tables[2][rows], axis=0))[:1000]
            shown, states = map(torch.tensor, np.hsplit(table, [self.shown.shape[1]]))
            unit = torch.tensor(self.deviation)
            return trained(
                start, self.shown, outputs, lambda f: ((f(shown) - states) / unit).square().mean()
            )

        cut = len(self.shown) * 3 // 4
        misses = self.misses(learn(slice(cut)))[cut:]
        return learn(slice(None)) if np.median(misses.max(axis=1)) < CLOSE else None

    def _simplest_row(self, row: int, dense: AffineMap) -> tuple[np.ndarray, float]:
        shown, wanted, units = self.shown, self.states[:, row], np.eye(self.shown.shape[1])
        channels = sorted(range(len(units)), key=lambda channel: channel != row)
        options = [(units[channel], 0.0) for channel in channels[: None if np.ptp(wanted) else 1]]
        options.append((0 * units[0], wanted.mean()))
        for channel in np.array(channels)[moving(shown)[channels]]:
            scale, offset = np.polyfit(shown[:, channel], wanted, 1)
            options += [
                (k * units[channel], b) for b in (0.0, offset) for k in (np.sign(scale), scale)
            ]
        for weight, bias in (*options, (dense.weight[row], 0.0)):
            if np.abs(shown @ weight + bias - wanted).max() <= EXACT * self.deviation[row]:
                return weight, bias
        return dense.weight[row], dense.bias[row]
