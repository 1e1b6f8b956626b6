"""Faults of sensors that no map of one observation can reverse."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation, is_robot, layers, robot_of
from tail_dist.envs.spaces import widest_space
from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, Chain, ChannelMap, Recall


class AddNoise(DistortObservation):
    """Add Gaussian noise of one `deviation`, or one for each of `channels`. `reset` seeds it."""

    keeps_terms = True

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
        self._stream = 1 + sum(isinstance(layer, AddNoise) for layer in layers(env))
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
    """Show `channels` `steps` steps late. The first reading stands until the second arrives.

    By default all are late, except for those that a robot's driver computes.
    """

    keeps_terms = True

    def __init__(self, env: gym.Env, steps: int, channels: Sequence[int] | None = None) -> None:
        super().__init__(env, only_moves=True, steps=steps, channels=channels)
        late = arguments.whole_number(steps, "steps")
        self.lossy, self.instant = late > 0, late == 0
        self._late = _sensors(env, channels, self.size)
        self._recent: deque[np.ndarray] = deque(maxlen=late + 1)

    def forget(self) -> None:
        self._recent.clear()

    def sense(self, channels: np.ndarray) -> np.ndarray:
        self._recent.append(channels[self._late])
        channels[self._late] = self._recent[0]
        return channels


class FilterObservation(DistortObservation):
    """Show y = smoothing · (the last y) + (1 − smoothing) · x, which starts at the first x.

    By default all `channels` are filtered, except for those that a robot's driver computes.
    """

    instant, keeps_terms = False, True

    def __init__(
        self, env: gym.Env, smoothing: float, channels: Sequence[int] | None = None
    ) -> None:
        super().__init__(env, smoothing=smoothing, channels=channels)
        self._smoothing = arguments.number(smoothing, "smoothing")
        if not 0 < self._smoothing < 1:
            raise InputError(f"smoothing must lie between 0 and 1, not {smoothing}.")
        self._filtered = _sensors(env, channels, self.size)
        self._last: np.ndarray | None = None
        kept = self._smoothing * np.isin(np.arange(self.size), self._filtered)
        weight = np.hstack([np.eye(self.size), -np.diag(kept)]) / (1 - kept[:, None])
        self.backward = Chain([Recall(1), AffineMap(weight, np.zeros(self.size))])

    def forget(self) -> None:
        self._last = None

    def sense(self, channels: np.ndarray) -> np.ndarray:
        if self._last is not None:
            channels[self._filtered] += self._smoothing * (self._last - channels[self._filtered])
        self._last = channels[self._filtered]
        return channels


class DifferenceObservation(DistortObservation):
    """Make `channels` show the change of `positions` over the last step, divided by `period`."""

    lossy, instant, keeps_terms = True, False, True

    def __init__(
        self, env: gym.Env, channels: Sequence[int], positions: Sequence[int], period: float
    ) -> None:
        super().__init__(env, channels=channels, positions=positions, period=period)
        self._speeds = arguments.indices(channels, "channels", self.size)
        self._positions = arguments.indices(positions, "positions", self.size)
        self._period = arguments.number(period, "period")
        if len(self._positions) != len(self._speeds):
            raise InputError(f"positions must name one for each of {len(self._speeds)} channels.")
        if self._period <= 0:
            raise InputError(f"period must be more than 0, not {period}.")
        self._last: np.ndarray | None = None

    def forget(self) -> None:
        self._last = None

    def sense(self, channels: np.ndarray) -> np.ndarray:
        now = channels[self._positions]
        channels[self._speeds] = 0 if self._last is None else (now - self._last) / self._period
        self._last = now
        return channels


class ZeroObservation(DistortObservation):
    """Make `channels` read 0."""

    lossy = keeps_terms = True

    def __init__(self, env: gym.Env, channels: Sequence[int]) -> None:
        super().__init__(env, only_moves=True, channels=channels)
        self.forward = silenced = ChannelMap.identity(self.size)
        silenced.scale[arguments.indices(channels, "channels", self.size)] = 0


class DeleteObservation(DistortObservation):
    """Leave `channels` out. The rest come as one vector."""

    lossy = True

    def __init__(self, env: gym.Env, channels: Sequence[int]) -> None:
        super().__init__(env, channels=channels)
        is_kept = np.ones(self.size, dtype=bool)
        is_kept[arguments.indices(channels, "channels", self.size)] = False
        if not (count := int(is_kept.sum())):
            raise InputError("At least one channel must remain.")
        self.outer = ObservationLayout.vector(count, "float64")
        self.observation_space = widest_space(self.outer)
        places = (np.cumsum(is_kept) - 1).clip(0)
        self.forward = ChannelMap(
            np.flatnonzero(is_kept), np.ones(count), np.zeros(count), self.size
        )
        self.backward = ChannelMap(places, 1.0 * is_kept, np.zeros(self.size), count)


def _sensors(env: gym.Env, channels: Sequence[int] | None, size: int) -> np.ndarray:
    if channels is None and is_robot(env):
        return robot_of(env).sensor_channels
    return arguments.indices(channels, "channels", size)
