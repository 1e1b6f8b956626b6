"""Do mapped target episodes look like the source's? Calibrated on source against source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.episodes import Episode
from tail_dist.transport import dtw_matrix

WINDOW = 24
"""Episodes are compared in pieces of this many steps, so that a gait's phase does not matter."""
MOST_WINDOWS = 16
MOST_EPISODES = 32
NEAREST = 2
DRAWS = 2000
LARGEST_ASSIGNMENT = 128


@dataclass(frozen=True)
class Comparison:
    """One statistic of some episodes, and the values it takes for as many of the source's own."""

    value: float
    own: np.ndarray

    @property
    def usual(self) -> float:
        return float(self.own.mean())

    def bound(self, quantile: float) -> float:
        return float(np.quantile(self.own, quantile))


class NullDistribution:
    """A policy's episodes in the source, to measure others against."""

    def __init__(
        self,
        reference: Sequence[Episode],
        random: Sequence[Episode],
        features: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.lengths = np.array([episode.steps for episode in reference])
        self._ever_terminates = any(episode.terminated for episode in reference)
        self.reference, self._features = _spread_out(reference, MOST_EPISODES), features
        pieces = [self._windows(episode) for episode in self.reference]
        self._pieces = [window for windows, _ in pieces for window in windows]
        self._starts = np.concatenate([starts for _, starts in pieces])
        self._owners = np.repeat(np.arange(len(pieces)), [len(starts) for _, starts in pieces])
        self._own: dict[int | None, np.ndarray] = {}
        self.random = float(np.mean([self._distance(each) for each in _spread_out(random, 8)]))
        """The distance of random actions."""
        self.random_length = float(np.mean([episode.steps for episode in random]))

    def distance(self, episodes: Sequence[Episode]) -> Comparison:
        """The mean over episodes of the transport distance, a step and channel, in deviations."""
        episodes = _spread_out(_distinct(episodes), MOST_EPISODES)
        rng = np.random.default_rng(0)
        # A short stump of an episode says less than a whole one.
        weights = [1 if each.ended else min(1, each.steps / self.typical) for each in episodes]
        own = [rng.choice(self._own_distances(self._cut(each)), DRAWS) for each in episodes]
        value = np.average([self._distance(each) for each in episodes], weights=weights)
        return Comparison(float(value), np.average(own, weights=weights, axis=0))

    def lifetime(self, episodes: Sequence[Episode]) -> Comparison:
        """The mean length. An episode that we cut gets the length that the source's reach."""
        lengths = []
        for episode in _distinct(episodes):
            longer = self.lengths[self.lengths >= episode.steps]
            lengths.append(episode.steps if episode.ended or not len(longer) else longer.mean())
        own = np.random.default_rng(0).choice(self.lengths, (DRAWS, len(lengths))).mean(axis=1)
        return Comparison(float(np.mean(lengths)), own)

    def is_fall(self, episode: Episode) -> bool:
        """Whether it ended as none of the source's do. Reaching a goal ends an episode too."""
        is_early = episode.steps < self.lengths.min() / 2
        if self._ever_terminates:
            return episode.ended and is_early
        return episode.terminated or (episode.truncated and is_early)

    @property
    def typical(self) -> int:
        return int(np.ceil(self.lengths.mean()))

    def _own_distances(self, cut: int | None) -> np.ndarray:
        if cut not in self._own:
            heads = [episode if cut is None else episode.head(cut) for episode in self.reference]
            others = len(heads) > 1
            self._own[cut] = np.array(
                [self._distance(head, at if others else -1) for at, head in enumerate(heads)]
            )
        return self._own[cut]

    def _cut(self, episode: Episode) -> int | None:
        return None if episode.ended or episode.steps >= self.lengths.max() else episode.steps

    def _distance(self, episode: Episode, leave_out: int = -1) -> float:
        """The transport distance to the nearest few of the source's episodes.

        Not to all of them: where episodes have different goals, any one is far from most. One
        that we cut short is compared with the same part of theirs.
        """
        windows, starts = self._windows(episode)
        kept = self._owners != leave_out
        if self._cut(episode) is not None:
            kept &= self._starts <= starts[-1] + WINDOW // 2
        pieces = [self._pieces[at] for at in np.flatnonzero(kept)]
        if episode.steps < WINDOW and not episode.ended:
            pieces = [piece[: episode.steps + 1] for piece in pieces]
        lengths = np.maximum.outer(list(map(len, windows)), list(map(len, pieces)))
        costs = dtw_matrix(windows, pieces) / lengths / np.sqrt(windows[0].shape[1])
        owners = self._owners[kept]
        distances = [transport_cost(costs[:, owners == owner]) for owner in np.unique(owners)]
        return float(np.mean(np.sort(distances)[:NEAREST]))

    def _windows(self, episode: Episode) -> tuple[list[np.ndarray], np.ndarray]:
        count = int(np.clip(np.ceil(episode.steps / WINDOW), 1, MOST_WINDOWS))
        starts = np.linspace(0, max(0, episode.steps - WINDOW), count).astype(int)
        return [self._features(episode.observations[at : at + WINDOW + 1]) for at in starts], starts


def transport_cost(costs: np.ndarray) -> float:
    """The least mean cost of moving equal shares from the rows to the columns.

    With both repeated to one number, this is an assignment. That spares most runs the import of
    POT, which brings torch and scikit-learn.
    """
    size = math.lcm(*costs.shape)
    if size > LARGEST_ASSIGNMENT:
        import ot

        return float(ot.emd2([], [], np.ascontiguousarray(costs)))
    square = costs.repeat(size // costs.shape[0], axis=0).repeat(size // costs.shape[1], axis=1)
    return float(square[linear_sum_assignment(square)].mean())


def _distinct(episodes: Sequence[Episode]) -> list[Episode]:
    """An exact repeat is no further evidence."""
    return list({each.observations.tobytes(): each for each in episodes if each.steps}.values())


def _spread_out(episodes: Sequence[Episode], most: int) -> list[Episode]:
    chosen = np.linspace(0, len(episodes) - 1, min(most, len(episodes))).astype(int)
    return [episodes[at] for at in chosen]
