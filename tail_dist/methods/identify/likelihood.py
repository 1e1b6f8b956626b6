"""The noise model: how unlikely a log is, given what a hypothesis expects of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from tail_dist.faults.fault import earlier

DEGREES_OF_FREEDOM = 4
TOLERANCE = 0.06
"""In deviations: the error that a reality gap may add in any step."""
RIDGE = (2 * TOLERANCE) ** 2
MOST = 0.6
"""A step counts while this share of the stand-ins is up."""
MEDIAN_SQUARE = 0.455
"""Of a standard normal."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A replay drifts from its log, so each error is judged by the errors before it.

        e(t) = (logged(t) − replayed(t)) / deviation
        r(t) = e(t) − e(t−1) A  ~  Student-t, with the variance c × (v(t) + TOLERANCE²)

    A and v are those of stand-ins: replays that differ as healthy runs do. So a step counts for
    little where they scatter, as when a foot lands, and for nothing once most have fallen. Each
    channel's c ≥ 1 is the most likely one, so a noisy sensor costs every hypothesis the same.

    `replays` are (T + 1, replays, episodes, channels), and NaN after a fall. Their r are averaged,
    each by how near it was a step before. Where all have fallen, the best hypothesis's stand in,
    since without the policy's feedback a fall is no evidence.
    """

    logged: np.ndarray
    """(T + 1, episodes, channels), and NaN where a step does not count."""
    deviation: np.ndarray
    carry: np.ndarray
    """(channels, channels) A"""
    variance: np.ndarray
    """(T + 1, episodes, channels) v + TOLERANCE²"""
    best: np.ndarray
    """The replays of the best hypothesis so far."""

    @classmethod
    def of(
        cls, logged: np.ndarray, least: np.ndarray, stand_ins: np.ndarray, best: np.ndarray
    ) -> Self:
        """`least` is the smallest deviation of each channel."""
        deviation = np.maximum(np.nanstd(logged, axis=(0, 1)), least)
        jitter = np.nanmean(np.diff(logged, axis=0) ** 2, axis=(0, 1)) / 2
        # Where the stand-ins cannot tell, an error lasts about as long as the log's values do.
        lasting = np.diag(0.8 * (1 - jitter / deviation**2).clip(0, 1) ** 2)
        is_kept = np.isfinite(stand_ins[..., :1]).mean(axis=1) > MOST
        logged = np.where(is_kept & np.isfinite(best[..., :1]).any(axis=1), logged, np.nan)

        is_up = np.isfinite(stand_ins[..., :1] + logged[:, None, :, :1])
        count = is_up.sum(axis=1).clip(1)
        mean = np.where(is_up, stand_ins, 0).sum(axis=1) / count
        errors = np.where(is_up, stand_ins - mean[:, None], 0) / deviation
        carry = _carry(errors, is_up, lasting / 2)
        variance = _variance(errors - earlier(errors, 1, 0) @ carry, is_up) + TOLERANCE**2
        return cls(logged, deviation, carry, variance, best)

    @cached_property
    def rows(self) -> int:
        return int(np.isfinite(self.logged[..., 0]).sum())

    def null(self, logs: np.ndarray) -> np.ndarray:
        """(channels,) the loss a step when each of these, like `best`, is taken for the log."""
        losses = []
        for draw in range(logs.shape[1]):
            other = replace(self, logged=logs[:, draw] + 0 * self.logged)
            losses.append(other.losses(np.delete(self.best, draw, axis=1)) / other.rows)
        return np.mean(losses, axis=0)

    def residuals(self, replays: np.ndarray) -> np.ndarray:
        """r, for as many steps and episodes as are replayed. 0 where a step does not count."""
        residuals, is_up = self._averaged(replays)
        spare = self._spares[replays.shape[1] > 1][: len(replays), : replays.shape[2]]
        return np.where(is_up, residuals, spare)

    def weights(self, replays: np.ndarray) -> np.ndarray:
        """w, such that Σ w r² / 2 has the loss's gradient in r."""
        variance, _ = self._widened(residuals := self.residuals(replays))
        return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variance + residuals**2)

    def losses(self, replays: np.ndarray) -> np.ndarray:
        """(channels,) the negative log-likelihood, which is 0 for a perfect match."""
        variance, widths = self._widened(residuals := self.residuals(replays))
        fit = (DEGREES_OF_FREEDOM + 1) * np.log1p(residuals**2 / (DEGREES_OF_FREEDOM * variance))
        return (fit.sum(axis=(0, 1)) + widths) / 2

    @cached_property
    def _spares(self) -> tuple[np.ndarray, np.ndarray]:
        """The best hypothesis's r from one replay, and from all."""
        (one, is_up), (every, _) = self._averaged(self.best[:, :1]), self._averaged(self.best)
        return np.where(is_up, one, every), every

    def _averaged(self, replays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (self.logged[: len(replays), None, : replays.shape[2]] - replays) / self.deviation
        is_up = np.isfinite(errors[..., :1])
        errors = np.where(is_up, errors, 0)
        last = earlier(errors, 1, 0)
        weights = is_up / (RIDGE + np.mean(last**2, axis=-1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True) + 1e-300
        residuals = (weights * errors).sum(axis=1) - (weights * last).sum(axis=1) @ self.carry
        return residuals, is_up.any(axis=1)

    def _widened(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variance of r, and Σ log c."""
        part = np.s_[: len(residuals), : residuals.shape[1]]
        count = np.isfinite(self.logged[part][..., 0]).sum()
        squares = residuals**2 / self.variance[part]
        widening = np.exp(np.log1p(squares).sum(axis=(0, 1)) / count)
        for _ in range(2):
            robust = (DEGREES_OF_FREEDOM + 1) * squares / (DEGREES_OF_FREEDOM + squares / widening)
            widening = np.maximum(robust.sum(axis=(0, 1)) / count, 1)
        return widening * self.variance[part], count * np.log(widening)


def _carry(errors: np.ndarray, is_up: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """A, by ridge regression in which a step of large errors weighs no more than any other."""
    before, after = (each[is_up[1:, ..., 0]] for each in (errors[:-1], errors[1:]))
    weights = 1 / (RIDGE + np.mean(before**2, axis=1))
    weighted = before.T * weights / weights.sum()
    gram = weighted @ before + RIDGE * np.eye(len(prior))
    return np.linalg.solve(gram, weighted @ after + RIDGE * prior)


def _variance(residuals: np.ndarray, is_up: np.ndarray) -> np.ndarray:
    """v, from the median square among the stand-ins, smoothed a little over time."""
    squares = np.sort(np.where(is_up, residuals**2, np.inf), axis=1)
    middle = np.take_along_axis(squares, is_up.sum(axis=1, keepdims=True) // 2, axis=1)[:, 0]
    variance = np.nan_to_num(middle / MEDIAN_SQUARE, posinf=0)
    return (variance + uniform_filter1d(variance, 3, axis=0).clip(0)) / 2
