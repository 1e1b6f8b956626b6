"""A map during an episode."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps.operations import shaped_like
from tail_dist.maps.program import run

if TYPE_CHECKING:
    from tail_dist.maps.undo import UndoMap


class RunningMap:
    """One episode, or one a row of a batch. Give it each observation and each action, in turn."""

    def __init__(
        self, undo: "UndoMap", memory: np.ndarray | None = None, awaits_action: bool = False
    ) -> None:
        self.undo = undo
        self.memory = memory
        """(..., undo.program.size) once the first call has shown the batch. Zeros are a start."""
        self.awaits_action = awaits_action

    def __call__(self, observation: Any) -> Any:
        """The target's observation -> the same, as the source would have shown it."""
        return self.undo.source.unflatten(self.observation(self.undo.target.flatten(observation)))

    def observation(self, channels: np.ndarray) -> np.ndarray:
        """The target's flat channels -> the source's."""
        undo, channels = self.undo, np.asarray(channels)
        if self.awaits_action:
            raise InputError(
                "This map remembers actions, so call `action(chosen)` after each observation, "
                "and `undo.start()` for each new episode."
            )
        undone = run(undo.program.observing, channels, self._memory(channels.shape[:-1]))
        self.awaits_action = undo.has_memory and undo.takes_actions
        return undone

    def action(self, chosen: Any) -> Any:
        """The policy's action -> what to send to the target."""
        undo, self.awaits_action = self.undo, False
        if not undo.takes_actions:
            return chosen
        chosen = np.asarray(chosen)
        features = undo.action_features(chosen)
        if not undo.program.size:
            memory = np.empty((*features.shape[:-1], 0))
        elif self.memory is not None and features[..., 0].size == self.memory[..., 0].size:
            memory = self.memory
            features = features.reshape(*memory.shape[:-1], -1)
        else:
            memory = self._memory(features.shape[:-1])
        if undo.action_space.is_discrete:
            sent = run(undo.program.acting, chosen, memory)
        else:
            sent = shaped_like(chosen, run(undo.program.acting, features, memory))
        if undo.program.noting is not None:
            undo.program.noting(features, memory)
        return sent

    def restart(self, rows: Any) -> None:
        """Begin a new episode in these rows of a batch."""
        if self.memory is not None:
            self.memory[rows] = 0

    def branch(self, rows: Any) -> "RunningMap":
        """A copy of these rows, which goes its own way."""
        return RunningMap(self.undo, None if self.memory is None else self.memory[rows].copy())

    def _memory(self, batch: tuple[int, ...]) -> np.ndarray:
        size = self.undo.program.size
        if not size:
            return np.empty((*batch, 0))
        if self.memory is None:
            self.memory = np.zeros((*batch, size))
        if self.memory.shape[:-1] != batch:
            raise InputError(
                f"This running map holds episodes for a batch of shape {self.memory.shape[:-1]}, "
                f"not {batch}. Take another from `undo.start()`."
            )
        return self.memory
