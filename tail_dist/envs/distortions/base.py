"""What every distortion of observations shares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs.spaces import widest_space
from tail_dist.episodes import ObservationLayout
from tail_dist.maps import ChannelMap
from tail_dist.rollout.spaces import observation_layout

ChannelFunction = Callable[[np.ndarray], np.ndarray]


class DistortObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Applies `forward` to an observation's flat channels, and keeps its shape or Dict.

    Values come as float64, or a small scale beside a large offset would lose their digits. A
    distortion that `only_moves` values keeps their dtype, so an image stays an image. The declared
    space has no bounds, since bounds would tell the learner what was done.
    """

    lossy = False
    """Whether the distortion withholds something that no map of one observation can bring back."""

    def __init__(self, env: gym.Env, *, only_moves: bool = False, **arguments: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.ObservationWrapper.__init__(self, env)
        self.inner = self.outer = observation_layout(env.observation_space)
        if not only_moves or len({field.dtype for field in self.inner.fields}) > 1:
            fields = tuple(replace(field, dtype="float64") for field in self.inner.fields)
            self.outer = ObservationLayout(fields)
        self.observation_space = widest_space(self.outer)
        self.size = self.inner.size
        self.forward: ChannelFunction = ChannelMap.identity(self.size)
        self.backward: ChannelFunction = self.forward

    def observation(self, observation: Any) -> Any:
        return self.outer.unflatten(self.sense(self.inner.flatten(observation)))

    def sense(self, channels: np.ndarray) -> np.ndarray:
        return self.forward(channels)
