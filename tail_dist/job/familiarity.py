"""Whether an observation could be one of the source's."""

import numpy as np
from scipy.spatial import KDTree

NEIGHBOURS = 100
"""The most that describe the observations round a point."""
NULL_POINTS = 200
FOREIGN = np.array([2, 10])
"""A strangeness above this, by either distance, is no observation's of the source."""


def strangeness(episodes: list[np.ndarray], known: np.ndarray, doubted: np.ndarray) -> np.ndarray:
    """(2,) how far `doubted` lies from the episodes' observations, by each of two distances.

    The unit is the larger of the distance of `known`, a true observation, and the 99th percentile
    of the distances from one half of the episodes to the other.
    """
    cloud, held_out = np.concatenate(episodes), np.concatenate(episodes[1::2])
    held_out = held_out[:: max(len(held_out) // NULL_POINTS, 1)]
    null = np.quantile(_distances(np.concatenate(episodes[::2]), held_out), 0.99, axis=0)
    ordinary, own = _distances(cloud, np.stack([known, doubted]))
    return own / np.maximum(np.maximum(null, ordinary), 1e-9)


def _distances(cloud: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(points, 2): to the nearest neighbour, and Mahalanobis's to the neighbourhood.

    The second sees a broken identity, such as cos² + sin² = 1, however near the neighbours are.
    """
    deviation, size = cloud.std(axis=0), cloud.shape[1]
    varies = deviation > 0
    cloud, points = (one[:, varies] / deviation[varies] for one in (cloud, points))
    count = min(max(20, 4 * size), NEIGHBOURS, len(cloud))
    nearest, neighbours = KDTree(cloud).query(points, range(1, count + 1))
    local = []
    for point, near in zip(points, cloud[neighbours], strict=True):
        covariance = np.atleast_2d(np.cov(near.T))
        covariance += np.eye(len(covariance)) * (covariance.diagonal().mean() / 100 + 1e-6)
        offset = point - near.mean(axis=0)
        local.append(np.sqrt(offset @ np.linalg.solve(covariance, offset)))
    return np.column_stack([nearest[:, 0], local])
