"""Changes to what an action does."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs import arguments
from tail_dist.envs.spaces import map_actions, mapped_action_space
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap
from tail_dist.rollout.spaces import action_spec


class PermuteActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Action i does what action `order[i]` did. With no order, a random one.

    `negate` lists those of the new Box actions that also run the other way, about the middle of
    their range.
    """

    def __init__(
        self,
        env: gym.Env,
        order: Sequence[int] | None = None,
        negate: Sequence[int] | None = None,
        seed: int = 0,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, order=order, negate=negate, seed=seed)
        gym.ActionWrapper.__init__(self, env)
        spec = action_spec(env.action_space)
        index = arguments.ordering(order, spec.size, seed)
        sign = np.ones(spec.size)
        if negate is not None and arguments.numbers(negate, "negate").size:
            sign[arguments.indices(negate, "negate", spec.size)] = -1
        if spec.is_discrete:
            if (sign < 0).any():
                raise InputError("negate is for Box actions, but these are Discrete.")
            self.undo = ActionMap(index + spec.start, start=spec.start).inverse()
        else:
            self.undo = ActionMap(index, sign, (1 - sign) * spec.centre[index])
        self._to_inner = self.undo.inverse()
        self.action_space = mapped_action_space(env.action_space, self.undo)

    def action(self, action: Any) -> Any:
        return map_actions(self._to_inner, action, self.action_space)


class ScaleMass(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Multiply the mass of every link of a MuJoCo body by `factor`."""

    def __init__(self, env: gym.Env, factor: float = 1.1) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, factor=factor)
        gym.Wrapper.__init__(self, env)
        heavier = arguments.number(factor, "factor")
        if heavier <= 0:
            raise InputError(f"factor must be above 0, not {factor}.")
        masses = getattr(getattr(env.unwrapped, "model", None), "body_mass", None)
        if masses is None:
            raise InputError(f"It needs a MuJoCo environment, which {env.unwrapped} is not.")
        masses *= heavier
