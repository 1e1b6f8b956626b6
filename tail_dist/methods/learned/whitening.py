"""Coordinates in which observations have a unit scale."""

from dataclasses import dataclass

import numpy as np

from tail_dist.maps import AffineMap

FAINTEST = 1e-4
"""A direction that moves less than this share of its channels is rounding, not signal."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """coordinates = (observation − mean) @ basis, and observation = mean + colour @ coordinates."""

    mean: np.ndarray
    basis: np.ndarray
    colour: np.ndarray

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return (observations - self.mean) @ self.basis

    def affine(self, weight: np.ndarray, centre: np.ndarray) -> AffineMap:
        """The map observation -> weight @ coordinates + centre."""
        raw = weight @ self.basis.T
        return AffineMap(raw, centre - raw @ self.mean)


def standardising(observations: np.ndarray) -> Coordinates:
    """One coordinate a channel. Those of constant channels are 0."""
    live, deviation = moving(observations), observations.std(axis=0)
    basis = np.diag(1 / np.where(live, deviation, np.inf))
    return Coordinates(observations.mean(axis=0), basis, np.diag(live * deviation))


def whitening(observations: np.ndarray) -> Coordinates:
    """One uncorrelated coordinate for each direction that moves."""
    plain = standardising(observations)
    variances, axes = np.linalg.eigh(correlations(observations, observations))
    axes, spread = axes[:, variances > FAINTEST**2], np.sqrt(variances[variances > FAINTEST**2])
    return Coordinates(plain.mean, plain.basis @ axes / spread, plain.colour @ axes * spread)


def regression(observations: np.ndarray, values: np.ndarray) -> AffineMap:
    """Least squares, within the directions that move."""
    white, centre = whitening(observations), values.mean(axis=0)
    return white.affine((values - centre).T @ white(observations) / len(values), centre)


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(left's channels, right's channels), and 0 for a constant one."""
    return standardising(left)(left).T @ standardising(right)(right) / len(left)


def moving(observations: np.ndarray) -> np.ndarray:
    """(channels,) which channels vary by more than rounding."""
    return np.ptp(observations, axis=0) > 1e-9 * np.abs(observations).max(axis=0)
