"""The noise model: how unlikely a log is, given what a hypothesis expects of it."""

from dataclasses import dataclass

import numpy as np

from tail_dist.faults.fault import earlier

DEGREES_OF_FREEDOM = 4
TOLERANCE = 0.12
"""In deviations: the error that sensor noise and a reality gap give from the first step."""
LIVELINESS = 0.5
OWN_GROWTH, SHARED_GROWTH = 0.1, 0.03
"""How much of its own last squared error, and of all channels', a channel may add."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A replay drifts from its log, so each error is judged by the one before it.

        e(t) = (logged(t) − expected(t)) / deviation
        r(t) = e(t) − ρ e(t−1)  ~  Student-t, with the variance
        v(t) = c × (TOLERANCE² (1 − ρ²) + OWN_GROWTH e(t−1)² + SHARED_GROWTH mean(e(t−1)²))

    The deviation and ρ come from the log, so no hypothesis gains by widening them. Each channel's
    c ≥ 1 is the most likely one, so a noisy sensor costs every hypothesis the same.

    `expected` is the mean of some `replays`, (T + 1, replays, episodes, channels). Where they are
    out of step with the log, a fault that only damps them would lower every error. So they must
    also move as much as the log: with m the mean square of a step's change, N rows add

        N × LIVELINESS × log(1 + log(m of the log / m of the replays)²)
    """

    logged: np.ndarray
    """(T + 1, episodes, channels), and NaN past an episode's end."""
    deviation: np.ndarray
    persistence: np.ndarray
    """(channels,) ρ"""

    @classmethod
    def of(cls, logged: np.ndarray, least_deviation: np.ndarray) -> "Likelihood":
        variance = np.nanvar(logged, axis=(0, 1))
        jitter = np.nanmean(np.diff(logged, axis=0) ** 2, axis=(0, 1)) / 2
        variance = np.maximum(variance, least_deviation**2)
        return cls(logged, np.sqrt(variance), 0.8 * (1 - jitter / variance).clip(0, 1) ** 2)

    def residuals(self, replays: np.ndarray) -> np.ndarray:
        """r, for as many steps and episodes as are expected. 0 where the log has none."""
        return self._terms(replays)[0]

    def weights(self, replays: np.ndarray) -> np.ndarray:
        """w, such that Σ w r² / 2 has the loss's gradient in r."""
        residuals, variance, _ = self._terms(replays)
        return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + residuals**2)

    def losses(self, replays: np.ndarray) -> np.ndarray:
        """(channels,) the negative log-likelihood, which is 0 for a perfect match."""
        residuals, variance, is_seen = self._terms(replays)
        fit = (DEGREES_OF_FREEDOM + 1) * np.log1p(residuals**2 / (DEGREES_OF_FREEDOM * variance))
        errors = ((fit + np.log(variance / self._least_variance)) * is_seen).sum(axis=(0, 1)) / 2
        logged = self.logged[: len(replays), None, : replays.shape[2]]
        ours, theirs = (self._motion(each, is_seen) for each in (replays, logged))
        return errors + is_seen.sum() * LIVELINESS * np.log1p(np.log(theirs / ours) ** 2)

    def _motion(self, values: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
        """m, less white noise, which shows as changes that the next step takes back."""
        changes = np.where(is_seen[1:, None], np.diff(values, axis=0), 0)
        taken_back = np.minimum((changes * earlier(changes, 1, 0)).mean(axis=(0, 1, 2)), 0)
        motion = np.maximum((changes**2).mean(axis=(0, 1, 2)) + 2 * taken_back, 0)
        return motion + (TOLERANCE * self.deviation) ** 2

    @property
    def _least_variance(self) -> np.ndarray:
        return TOLERANCE**2 * (1 - self.persistence**2)

    def _terms(self, replays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        expected = replays.mean(axis=1)
        logged = self.logged[: len(expected), : expected.shape[1]]
        is_seen = ~np.isnan(logged[..., :1])
        errors = np.where(is_seen, logged - expected, 0) / self.deviation
        last = earlier(errors, 1, 0)
        residuals, last = (errors - self.persistence * last) * is_seen, last**2
        shared = np.minimum(last, 4).mean(axis=-1, keepdims=True)
        variance = self._least_variance + OWN_GROWTH * last + SHARED_GROWTH * shared
        squares, count = residuals**2 / variance, is_seen.sum()
        widening = np.exp(np.log1p(squares).sum(axis=(0, 1)) / count)
        for _ in range(2):
            robust = (DEGREES_OF_FREEDOM + 1) * squares / (DEGREES_OF_FREEDOM + squares / widening)
            widening = np.maximum(robust.sum(axis=(0, 1)) / count, 1)
        return residuals, widening * variance, is_seen
