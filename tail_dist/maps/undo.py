"""The undo map that users hold."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps.echoes import Echo, echo_tables, recognise_echoes
from tail_dist.maps.operations import (
    NEEDS_AN_EPISODE,
    ActionMap,
    AffineMap,
    Clip,
    Recall,
    Transform,
    operations_of,
)
from tail_dist.maps.program import Program, run
from tail_dist.maps.running import RunningMap


@dataclass(frozen=True, eq=False)
class UndoMap:
    """Turns the target's observations into those that the source's policies know."""

    transform: Transform
    source: ObservationLayout
    target: ObservationLayout
    action_map: ActionMap | Transform | None = None
    echoes: Sequence[Echo] = ()
    """Behind an action map, the policy's own action is written into these after `transform`.

    It is also written before the first `Recall`, if the operations up to there undo the action map
    in these channels. If not, a filter or network must take past actions from `Recall.actions`.
    """
    actions: ActionSpec | None = None
    """The source's. A map that recalls actions needs it, unless an action map tells their kind."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "echoes", tuple(Echo(*echo) for echo in self.echoes))
        if not operations_of(self.action_map):
            object.__setattr__(self, "action_map", None)

    def __call__(self, observation: Any) -> Any:
        """One target observation or a batch -> the same, as the source would have shown it."""
        # The usual call in a control loop, where checks and copies would cost more than the map.
        if type(observation) is np.ndarray and observation.shape == self._vector_shape:
            return self.transform(observation).astype(self._dtype, copy=False)
        return self.source.unflatten(self.observation(self.target.flatten(observation)))

    def observation(self, channels: np.ndarray) -> np.ndarray:
        """The target's flat channels -> the source's, for a map without memory."""
        if self.has_memory:
            raise InputError(NEEDS_AN_EPISODE)
        undone = self.transform(channels)
        if not self.writes_echoes:
            return undone
        return recognise_echoes(channels, undone, self.echo_tables, self._latest)

    def action(self, action: Any) -> Any:
        """The policy's action, or a batch -> what to send to the target."""
        if self.has_memory:
            raise InputError(NEEDS_AN_EPISODE)
        sent = self.start().action(action)
        if self.writes_echoes:
            self._latest.appendleft((self.action_features(action), self.action_features(sent)))
        return sent

    def start(self) -> RunningMap:
        """The map for one episode, with a memory of its own."""
        return RunningMap(self)

    def mapped(self, episode: Episode) -> np.ndarray:
        """(T + 1, channels) a logged episode's undone observations.

        The policy is taken to have chosen the actions that this map would have sent as logged.
        """
        recalls = [each for each in operations_of(self.transform) if isinstance(each, Recall)]
        needs_actions = any(each.actions for each in recalls)
        inverts = self.action_map is not None and (needs_actions or self.writes_echoes)
        if inverts and needs_actions and self._action_inverse is None:
            raise InputError(
                "The action map has no inverse, so a log does not tell what was chosen."
            )
        inverts = inverts and self._action_inverse is not None
        if not (recalls or inverts):
            return self.transform(episode.observations)
        running = (self if inverts else replace(self, action_map=None)).start()
        undone = [running.observation(episode.observations[0])]
        actions = episode.actions
        if inverts and not self.action_space.is_discrete:
            rows = np.arange(episode.steps)[:, None] + self._waits
            actions = np.take_along_axis(actions, rows.clip(max=episode.steps - 1), axis=0)
        for sent, shown in zip(actions, episode.observations[1:], strict=True):
            running.action(self._chosen(sent, running) if inverts else sent)
            undone.append(running.observation(shown))
        return np.stack(undone)

    @cached_property
    def has_memory(self) -> bool:
        operations = *operations_of(self.transform), *operations_of(self.action_map)
        return any(isinstance(each, Recall) for each in operations)

    @cached_property
    def writes_echoes(self) -> bool:
        return bool(self.echoes) and self.action_map is not None

    @cached_property
    def takes_actions(self) -> bool:
        """Whether a loop must pass the policy's actions through the map."""
        return self.action_map is not None or self.program.noting is not None

    @property
    def is_identity(self) -> bool:
        untouched = (getattr(each, "is_identity", False) for each in operations_of(self.transform))
        return all(untouched) and self.action_map is None

    @cached_property
    def program(self) -> Program:
        return Program(
            operations_of(self.transform),
            operations_of(self.action_map),
            self.echoes if self.writes_echoes else (),
            (self.target.size, self.source.size),
            self.action_space if self.action_map or self.actions else None,
        )

    @cached_property
    def action_space(self) -> ActionSpec:
        """`actions`, or else the widest space that the action map takes."""
        if self.actions is not None:
            return self.actions
        chain = operations_of(self.action_map)
        if isinstance(chain[0], ActionMap) and chain[0].sign is None:
            return ActionSpec(chain[0].outputs, chain[0].start)
        size = [each.outputs for each in chain if hasattr(each, "outputs")][-1]
        return ActionSpec(low=(-np.inf,) * size, high=(np.inf,) * size)

    def action_features(self, actions: Any) -> np.ndarray:
        """(..., size) a float64 copy of Box actions, or Discrete ones as one-hot rows."""
        space = self.action_space
        if space.is_discrete:
            return space.encode(np.asarray(actions))
        actions = np.array(actions, dtype=np.float64)
        if actions.size % space.size:
            raise InputError(f"The map is for {space.size} actions, not shape {actions.shape}.")
        # A Box may have several axes, which the map counts through.
        return actions if actions.shape[-1:] == (space.size,) else actions.reshape(-1, space.size)

    @cached_property
    def echo_tables(self) -> list[dict[str, np.ndarray]]:
        return echo_tables(self.echoes, self.transform, self.target.size)

    @cached_property
    def _latest(self) -> deque[tuple[np.ndarray, np.ndarray]]:
        return deque(maxlen=max(echo.lag for echo in self.echoes))

    @cached_property
    def _vector_shape(self) -> tuple[int, ...] | None:
        """The target's shape, if `transform` alone takes a plain vector to one of floats."""
        sides = self.source, self.target
        is_plain = not any(side.is_dict or len(side.fields[0].shape) != 1 for side in sides)
        is_plain = is_plain and not (self.has_memory or self.writes_echoes)
        return self.target.fields[0].shape if is_plain and self._dtype.kind == "f" else None

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.source.fields[0].dtype)

    def _chosen(self, sent: np.ndarray, running: RunningMap) -> np.ndarray:
        """The action that `running` would send as `sent`, each part after its wait."""
        assert running.memory is not None
        assert self._action_inverse is not None
        if not self.action_space.is_discrete:
            sent = sent - self._answer(0 * sent, running.memory.copy())
        return self._action_inverse(sent)

    @cached_property
    def _action_inverse(self) -> ActionMap | AffineMap | None:
        """A⁻¹, where a chain for Box actions without its clips sends A @ chosen + b(memory)."""
        space = self.action_space
        if space.is_discrete:
            sent = self.start().action(space.start + np.arange(space.size))
            return ActionMap(sent, start=space.start).inverse()
        size = space.size
        sent = self._answer(np.eye(size + 1, size), np.zeros((size + 1, self.program.size)))
        gain = (sent[:-1] - sent[-1]).T
        if np.linalg.matrix_rank(gain) < size:
            return None
        return AffineMap(np.linalg.inv(gain), np.zeros(size))

    @cached_property
    def _waits(self) -> np.ndarray:
        """(actions,) the steps until a choice first shows in each Box action that is sent."""
        size, chain = self.action_space.size, operations_of(self.action_map)
        most = sum(each.steps for each in chain if isinstance(each, Recall))
        sent = self._impulse(np.eye(size + 1, size), np.zeros((size + 1, self.program.size)), most)
        return (sent[:, :-1] != sent[:, -1:]).any(axis=1).argmax(axis=0)

    def _answer(self, chosen: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return np.choose(self._waits, self._impulse(chosen, memory, self._waits.max()))

    def _impulse(self, chosen: np.ndarray, memory: np.ndarray, later: int) -> np.ndarray:
        """(1 + later, ...) what is sent without clips, if zeros are chosen after this."""
        steps = [step for step in self.program.acting if not isinstance(step, Clip)]
        return np.array([run(steps, each, memory) for each in [chosen, *[0 * chosen] * later]])
