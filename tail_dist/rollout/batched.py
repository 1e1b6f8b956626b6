"""Simulators that step many copies at once, behind one interface."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
"""What a Gymnasium environment's `step` returns."""
ALREADY_RESET = "already_reset"
"""Set in a step's info if its observation is the next episode's first, and this one's is lost."""
POLICY_GROUP = "policy"
"""Isaac Lab's name for the observations that the policy gets. The others are for its critic."""


class Batched(gym.Env):
    """`width` copies that reset and step together. As a Gymnasium environment, it is the first."""

    def __init__(self, env: Any, width: int, observations: gym.Space, actions: gym.Space) -> None:
        self.env, self.width = env, width
        self.observation_space, self.action_space = observations, actions
        self.users = 1
        """It closes when each of them has closed it."""

    @abstractmethod
    def reset_all(self, seeds: Sequence[int] | None) -> list[Any]:
        """Each copy's observation. A simulator that takes a single seed gets the first."""

    @abstractmethod
    def step_all(self, actions: np.ndarray) -> list[Step]:
        """Each copy's step. Once its episode has ended, a copy's steps mean nothing."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.reset_all(None if seed is None else [seed] * self.width)[0], {}

    def step(self, action: Any) -> Step:
        return self.step_all(np.array([action] * self.width))[0]

    def close(self) -> None:
        self.users -= 1
        if not self.users:
            self.env.close()


def as_gymnasium(env: Any) -> Any:
    """A `Batched` if `env` is one of the simulators that hold many copies, and else `env`."""
    if isinstance(env, Batched):
        return env
    if _held(env, "step_async") and _held(env, "get_attr") and not isinstance(env, VectorEnv):
        return _StableBaselines(env, env.num_envs, env.observation_space, env.action_space)
    if isinstance(env, VectorEnv):
        return _Vector(env, env.num_envs, env.single_observation_space, env.single_action_space)
    inner = next((layer for layer in _layers(env) if _held(layer, "num_envs")), None)
    if inner is None:
        return env
    # A wrapper of the user's own may have made one environment of it already.
    observations, width = _one_of(env.observation_space, inner.num_envs), inner.num_envs
    if observations is None and (inner is not env or width == 1):
        return env
    actions = _one_of(env.action_space, width) or getattr(inner, "single_action_space", None)
    return _Vector(env, width, observations or env.observation_space, actions or env.action_space)


class _Vector(Batched):
    """A Gymnasium vector environment, or one in its style on torch tensors, as Isaac Lab's are."""

    def __init__(self, env: Any, width: int, observations: gym.Space, actions: gym.Space) -> None:
        if isinstance(observations, gym.spaces.Dict) and POLICY_GROUP in observations.spaces:
            observations = observations[POLICY_GROUP]
        super().__init__(env, width, observations, actions)
        mode = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.SAME_STEP)
        self._mode = AutoresetMode(mode)
        self._tensor: Any = None
        """One that it returned. Its actions go to the same device."""

    def reset_all(self, seeds: Sequence[int] | None) -> list[Any]:
        *_, inner = _layers(self.env)
        seeds_each = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        observations, _ = self.env.reset(seed=seeds and (list(seeds) if seeds_each else seeds[0]))
        return self._observed(observations)

    def step_all(self, actions: np.ndarray) -> list[Step]:
        sent: Any = actions
        if self._tensor is not None:
            import torch

            sent = torch.as_tensor(actions, device=self._tensor.device)
        batch, *scalars, info = self.env.step(sent)
        rewards, terminated, truncated = (self._array(each).ravel() for each in scalars)
        observations, ended = self._observed(batch), np.logical_or(terminated, truncated)
        is_lost = False
        if ended.any() and self._mode is AutoresetMode.DISABLED:
            self.env.reset(options={"reset_mask": ended})
        elif ended.any() and self._mode is AutoresetMode.SAME_STEP:
            finals = info.get("final_obs", info.get("final_observation"))
            if not (is_lost := finals is None):
                rows = self._observed(finals)
                observations = [rows[n] if ended[n] else observations[n] for n in range(self.width)]
        infos = [{ALREADY_RESET: is_lost and each} for each in ended.tolist()]
        return list(zip(observations, rewards, terminated, truncated, infos, strict=True))

    def _observed(self, batch: Any) -> list[Any]:
        if isinstance(batch, Mapping) and POLICY_GROUP in batch:
            batch = batch[POLICY_GROUP]
        return _rows(self._array(batch))

    def _array(self, values: Any) -> Any:
        if isinstance(values, Mapping):
            return {key: self._array(part) for key, part in values.items()}
        if hasattr(values, "detach"):
            self._tensor, values = values, values.detach().cpu().numpy()
        # A copy, since simulators write each step into the same buffer.
        return np.array(values)


class _StableBaselines(Batched):
    def reset_all(self, seeds: Sequence[int] | None) -> list[Any]:
        if seeds is not None:
            self.env.seed(seeds[0])
            # `seed` numbers the copies on from the first, and each must have its own request's.
            self.env.unwrapped._seeds = list(seeds)
        return _rows(self.env.reset())

    def step_all(self, actions: np.ndarray) -> list[Step]:
        batch, rewards, dones, infos = self.env.step(actions)
        steps = []
        for observation, reward, done, info in zip(
            _rows(batch), rewards, dones, infos, strict=True
        ):
            final = info.get("terminal_observation") if done else observation
            is_cut = done and info.get("TimeLimit.truncated", False)
            seen = observation if final is None else final
            steps.append(
                (seen, reward, done and not is_cut, is_cut, {ALREADY_RESET: final is None})
            )
        return steps


def _rows(batch: Any) -> list[Any]:
    if not isinstance(batch, Mapping):
        return list(batch)
    parts = zip(*map(_rows, batch.values()), strict=True)
    return [dict(zip(batch, row, strict=True)) for row in parts]


def _one_of(space: gym.Space, width: int) -> gym.Space | None:
    """One copy's space, if `space` is that of a batch of `width`."""
    if isinstance(space, gym.spaces.Dict):
        parts: dict[str, Any] = {key: _one_of(part, width) for key, part in space.items()}
        return None if None in parts.values() else gym.spaces.Dict(list(parts.items()))
    if isinstance(space, gym.spaces.Box) and space.shape[1:] and space.shape[0] == width:
        dtype: Any = space.dtype
        return gym.spaces.Box(space.low[0], space.high[0], dtype=dtype)
    return None


def _layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper inwards."""
    yield env
    if isinstance(env, gym.Wrapper | VectorWrapper):
        yield from _layers(env.env)


def _held(env: Any, name: str) -> bool:
    """As `hasattr`, but it runs none of a black box's code."""
    return inspect.getattr_static(env, name, None) is not None
