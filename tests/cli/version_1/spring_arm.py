"""The source and the policy that the stored runs name. Like them, it never changes."""

import gymnasium as gym
import numpy as np
import torch

GOAL = np.array([0.8, -0.4])


class Arm(gym.Env):
    """Two unlike joints on springs. Observes (angle, angle, speed, speed)."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = np.array([0.1, 0.3]) + self.np_random.uniform(-0.1, 0.1, 2)
        self.speeds, self.steps = np.zeros(2), 0
        return np.concatenate([self.angles, self.speeds]), {}

    def step(self, action):
        pull = np.array([2.0, 5.0]) * np.sin(self.angles) + 1 - np.cos(self.angles[::-1])
        push = np.array([4.0, 7.0]) * np.clip(action, -1, 1)
        self.speeds = self.speeds + 0.1 * (push - pull - np.array([0.5, 1.5]) * self.speeds)
        self.angles = self.angles + 0.1 * self.speeds
        self.steps += 1
        reward = -np.abs(self.angles - GOAL).sum()
        return np.concatenate([self.angles, self.speeds]), reward, False, self.steps == 60, {}


reach = torch.nn.Linear(4, 2)
reach.load_state_dict(
    {
        "weight": torch.tensor([[-2, 0, -0.6, 0], [0, -2, 0, -0.6]]),
        "bias": torch.tensor(2 * GOAL),
    }
)
