"""The repaired policy that users hold."""

from typing import Any

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.policies.protocol import Policy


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

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        """One observation or a batch -> (actions, state), as in Stable-Baselines3.

        A recurrent policy needs the last `state` handed back. It starts afresh without one, and
        in the rows where `episode_start` is true.
        """
        channels = self.undo.target.flatten(observation)
        if channels.ndim > 2:
            raise InputError(f"Expected one batch axis at most, not {channels.shape[:-1]}.")
        if state is not None and episode_start is not None:
            starts = np.broadcast_to(episode_start, len(state))
            state = [None if start else own for own, start in zip(state, starts, strict=True)]
        seen = self.undo.transform(np.atleast_2d(channels))
        actions, state = self.policy.act(seen, state, None if deterministic else self._rng)
        actions = self.undo.action(actions)
        if self._action_shape is not None:
            actions = actions.reshape(len(actions), *self._action_shape)
        return actions.squeeze(axis=0) if channels.ndim == 1 else actions, state
