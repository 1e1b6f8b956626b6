"""Linear policies for the tasks that have no public one, found by the cross-entropy method."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np

ROUNDS, POPULATION, ELITE, STEPS = 60, 64, 12, 300


def linear_policy(task: str, cache: Path) -> Callable[[np.ndarray], np.ndarray]:
    """For a task whose actions lie in −1…1."""
    path = cache / "policies" / f"linear-{task}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(gym.make(task)) as env:
            np.save(path, _trained(env))
    weights = np.load(path)
    return lambda observation: np.clip(observation @ weights, -1, 1)


def _trained(env: gym.Env) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (*env.observation_space.shape, *env.action_space.shape)
    size = int(np.prod(shape))
    mean, covariance = np.zeros(size), np.eye(size)
    for seed in range(ROUNDS):
        tried = rng.multivariate_normal(mean, covariance, POPULATION)
        returns = np.array([_return(env, each.reshape(shape), seed) for each in tried])
        # About the old mean, so that the search stretches along the way that it is going.
        moves = tried[np.argsort(-returns)[:ELITE]] - mean
        mean, covariance = (
            mean + moves.mean(axis=0),
            0.7 * covariance + 0.3 * moves.T @ moves / ELITE,
        )
    return mean.reshape(shape)


def _return(env: gym.Env, weights: np.ndarray, seed: int) -> float:
    observation, total = env.reset(seed=seed)[0], 0.0
    for _ in range(STEPS):
        observation, reward, terminated, *_ = env.step(np.clip(observation @ weights, -1, 1))
        total += float(reward)
        if terminated:
            break
    return total
