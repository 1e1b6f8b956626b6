"""The source policies, trained by RLlib on first use and cached."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.paper.cases import LOW, MIRRORED, PRETRAINED
from tail_dist.cluster.training import TrainedSource, TrainingSettings, train_source
from tail_dist.policies.loading import load_policy
from tail_dist.policies.protocol import DifferentiablePolicy, Policy
from tail_dist.rollout.spaces import action_spec, observation_layout

MIRRORED_ACTIONS = np.array([2, 3, 0, 1])


@dataclass(frozen=True)
class Sources:
    cache: Path
    pretrained: Path | None
    """The folder that holds the public policies."""

    def trained(self, task: str, name: str) -> TrainedSource:
        return train_source(partial(gym.make, task), TrainingSettings(name), cache=self.cache)

    def policy(self, task: str, name: str) -> Policy:
        if name == MIRRORED:
            return Mirrored(self.policy(task, LOW))
        path = (
            self.pretrained / f"{name}.zip" if task in PRETRAINED else self.trained(task, name).path
        )
        with gym.make(task) as env:
            spaces = observation_layout(env.observation_space), action_spec(env.action_space)
        return load_policy(path, *spaces)


@dataclass(frozen=True)
class Mirrored:
    """A grid policy, reflected in the diagonal."""

    policy: DifferentiablePolicy

    def act(self, observations, state=None, rng=None):
        actions, state = self.policy.act(observations[:, ::-1], state, rng)
        return MIRRORED_ACTIONS[actions], state

    def log_prob(self, observations, actions):
        mirrored = actions.new_tensor(MIRRORED_ACTIONS)[actions]
        return self.policy.log_prob(observations.flip(1), mirrored)
