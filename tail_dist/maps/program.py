"""A map laid out for running: steps that share one vector of memory, zero at an episode's start.

Recalls and echoes all become taps, so that this package and each export implement state once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError
from tail_dist.maps.echoes import Echo, restores_echoes
from tail_dist.maps.operations import Chain, ChannelMap, Clip, Operation, Recall


@dataclass(frozen=True, eq=False)
class Tap:
    """Picks values from joined = [1, x, memory]: `index` if joined[flag] is set, else `first`.

    The first `outputs` of them go on. The others are written to the memory, from `start`.
    """

    index: np.ndarray
    first: np.ndarray
    flag: int
    outputs: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.index) - self.outputs

    def __call__(self, x: np.ndarray, memory: np.ndarray) -> np.ndarray:
        return tap(x, memory, self.index, self.first, self.flag, self.outputs, self.start)


def tap(
    x: np.ndarray,
    memory: np.ndarray,
    index: np.ndarray,
    first: np.ndarray,
    flag: int,
    outputs: int,
    start: int,
) -> np.ndarray:
    """Read and write an episode's memory. The NumPy export copies this code."""
    joined = np.concatenate([np.ones((*x.shape[:-1], 1)), x, memory], axis=-1)
    picked = joined.take(index, axis=-1)
    if flag:
        picked = np.where(joined[..., flag, None], picked, joined.take(first, axis=-1))
    memory[..., start : start + len(index) - outputs] = picked[..., outputs:]
    return picked[..., :outputs]


Step = Operation | Tap


class Program:
    """`observing` and `acting` are the two chains. `noting` then takes the chosen action."""

    def __init__(
        self,
        observing: Sequence[Operation],
        acting: Sequence[Operation],
        echoes: Sequence[Echo],
        sizes: tuple[int, int],
        actions: ActionSpec | None,
    ) -> None:
        """`sizes` are those of the target's and the source's observations."""
        self.size = 0
        """Of the memory."""
        recalls = [each for each in (*observing, *acting) if isinstance(each, Recall)]
        if any(isinstance(each, Recall) and each.observation for each in observing):
            raise InputError("Only a chain for actions can recall the undone observation.")
        depth = max([0, *(each.actions for each in recalls), *(echo.lag for echo in echoes)])
        if depth and actions is None:
            raise InputError("A map that recalls actions needs their space, as `actions`.")
        self._width = width = actions.size if actions else 0
        self._chosen = self._slots(depth * width)
        self._undone = self._slots(sizes[1] * any(each.observation for each in recalls))

        for channel, action, lag, scale, _ in echoes:
            if not (0 <= channel < sizes[1] and 0 <= action < width and lag >= 1 and scale):
                raise InputError(f"The echo in channel {channel} does not fit the map's spaces.")

        self.observing = self._steps(observing, sizes[0], pads_with_first=True)
        if echoes and actions is not None:
            # An estimator must get the same input, whichever action the loop feeds back.
            if at := _where_echoes_are_restored(observing, acting, echoes, sizes, actions):
                self.observing[at:at] = self._echoing(echoes, sizes[1])
            self.observing += self._echoing(echoes, sizes[1])
        if self._undone.size:
            self.observing.append(_storing(sizes[1], self._undone, sizes[1]))
        self.acting = self._steps(acting, width, pads_with_first=False)
        self.noting = _storing(width, self._chosen, 0) if depth else None

    def _slots(self, count: int) -> np.ndarray:
        self.size += count
        return np.arange(self.size - count, self.size)

    def _steps(self, chain: Sequence[Operation], width: int, pads_with_first: bool) -> list[Step]:
        steps: list[Step] = list(chain)
        last = max((at for at, each in enumerate(chain) if isinstance(each, Recall)), default=-1)
        for at, operation in enumerate(chain[: last + 1]):
            if isinstance(operation, Recall):
                steps[at] = tap = self._recalling(operation, width, pads_with_first)
                width = tap.outputs
            else:
                width = operation(np.zeros(width)).shape[-1]
        return steps

    def _recalling(self, recall: Recall, width: int, pads_with_first: bool) -> Tap:
        start, x, memory = self.size, 1 + np.arange(width), 1 + width
        past = memory + self._slots(recall.steps * width)
        flag = memory + self._slots(int(pads_with_first and recall.steps > 0))
        chosen = memory + self._chosen[: recall.actions * self._width]
        undone = memory + self._undone[: None if recall.observation else 0]

        def picks(earlier: np.ndarray) -> np.ndarray:
            window = np.concatenate([x, earlier])
            # The flag is written from joined[0], which is 1.
            return np.concatenate([window, chosen, undone, window[: len(past)], 0 * flag])

        first = picks(np.tile(x, recall.steps) if flag.size else past)
        outputs = width + len(past) + len(chosen) + len(undone)
        return Tap(picks(past), first, int(flag.sum()), outputs, start)

    def _echoing(self, echoes: Sequence[Echo], width: int) -> list[Step]:
        index, units = 1 + np.arange(width), ChannelMap.identity(width)
        for channel, action, lag, scale, offset in echoes:
            index[channel] = 1 + width + self._chosen[(lag - 1) * self._width + action]
            units.scale[channel], units.offset[channel] = scale, offset
        return [Tap(index, index, 0, width, 0), *([] if units.is_identity else [units])]


def _where_echoes_are_restored(
    observing: Sequence[Operation],
    acting: Sequence[Operation],
    echoes: Sequence[Echo],
    sizes: tuple[int, int],
    actions: ActionSpec,
) -> int:
    """The place of the first recall, if the operations before it undo the action map in the echoes.

    Only that proves that the channels are in the source's order there. Otherwise 0.
    """
    at = next((at for at, each in enumerate(observing) if isinstance(each, Recall)), 0)
    before, send = (
        Chain(observing[:at]),
        Chain([own for own in acting if not isinstance(own, Clip)]),
    )
    if (
        not at
        or any(isinstance(own, Recall) for own in acting)
        or len(before(np.zeros(sizes[0]))) != sizes[1]
    ):
        return 0
    chosen = actions.sample(np.random.default_rng(0), 8)
    sent = send(chosen)
    if actions.is_discrete:
        chosen, sent = actions.encode(chosen), actions.encode(sent)
    return at * (
        not np.allclose(chosen, sent) and restores_echoes(before, sizes[0], echoes, chosen, sent)
    )


def _storing(width: int, slots: np.ndarray, outputs: int) -> Tap:
    """Pushes x into the front of `slots`, and hands on its first `outputs` values."""
    x = 1 + np.arange(width)
    index = np.concatenate([x[:outputs], x, 1 + width + slots[:-width]])
    return Tap(index, index, 0, outputs, int(slots[0]))


def run(steps: Sequence[Step], x: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """Changes `memory` in place."""
    for step in steps:
        x = step(x, memory) if isinstance(step, Tap) else step(x)
    return x
