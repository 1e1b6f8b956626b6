"""From Gymnasium's spaces to ours."""

from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError


class NamedBox(gym.spaces.Box):
    """A vector within ±limit, with a name for each number."""

    def __init__(self, names: Sequence[str], limit: float) -> None:
        super().__init__(-limit, limit, (len(names),), np.float32)
        self.names = tuple(names)


def observation_layout(space: gym.Space) -> ObservationLayout:
    return ObservationLayout(tuple(_fields(space, ())), _names(space))


def _names(space: gym.Space) -> tuple[str, ...] | None:
    return space.names if isinstance(space, NamedBox) else None


def _fields(space: gym.Space, path: tuple[str, ...]) -> Iterator[Field]:
    if isinstance(space, gym.spaces.Dict):
        for key, part in space.items():
            yield from _fields(part, (*path, key))
    elif isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        yield Field(path, tuple(space.shape), np.dtype(space.dtype).name)
    else:
        raise InputError(
            f"Observations must be a Box, a MultiBinary or a Dict of them, not {space}. "
            "gymnasium.wrappers.FlattenObservation turns other spaces into a Box."
        )


def action_spec(space: gym.Space) -> ActionSpec:
    if isinstance(space, gym.spaces.Discrete):
        return ActionSpec(choices=int(space.n), start=int(space.start))
    if isinstance(space, gym.spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return ActionSpec(low=low, high=high, shape=space.shape, names=_names(space))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return ActionSpec.multi(space.nvec, space.start)
    if isinstance(space, gym.spaces.MultiBinary):
        return ActionSpec.multi(np.full(space.shape, 2))
    raise InputError(f"Actions must be Discrete, MultiDiscrete, MultiBinary or a Box, not {space}.")
