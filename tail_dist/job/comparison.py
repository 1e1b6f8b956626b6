"""Whether fresh replays of stored episodes come from the target that gave those.

Two measures for each channel, scaled so that above 1 means another target:

- Paths: how far the replays lie from their originals, over how far they lie from each other. This
  is sharp where resets are alike.
- Steps: whether a regression on the stored steps predicts the fresh ones worse than it predicts
  stored steps that it was not fitted to. This holds however wide the resets are.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from tail_dist.episodes import ActionSpec, Episode

ROUNDING = 0.01
"""In deviations: what another machine's arithmetic may change."""
PATH_RATIO = 4.0
FALSE_ALARMS = 1e-3
LEAST_ERROR_RATIO = 1.3
WINDOW = 12
"""The steps of a replay, and of the pieces of stored episodes that it is compared with."""
MOST_WINDOWS = 60
MOST_CHANNELS = 1024
RIDGE = 0.03

Replays = Sequence[tuple[Episode, Sequence[Episode]]]
"""Stored episodes' first steps, each with two replays or more."""


class Comparison:
    def __init__(
        self, stored: Sequence[Episode], alike: Sequence[Episode], actions: ActionSpec
    ) -> None:
        """`alike` are those of `stored` whose requests the replays are drawn from."""
        self._actions = actions
        self._peers = list(alike)[-MOST_WINDOWS // 2 :]
        episodes = list(dict.fromkeys([*self._peers, *stored]))
        # The starts of episodes come first, since they are what a replay is like.
        starts = [(at, n) for n, each in enumerate(episodes) for at in range(0, each.steps, WINDOW)]
        starts = sorted(starts)[:MOST_WINDOWS]
        self._windows = [_window(episodes[n], at) for at, n in starts]
        self._owners = np.array([n for _, n in starts])
        seen = np.concatenate([_channels(each) for each in self._windows])
        self._mean, deviation = seen.mean(axis=0), seen.std(axis=0)
        moves = deviation > 1e-6 * np.maximum(np.abs(self._mean), 1)
        self._deviation = np.where(moves, deviation, 1)
        firsts = [self._scaled(each.head(0))[0] for each in stored[:MOST_WINDOWS]]
        self._start_variance = np.var(firsts, axis=0)

    def variety(self, episode: Episode) -> tuple[float, float]:
        """How much of the target a replay would show: the actions, and the channels that move."""
        used = np.abs(self._actions.encode(episode.actions)).max(axis=0) > 0.1
        return used.sum(), np.minimum(self._scaled(episode).std(axis=0), 0.5).sum()

    def is_exact(self, original: Episode, replay: Episode) -> bool:
        if original.steps != replay.steps:
            return False
        return bool(np.abs(self._scaled(original) - self._scaled(replay)).max() < ROUNDING)

    def difference(self, replays: Replays) -> float:
        return float(np.maximum(self._paths(replays), self._steps(replays)).max())

    def _paths(self, replays: Replays) -> np.ndarray:
        between, within, starts = [], [], []
        for original, some in replays:
            length = min(each.steps for each in (original, *some))
            fresh = np.array([self._scaled(each.head(length)) for each in some])
            misses = (fresh - self._scaled(original.head(length))) ** 2
            between.append(np.median(misses, axis=1).min(axis=0))
            within.append(2 * fresh.var(axis=0, ddof=1).mean(axis=0))
            starts.append(np.ptp(fresh[:, 0], axis=0))
        # A few replays may agree by luck, so no channel counts as steadier than the usual one, nor
        # than its stored resets unless a seed fixes those.
        noise = np.mean(within, axis=0)
        noise = np.maximum(noise, max(float(np.median(noise)), ROUNDING**2))
        if np.max(starts) > ROUNDING:
            noise = np.maximum(noise, 2 * self._start_variance)
        return np.sqrt(np.median(between, axis=0) / noise) / PATH_RATIO

    def _steps(self, replays: Replays) -> np.ndarray:
        """A one-sided t-test on the logarithms of the windows' mean errors."""
        if len(self._peers) < 2:
            return np.zeros_like(self._mean)
        inputs, weights, usual = self._regression
        fresh = [self._transitions(each) for _, some in replays for each in some if each.steps]
        errors = np.array([_log_size(y - _kernel(x, inputs) @ weights) for x, y in fresh])
        freedom = len(errors) + len(usual) - 2
        variance = (len(errors) * errors.var(axis=0) + len(usual) * usual.var(axis=0)) / freedom
        standard_error = np.sqrt(variance * (1 / len(errors) + 1 / len(usual)))
        limit = -stdtrit(freedom, FALSE_ALARMS / len(variance)) * standard_error
        excess = errors.mean(axis=0) - usual.mean(axis=0)
        return excess / np.maximum(limit, np.log(LEAST_ERROR_RATIO))

    @cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Kernel ridge regression of o' − o on (o, a), and its errors at the peers' starts.

        An episode E's errors when it is left out are (K⁻¹[E, E])⁻¹ (K⁻¹ y)[E].
        """
        pairs = [self._transitions(each) for each in self._windows]
        inputs, changes = (np.concatenate(each) for each in zip(*pairs, strict=True))
        owners = np.repeat(self._owners, [each.steps for each in self._windows])
        inverse = np.linalg.inv(_kernel(inputs, inputs) + RIDGE * np.eye(len(inputs)))
        weights = inverse @ changes
        rows = [np.flatnonzero(owners == n) for n in range(len(self._peers))]
        errors = [np.linalg.solve(inverse[np.ix_(at, at)], weights[at])[:WINDOW] for at in rows]
        return inputs, weights, np.array([_log_size(each) for each in errors])

    def _transitions(self, episode: Episode) -> tuple[np.ndarray, np.ndarray]:
        seen = self._scaled(episode)
        return np.c_[seen[:-1], self._actions.encode(episode.actions)], np.diff(seen, axis=0)

    def _scaled(self, episode: Episode) -> np.ndarray:
        return (_channels(episode) - self._mean) / self._deviation


def _window(episode: Episode, at: int) -> Episode:
    return Episode(episode.observations[at : at + WINDOW + 1], episode.actions[at : at + WINDOW])


def _channels(episode: Episode) -> np.ndarray:
    """The observations, or for as many as an image has, a few sums of them with random signs."""
    seen = episode.observations.astype(float)
    if seen.shape[1] <= MOST_CHANNELS:
        return seen
    return seen @ np.random.default_rng(0).choice([-1, 1], (seen.shape[1], 16))


def _kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Constant, linear and Gaussian."""
    products = rows @ columns.T / rows.shape[1]
    distances = np.mean(rows**2, axis=1)[:, None] + np.mean(columns**2, axis=1) - 2 * products
    return 1 + products + 0.1 * np.exp(-distances / 2)


def _log_size(errors: np.ndarray) -> np.ndarray:
    return np.log(np.abs(errors).mean(axis=0) + ROUNDING)
