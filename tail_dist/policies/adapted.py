"""The repaired policy that users hold."""

import warnings
from typing import Any

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps import RunningMap, UndoMap
from tail_dist.policies.protocol import Policy

MOST_STARTS = 10
"""So many calls in a row with no state, and no word of a start, are a loop that drops the state."""


class AdaptedPolicy:
    """A frozen policy behind an undo map. It takes the target's observations as they come."""

    def __init__(
        self,
        policy: Policy,
        undo: UndoMap,
        seed: int | None = None,
        action_shape: tuple[int, ...] | None = None,
    ) -> None:
        """`action_shape` is that of the target's Box. Without it, actions are flat."""
        self.policy, self.undo, self._action_shape = policy, undo, action_shape
        self._rng = np.random.default_rng(seed)
        self._starts = 0

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        """One observation or a batch -> (actions, state), as in Stable-Baselines3.

        A recurrent policy, and a map with memory, need the last `state` handed back. They start
        afresh without one, and in the rows where `episode_start` is true.
        """
        channels = self.undo.target.flatten(observation)
        if channels.ndim > 2:
            raise InputError(f"Expected one batch axis at most, not {channels.shape[:-1]}.")
        self._starts = self._starts + 1 if state is None and episode_start is None else 0
        if self._starts == MOST_STARTS and self.undo.has_memory:
            warnings.warn(
                "This map has memory, which is lost unless the state is handed back: "
                "action, state = policy.predict(observation, state)",
                stacklevel=2,
            )
        if state is not None and episode_start is not None:
            starts = np.broadcast_to(episode_start, len(state))
            state = [None if start else own for own, start in zip(state, starts, strict=True)]
        act = self._act_with_memory if self.undo.program.size else self._act
        actions, state = act(np.atleast_2d(channels), state, None if deterministic else self._rng)
        if self.undo.actions is not None and self.undo.actions.whole:
            actions = np.rint(actions).astype(np.int64)
        if self._action_shape is not None:
            actions = actions.reshape(len(actions), *self._action_shape)
        return actions.squeeze(axis=0) if channels.ndim == 1 else actions, state

    def _act(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        actions, state = self.policy.act(self.undo.observation(channels), state, rng)
        return self.undo.action(actions), state

    def _act_with_memory(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        """Each row of the state is None, or (the policy's own state, the map's memory)."""
        undo, count = self.undo, len(channels)
        if state is not None and len(state) != count:
            raise InputError(f"The state is of {len(state)} episodes, but the batch has {count}.")
        fresh = None, np.zeros(undo.program.size)
        own, memories = zip(*(row or fresh for row in state or [None] * count), strict=True)
        running = RunningMap(undo, np.stack(memories))
        seen = running.observation(channels)
        if state is None and not undo.has_memory:
            # Echoes alone need no state handed back, so this may be any step of an episode.
            seen = undo.observation(channels)
        is_stateless = all(row is None for row in own)
        chosen, after = self.policy.act(seen, None if is_stateless else list(own), rng)
        if not undo.has_memory:
            undo.action(chosen)
        sent = running.action(chosen)
        assert running.memory is not None
        return sent, list(zip(after or [None] * count, running.memory, strict=True))
