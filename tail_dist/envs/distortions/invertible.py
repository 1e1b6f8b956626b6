"""Distortions of observations that lose nothing. `channels=None` means all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, ChannelMap, Wrap, inverse

Channels = Sequence[int] | None


class _ChangeChannels(DistortObservation):
    def change(
        self, chosen: np.ndarray, read: np.ndarray, scale: ArrayLike = 1, offset: ArrayLike = 0
    ) -> None:
        """Make the `chosen` channels show scale * (the channels `read`) + offset."""
        self.forward = wires = ChannelMap.identity(self.size)
        wires.index[chosen], wires.scale[chosen], wires.offset[chosen] = read, scale, offset
        self.backward = inverse(wires)


class PermuteObservation(_ChangeChannels):
    """The i-th of `channels` shows what the `order[i]`-th showed. With no order, a random one."""

    def __init__(
        self, env: gym.Env, order: Channels = None, channels: Channels = None, seed: int = 0
    ) -> None:
        super().__init__(env, only_moves=True, order=order, channels=channels, seed=seed)
        chosen = arguments.indices(channels, "channels", self.size)
        self.change(chosen, chosen[arguments.ordering(order, len(chosen), seed)])


class NegateObservation(_ChangeChannels):
    """Flip the sign of `channels`."""

    def __init__(self, env: gym.Env, channels: Channels = None) -> None:
        super().__init__(env, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        self.change(chosen, chosen, scale=-1)


class ScaleObservation(_ChangeChannels):
    """Multiply `channels` by one `factor`, or by one each."""

    def __init__(self, env: gym.Env, factor: ArrayLike, channels: Channels = None) -> None:
        super().__init__(env, factor=factor, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        scale = arguments.one_each(factor, "factor", len(chosen))
        if not scale.all():
            raise InputError('A factor of 0 cannot be undone. The kind "zero" silences a channel.')
        self.change(chosen, chosen, scale=scale)


class OffsetObservation(_ChangeChannels):
    """Add one `amount` to `channels`, or one each."""

    def __init__(self, env: gym.Env, amount: ArrayLike, channels: Channels = None) -> None:
        super().__init__(env, amount=amount, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        self.change(chosen, chosen, offset=arguments.one_each(amount, "amount", len(chosen)))


class RewireObservation(_ChangeChannels):
    """A random permutation, random signs, scales e^U(-2, 2) and offsets N(0, 1)."""

    def __init__(self, env: gym.Env, seed: int = 0) -> None:
        super().__init__(env, seed=seed)
        rng, size = arguments.generator(seed), self.size
        scale = rng.choice([-1, 1], size) * np.exp(rng.uniform(-2, 2, size))
        self.change(np.arange(size), rng.permutation(size), scale, rng.standard_normal(size))


class _CombineChannels(DistortObservation):
    def combine(self, chosen: np.ndarray, matrix: np.ndarray, offset: ArrayLike) -> None:
        """Make the `chosen` channels show matrix @ themselves + offset."""
        weight, bias = np.eye(self.size), np.zeros(self.size)
        weight[np.ix_(chosen, chosen)], bias[chosen] = matrix, offset
        inverse = np.linalg.inv(weight)
        self.forward, self.backward = AffineMap(weight, bias), AffineMap(inverse, -inverse @ bias)


class RotateObservation(_CombineChannels):
    """Rotate two `channels` about the origin, from the first towards the second."""

    def __init__(self, env: gym.Env, degrees: float, channels: Sequence[int] = (0, 1)) -> None:
        super().__init__(env, degrees=degrees, channels=channels)
        angle = np.radians(arguments.number(degrees, "degrees"))
        # Rounded, so that a quarter turn has exact zeros.
        cos, sin = np.round([np.cos(angle), np.sin(angle)], 15)
        pair = arguments.channel_pair(channels, self.size)
        self.combine(pair, np.array([[cos, -sin], [sin, cos]]), 0)


class MultiplyObservation(_CombineChannels):
    """Show `matrix @ channels + offset`, for an invertible matrix given by rows."""

    def __init__(
        self, env: gym.Env, matrix: ArrayLike, offset: ArrayLike = 0, channels: Channels = None
    ) -> None:
        super().__init__(env, matrix=matrix, offset=offset, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        weight, size = arguments.numbers(matrix, "matrix"), len(chosen)
        if weight.shape != (size, size):
            raise InputError(f"matrix must have shape {(size, size)}, not {weight.shape}.")
        if np.linalg.matrix_rank(weight) < size:
            raise InputError("matrix is singular, so it cannot be undone.")
        self.combine(chosen, weight, arguments.one_each(offset, "offset", size))


class MixObservation(_CombineChannels):
    """Q₁ · diag(e^U(-0.7, 0.7)) · Q₂ with random orthogonal Q, and offsets N(0, 1)."""

    def __init__(self, env: gym.Env, seed: int = 0) -> None:
        super().__init__(env, seed=seed)
        rng, size = arguments.generator(seed), self.size
        # The polar factor of a Gaussian matrix is uniform over the orthogonal ones.
        left, _, right = np.linalg.svd(rng.standard_normal((2, size, size)))
        first, second = left @ right
        matrix = first @ np.diag(np.exp(rng.uniform(-0.7, 0.7, size))) @ second
        self.combine(np.arange(size), matrix, rng.standard_normal(size))


class WrapObservation(DistortObservation):
    """Show the angles in `channels` from 0 to 2π. The inverse takes them to lie within ±π."""

    def __init__(self, env: gym.Env, channels: Sequence[int]) -> None:
        super().__init__(env, channels=channels)
        chosen = arguments.indices(channels, "channels", self.size)
        turn = np.full(len(chosen), 2 * np.pi)
        self.forward, self.backward = Wrap(chosen, 0 * turn, turn), Wrap(chosen, -turn / 2, turn)


class WarpObservation(DistortObservation):
    """Bend two `channels` (x, y) smoothly: x += wave(y), and then y += wave(x).

    wave(v) = amplitude · sin(2πv / wavelength). Each half is a shear, so the whole is invertible
    at any amplitude. The defaults suit the grid.
    """

    def __init__(
        self,
        env: gym.Env,
        amplitude: float = 2.0,
        wavelength: float = 10.0,
        channels: Sequence[int] = (0, 1),
    ) -> None:
        super().__init__(env, amplitude=amplitude, wavelength=wavelength, channels=channels)
        x, y = arguments.channel_pair(channels, self.size)
        height = arguments.number(amplitude, "amplitude")
        self.forward = shears = _Shears(x, y, height, arguments.number(wavelength, "wavelength"))
        if shears.wavelength <= 0:
            raise InputError(f"wavelength must be above 0, not {wavelength}.")
        self.backward = replace(shears, first=y, second=x, amplitude=-height)


@dataclass(frozen=True)
class _Shears:
    first: int
    second: int
    amplitude: float
    wavelength: float

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        bent = np.array(channels, dtype=np.float64)
        for moved, by in ((self.first, self.second), (self.second, self.first)):
            bent[..., moved] += self.amplitude * np.sin(2 * np.pi * bent[..., by] / self.wavelength)
        return bent
