"""What every distortion of observations shares."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym
import numpy as np

from tail_dist.envs.spaces import widest_space
from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ChannelMap
from tail_dist.rollout.spaces import observation_layout

if TYPE_CHECKING:
    from tail_dist.envs.robot.env import Robot

ChannelFunction = Callable[[np.ndarray], np.ndarray]


class DistortObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Applies `forward` to an observation's flat channels, and keeps its shape or Dict.

    Values come as float64, or a small scale beside a large offset would lose their digits. A
    distortion that `only_moves` values keeps their dtype, so an image stays an image. The declared
    space has no bounds, since bounds would tell the learner what was done.
    """

    lossy = False
    """Whether the distortion withholds something that no inverse can bring back."""
    instant = True
    """Whether `forward` tells all that is shown, apart from noise."""
    keeps_terms = False
    """Whether a robot's terms stay in their channels and their units."""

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

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.forget()
        return super().reset(seed=seed, options=options)

    def forget(self) -> None:
        """Drop what is remembered of the last episode."""

    def observation(self, observation: Any) -> Any:
        return self.outer.unflatten(self.sense(self.inner.flatten(observation)))

    def sense(self, channels: np.ndarray) -> np.ndarray:
        return self.forward(channels)


def layers(env: gym.Env) -> list[gym.Wrapper]:
    """The wrappers round `env`, from the innermost."""
    return [*layers(env.env), env] if isinstance(env, gym.Wrapper) else []


def is_robot(env: gym.Env) -> bool:
    # By name, since the class needs MuJoCo.
    return any(
        kind.__module__ == "tail_dist.envs.robot.env" for kind in type(env.unwrapped).__mro__
    )


def robot_of(env: gym.Env) -> "Robot":
    """The robot inside `env`, whose terms must still be where its description puts them."""
    if not is_robot(env):
        raise InputError(f"It needs Robot-v0, which {env.unwrapped} is not.")
    if not all(getattr(layer, "keeps_terms", True) for layer in layers(env)):
        raise InputError(
            "It works on the robot's terms, so list it before the distortions that move or "
            "rescale channels."
        )
    return cast("Robot", env.unwrapped)
