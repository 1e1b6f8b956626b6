"""A policy and a stand-in for a robot, which own_robot.yaml names.

`python examples/own_robot.py` does the same through the Python interface.
"""

import gymnasium as gym
import numpy as np

import tail_dist


def balance(observations: np.ndarray) -> np.ndarray:
    """A batch of CartPole observations -> a batch of actions."""
    return (observations @ [0.1, 0.5, 10.0, 2.0] > 0).astype(int)


def open_robot() -> gym.Env:
    """Its driver lists the pole before the cart, and reports angles in degrees."""
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda state: np.concatenate([np.degrees(state[2:]), state[:2]]),
        gym.spaces.Box(-np.inf, np.inf, (4,), np.float32),
    )


if __name__ == "__main__":
    result = tail_dist.adapt(balance, "CartPole-v1", open_robot, target_steps=2000)
    print(result.explain())
