"""Ways to read a target's episodes when no observation map explains them as they are.

The target may take its actions in another order, or report its observations late. Both show in
how each action's effect unfolds over the next steps, whatever the observation map is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.maps import ActionMap
from tail_dist.methods.learned.frames import Frame

LAGS = 8


@dataclass(frozen=True, eq=False)
class Reading:
    action_map: ActionMap | None = None
    delay: int = 0

    def __call__(self, episodes: Sequence[Episode]) -> list[Episode]:
        """The episodes with the source's actions and timing."""
        if self.action_map is not None:
            back = self.action_map.inverse()
            episodes = [replace(episode, actions=back(episode.actions)) for episode in episodes]
        if not self.delay:
            return list(episodes)
        return [
            Episode(episode.observations[self.delay :], episode.actions[: -self.delay])
            for episode in episodes
            if episode.steps > self.delay
        ]

    @property
    def key(self) -> tuple[float, ...]:
        """Equal for equal readings."""
        if self.action_map is None:
            return (self.delay,)
        sign = () if self.action_map.sign is None else self.action_map.sign
        return (self.delay, *self.action_map.index, *sign)

    @property
    def changes(self) -> int:
        """How many actions are moved or negated."""
        if self.action_map is None:
            return 0
        index, sign = self.action_map.index - self.action_map.start, self.action_map.sign
        return int(np.sum(index != np.arange(len(index))) + (0 if sign is None else sum(sign < 0)))


def action_map(index: np.ndarray, sign: np.ndarray, spec: ActionSpec) -> ActionMap:
    """For a target whose action i is the source's action `index[i]`, times `sign[i]`."""
    if spec.is_discrete:
        return ActionMap(np.argsort(index) + spec.start, start=spec.start)
    return ActionMap(index, sign, spec.centre - sign * spec.centre[index])


def neighbours(reading: Reading, spec: ActionSpec) -> Iterator[Reading]:
    """The readings with two more actions swapped, or one more negated."""
    index, sign, known = np.arange(spec.size), np.ones(spec.size), reading.action_map
    if known is not None and known.sign is not None:
        index, sign = known.index, known.sign
    elif known is not None:
        index = np.argsort(known.index)
    for order in nearby_orders(index, sign, spec):
        yield replace(reading, action_map=action_map(*order, spec))


def nearby_orders(
    index: np.ndarray, sign: np.ndarray, spec: ActionSpec
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for first, second in combinations(range(spec.size), 2):
        order = np.arange(spec.size)
        order[[first, second]] = second, first
        yield index[order], sign[order]
    for flip in () if spec.is_discrete else 1 - 2 * np.eye(spec.size):
        yield index, sign * flip


def likely_delay(source: Sequence[Episode], target: Sequence[Episode], spec: ActionSpec) -> int:
    """How many steps later than the source the target first shows an action's effect."""

    def onset(episodes: Sequence[Episode]) -> int:
        frame = Frame.whitening(np.concatenate([episode.observations for episode in episodes]))
        jolts = np.diff(impulse_response(episodes, frame, spec), axis=0, prepend=0)
        strength = np.linalg.norm(jolts, axis=(1, 2))
        return int(np.argmax(strength > strength.max() / 2))

    return max(0, onset(target) - onset(source))


def impulse_response(episodes: Sequence[Episode], frame: Frame, spec: ActionSpec) -> np.ndarray:
    """(lags, actions, coordinates): how far a typical action has moved things, that much later."""
    inputs, changes = [], []
    for episode in episodes:
        actions = spec.encode(episode.actions) - (1 / spec.size if spec.is_discrete else 0)
        padded = np.pad(actions, ((LAGS - 1, 0), (0, 0)))
        history = [padded[LAGS - 1 - lag :][: len(actions)] for lag in range(LAGS)]
        # What happens after a reset with no action at all must not be put down to one.
        clock = np.exp(-np.arange(episode.steps)[:, None] / [3, 12, np.inf])
        inputs.append(np.hstack([*history, clock]))
        changes.append(np.diff(frame(episode.observations), axis=0))
    table = np.concatenate(inputs)
    gram = table.T @ table + 1e-3 * len(table) * np.eye(table.shape[1])
    jolts = np.linalg.solve(gram, table.T @ np.concatenate(changes))[: LAGS * spec.size]
    return table[:, : spec.size].std() * jolts.reshape(LAGS, spec.size, -1).cumsum(axis=0)
