"""Changes to what an action does."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from tail_dist.envs import arguments
from tail_dist.envs.distortions.base import DistortObservation, is_robot, layers, robot_of
from tail_dist.envs.spaces import map_actions, mapped_action_space
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap, AffineMap, Chain, ChannelMap, Echo, Recall, inverse
from tail_dist.rollout.spaces import action_spec


class PermuteActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Action i does what action `order[i]` did. With no order, a random one.

    `negate` lists those of the new Box actions that also run the other way, about the middle of
    their range.
    """

    keeps_terms = False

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


class DistortActions(DistortObservation):
    """Turns each action into what the motors get, with `act`. `actions=None` means all of them.

    Like a driver, it clips the action to the declared range before anything else. A robot's last
    action shows what was sent, and not what the motors got.
    """

    keeps_terms = True
    clips_actions = True
    undo: ActionMap | Chain | None = None
    """From the policy's actions to those that have their effect."""

    def __init__(self, env: gym.Env, **given: Any) -> None:
        super().__init__(env, only_moves=not is_robot(env), **given)
        self.actions = action_spec(env.action_space)
        self.robot = robot_of(env) if is_robot(env) else None
        self.echo = np.arange(0)
        """The channels that show the last action."""
        if self.robot is not None:
            self.echo = self.robot.terms.get("last_action", self.echo)
            self.robot.clips_actions = False
        inside = [layer for layer in layers(env) if isinstance(layer, DistortActions)]
        for layer in inside:
            layer.clips_actions = False
        self._clips_output = not inside and self.robot is None
        self.forget()

    def forget(self) -> None:
        self._sent = np.zeros(self.actions.size)

    def step(self, action: Any) -> Any:
        if self.actions.is_discrete:
            return super().step(self.act(action))
        self._sent = self._clipped(np.array(action, dtype=np.float64).ravel(), self.clips_actions)
        applied = self._clipped(self.act(self._sent), self._clips_output)
        dtype = np.float64 if self.robot else self.action_space.dtype
        return super().step(applied.reshape(np.shape(action)).astype(dtype))

    def act(self, action: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def sense(self, channels: np.ndarray) -> np.ndarray:
        shown = self.forward(channels)
        if self.robot is not None and self.echo.size:
            shown[self.echo] = self.robot.scales[self.echo] * self._sent
        return shown

    @property
    def echoes(self) -> list[Echo]:
        scales = self.robot.scales[self.echo].tolist() if self.robot else []
        return [Echo(int(self.echo[at]), at, scale=scale) for at, scale in enumerate(scales)]

    def chosen(self, actions: Sequence[int] | None) -> np.ndarray:
        if self.actions.is_discrete:
            raise InputError("It is for Box actions, but these are Discrete.")
        return arguments.indices(actions, "actions", self.actions.size)

    def _clipped(self, action: np.ndarray, is_wanted: bool) -> np.ndarray:
        return action.clip(self.actions.low, self.actions.high) if is_wanted else action


class RewireActions(DistortActions):
    def rewire(self, motors: ChannelMap, sensors: ChannelMap | None = None) -> None:
        """Make the motors get `motors(action)`, and the channels show `sensors(channels)`."""
        self._motors, sent = motors, inverse(motors)
        self.undo = ActionMap(sent.index, sent.scale, sent.offset)
        sensors = sensors or ChannelMap.identity(self.size)
        if self.robot is not None and (echo := self.echo).size:
            units = self.robot.scales[echo]
            sensors.index[echo], sensors.offset[echo] = echo[sent.index], units * sent.offset
            sensors.scale[echo] = sent.scale * units / units[sent.index]
        self.forward, self.backward = sensors, inverse(sensors)

    def act(self, action: np.ndarray) -> np.ndarray:
        return self._motors(action)


class ScaleActions(RewireActions):
    """Multiply `actions` by one `factor`, or by one each."""

    def __init__(
        self, env: gym.Env, factor: ArrayLike, actions: Sequence[int] | None = None
    ) -> None:
        super().__init__(env, factor=factor, actions=actions)
        chosen, motors = self.chosen(actions), ChannelMap.identity(self.actions.size)
        motors.scale[chosen] = arguments.one_each(factor, "factor", len(chosen))
        if not motors.scale.all():
            raise InputError("A factor of 0 cannot be undone.")
        self.rewire(motors)


class OffsetActions(RewireActions):
    """Add one `amount` to `actions`, or one each."""

    def __init__(
        self, env: gym.Env, amount: ArrayLike, actions: Sequence[int] | None = None
    ) -> None:
        super().__init__(env, amount=amount, actions=actions)
        chosen, motors = self.chosen(actions), ChannelMap.identity(self.actions.size)
        motors.offset[chosen] = arguments.one_each(amount, "amount", len(chosen))
        self.rewire(motors)


class RelativeActions(DistortActions):
    """Add `factor` times the latest of `channels` to `actions`, one channel to each.

    On a robot the channels are by default the joints' angles, and the factor is then in radians
    of target for a radian of angle: 1 makes targets start from the present pose.
    """

    def __init__(
        self,
        env: gym.Env,
        channels: Sequence[int] | None = None,
        factor: ArrayLike = 1,
        actions: Sequence[int] | None = None,
    ) -> None:
        super().__init__(env, channels=channels, factor=factor, actions=actions)
        self._chosen = chosen = self.chosen(actions)
        self._factor = arguments.one_each(factor, "factor", len(chosen))
        if channels is None and self.robot is not None:
            self._read = self.robot.channels_of("q")[chosen]
            radians = env.get_wrapper_attr("action_scale")[chosen]
            self._factor /= radians * self.robot.scales[self._read]
        else:
            self._read = arguments.indices(channels, "channels", self.size)
        if len(self._read) != len(chosen):
            raise InputError(f"channels must name one for each of the {len(chosen)} actions.")

    def undo_behind(self, seen: AffineMap) -> Chain:
        """The inverse, where `seen` takes the source's channels to those that this reads."""
        same = np.eye(self.actions.size)
        added = same[:, self._chosen] * self._factor
        weight = np.hstack([same, -added @ seen.weight[self._read]])
        return Chain(
            [Recall(0, observation=True), AffineMap(weight, -added @ seen.bias[self._read])]
        )

    def sense(self, channels: np.ndarray) -> np.ndarray:
        self._added = np.zeros(self.actions.size)
        self._added[self._chosen] = self._factor * channels[self._read]
        return super().sense(channels)

    def act(self, action: np.ndarray) -> np.ndarray:
        return action + self._added


class AccumulateActions(DistortActions):
    """Apply the sum of the episode's `actions` so far, which stops at the ends of their range."""

    def __init__(self, env: gym.Env, actions: Sequence[int] | None = None) -> None:
        super().__init__(env, actions=actions)
        self._adds = np.isin(np.arange(self.actions.size), self.chosen(actions))
        same = np.eye(self.actions.size)
        difference = AffineMap(np.hstack([same, -same * self._adds]), np.zeros(len(same)))
        self.undo = Chain([Recall(1), difference])

    def forget(self) -> None:
        super().forget()
        self._sum = np.zeros(self.actions.size)

    def act(self, action: np.ndarray) -> np.ndarray:
        self._sum = (action + self._adds * self._sum).clip(self.actions.low, self.actions.high)
        return self._sum


class LagActions(DistortActions):
    """Apply `actions` `steps` steps late. Till then, a Box gets 0 and a Discrete the first one."""

    def __init__(self, env: gym.Env, steps: int, actions: Sequence[int] | None = None) -> None:
        self._recent: deque[np.ndarray] = deque(maxlen=arguments.whole_number(steps, "steps") + 1)
        super().__init__(env, steps=steps, actions=actions)
        self.lossy = self._recent.maxlen != 1
        self._late = actions is None or np.isin(np.arange(self.actions.size), self.chosen(actions))

    def forget(self) -> None:
        super().forget()
        self._recent.clear()

    def act(self, action: np.ndarray) -> np.ndarray:
        self._recent.append(action)
        if self.actions.is_discrete:
            return self._recent[0]
        has_arrived = len(self._recent) == self._recent.maxlen
        return np.where(self._late, self._recent[0] * has_arrived, action)
