"""A cheap robot with known physics, and a way to adapt to it in this process."""

import gymnasium as gym
import numpy as np

import tail_dist
from tail_dist.envs.distortions import distort, truth

QUICK = {"source": {"steps_per_channel": 1500, "updates_per_channel": 100}}
GOAL = np.array([0.8, -0.4])


class Arm(gym.Env):
    """Two unlike joints on springs. Observes (angle, angle, speed, speed)."""

    def __init__(self, strength=1.0):
        self.strength = strength
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = np.array([0.1, 0.3]) + self.np_random.uniform(-0.1, 0.1, 2)
        self.speeds, self.steps = np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        pull = np.array([2.0, 5.0]) * np.sin(self.angles) + 1 - np.cos(self.angles[::-1])
        push = self.strength * np.array([4.0, 7.0]) * np.clip(action, -1, 1)
        self.speeds = self.speeds + 0.1 * (push - pull - np.array([0.5, 1.5]) * self.speeds)
        self.angles = self.angles + 0.1 * self.speeds
        self.steps += 1
        reward = -np.abs(self.angles - GOAL).sum()
        return self.observe(), reward, False, self.steps == 60, {}

    def observe(self):
        return np.concatenate([self.angles, self.speeds])


class TouchingArm(Arm):
    """Also observes two limit switches, the force on a stop, and a constant."""

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float64)

    def observe(self):
        switches = [self.angles[0] > 0.6, self.angles[1] < -0.3]
        return np.concatenate([super().observe(), switches, [max(0, self.speeds[0] - 0.6), 2.0]])


def reach(observations):
    return np.clip(2 * (GOAL - observations[:, :2]) - 0.6 * observations[:, 2:4], -1, 1)


def adapt(policy, source, target, **options):
    options = {"workers": 0, "tracking": False, "progress": False, "auto": QUICK} | options
    return tail_dist.adapt(policy, source, target, **options)


def distorted(*specs, make=Arm):
    return lambda: distort(make(), specs)


def states(make=Arm):
    """What the healthy policy sees."""
    env, seen = make(), []
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        for _ in range(60):
            seen.append(observation)
            observation = env.step(reach(observation[None])[0])[0]
    return np.array(seen)


def worst_error(result, target, make=Arm):
    """The largest channel's root mean square error, in its own units."""
    seen = states(make)
    misses = result.undo(truth(target()).forward(seen)) - seen
    return np.sqrt(np.mean(misses**2, axis=0)).max()


def mean_return(policy, make, episodes=3):
    """Through `predict` and Gymnasium alone, as a user would run it."""
    env, total = make(), 0.0
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            action, _ = policy.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
    return total / episodes


def shown_as(show, space, make=Arm):
    return lambda: gym.wrappers.TransformObservation(make(), show, space)


def box(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
