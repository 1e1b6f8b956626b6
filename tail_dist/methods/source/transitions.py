"""Episodes as a flat table of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes import ActionSpec, Episode

STRETCH = 12


@dataclass(frozen=True, eq=False)
class Transitions:
    before: np.ndarray
    """(steps, channels)"""
    actions: np.ndarray
    """(steps, size), encoded."""
    after: np.ndarray
    """(steps, channels)"""
    firsts: np.ndarray
    """(episodes, channels): the first observations."""
    stretch: np.ndarray
    """(steps,) a number that up to `STRETCH` successive steps of an episode share."""

    @classmethod
    def of(cls, episodes: Sequence[Episode], actions: ActionSpec) -> "Transitions":
        return cls(
            np.concatenate([episode.observations[:-1] for episode in episodes]),
            actions.encode(np.concatenate([episode.actions for episode in episodes])),
            np.concatenate([episode.observations[1:] for episode in episodes]),
            np.stack([episode.observations[0] for episode in episodes]),
            np.concatenate([np.arange(each.steps) % STRETCH == 0 for each in episodes]).cumsum(),
        )

    def __len__(self) -> int:
        return len(self.before)

    @property
    def observations(self) -> np.ndarray:
        """(steps + episodes, channels): every observation once."""
        return np.concatenate([self.firsts, self.after])

    def take(self, rows: np.ndarray) -> "Transitions":
        parts = self.before[rows], self.actions[rows], self.after[rows]
        return Transitions(*parts, self.firsts, self.stretch[rows])

    def in_stretches(self, steps: int) -> "Transitions":
        """Like `thinned`, but it keeps or drops each stretch whole."""
        turn = np.random.default_rng(0).permutation(self.stretch.max() + 1)[self.stretch]
        kept = self.take(np.sort(turn.argsort(kind="stable")[:steps]))
        return replace(kept, firsts=self.thinned(steps).firsts)

    def thinned(self, steps: int) -> "Transitions":
        """At most `steps` rows. Drawn at random, as a stride could lock on to a gait."""
        rng = np.random.default_rng(0)
        rows, starts = (
            np.sort(rng.choice(count, min(count, steps), replace=False))
            for count in (len(self), len(self.firsts))
        )
        return replace(self.take(rows), firsts=self.firsts[starts])
