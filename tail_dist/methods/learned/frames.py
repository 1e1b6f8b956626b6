"""Coordinates in which observations have a unit scale."""

from dataclasses import dataclass

import numpy as np

from tail_dist.maps import AffineMap

FAINTEST = 1e-4
"""A direction that moves less than this share of its channels is rounding, not signal."""


@dataclass(frozen=True, eq=False)
class Frame:
    """coordinates = (observation - mean) @ basis"""

    mean: np.ndarray
    basis: np.ndarray
    """(channels, coordinates)"""
    colour: np.ndarray
    """(channels, coordinates), the way back: observation = mean + colour @ coordinates."""

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return (observations - self.mean) @ self.basis

    @classmethod
    def standardising(cls, observations: np.ndarray) -> "Frame":
        """One coordinate a channel. Those of constant channels are 0."""
        live, deviation = moving(observations), observations.std(axis=0)
        basis = np.diag(1 / np.where(live, deviation, np.inf))
        return cls(observations.mean(axis=0), basis, np.diag(live * deviation))

    @classmethod
    def whitening(cls, observations: np.ndarray) -> "Frame":
        """One uncorrelated coordinate for each direction that moves."""
        standard = cls.standardising(observations)
        values = standard(observations)
        variances, axes = np.linalg.eigh(values.T @ values / len(values))
        keep = variances > FAINTEST**2
        axes, spread = axes[:, keep], np.sqrt(variances[keep])
        return cls(standard.mean, standard.basis @ axes / spread, standard.colour @ axes * spread)

    def affine(self, weight: np.ndarray, centre: np.ndarray) -> AffineMap:
        """The map observation -> weight @ coordinates + centre."""
        raw = weight @ self.basis.T
        return AffineMap(raw, centre - raw @ self.mean)

    def regress(self, observations: np.ndarray, values: np.ndarray) -> AffineMap:
        """Least squares from observations to values, within this frame's directions."""
        inputs = np.column_stack([self(observations), np.ones(len(values))])
        solution = np.linalg.lstsq(inputs, values, rcond=None)[0]
        return self.affine(solution[:-1].T, solution[-1])


def moving(observations: np.ndarray) -> np.ndarray:
    """(channels,) which channels vary by more than rounding."""
    return np.ptp(observations, axis=0) > 1e-9 * np.abs(observations).max(axis=0)
