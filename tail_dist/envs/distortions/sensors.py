"""Faults of a sensor that no undo map can reverse."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation
from tail_dist.errors import InputError
from tail_dist.maps import ChannelMap


class AddNoise(DistortObservation):
    """Add Gaussian noise of one `deviation`, or one for each of `channels`. `reset` seeds it."""

    def __init__(
        self, env: gym.Env, deviation: ArrayLike, channels: Sequence[int] | None = None
    ) -> None:
        super().__init__(env, deviation=deviation, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        self._deviation = np.zeros(self.size)
        self._deviation[chosen] = arguments.one_each(deviation, "deviation", len(chosen))
        if (self._deviation < 0).any():
            raise InputError(f"deviation must be 0 or more, not {deviation!r}.")
        # A stream apart from the environment's, and from that of any noise further in.
        self._stream = 1
        while isinstance(env, gym.Wrapper):
            env, self._stream = env.env, self._stream + isinstance(env, AddNoise)
        self._rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = arguments.generator(seed, self._stream)
        return super().reset(seed=seed, options=options)

    def sense(self, channels: np.ndarray) -> np.ndarray:
        return channels + self._deviation * self._rng.standard_normal(self.size)


class LagObservation(DistortObservation):
    """Show each observation `steps` steps late. The first one stands until the second arrives."""

    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env, only_moves=True, steps=steps)
        late = arguments.whole_number(steps, "steps")
        self.lossy = late > 0
        self._recent: deque[np.ndarray] = deque(maxlen=late + 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._recent.clear()
        return super().reset(seed=seed, options=options)

    def sense(self, channels: np.ndarray) -> np.ndarray:
        self._recent.append(channels)
        return self._recent[0]


class ZeroObservation(DistortObservation):
    """Make `channels` read 0."""

    lossy = True

    def __init__(self, env: gym.Env, channels: Sequence[int]) -> None:
        super().__init__(env, only_moves=True, channels=channels)
        self.forward = silenced = ChannelMap.identity(self.size)
        silenced.scale[arguments.indices(channels, "channels", self.size)] = 0
