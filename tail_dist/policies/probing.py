"""Finding out, by trial calls, how a foreign network wants to be called and what it gives."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import fault
from tail_dist.policies.heads import Bounded, Chosen, Head, for_values
from tail_dist.policies.matching import describe
from tail_dist.policies.network import Network, RowByRow
from tail_dist.policies.stated import Outputs


@dataclass(frozen=True)
class Feed:
    """One way to hand observations over."""

    layout: ObservationLayout
    batched: bool = True

    def __call__(self, channels: np.ndarray) -> Any:
        return self.layout.unflatten(channels if self.batched else channels.reshape(-1))

    @property
    def unbatched(self) -> "Feed":
        return replace(self, batched=False)


def feeds(inputs: ObservationLayout, dtype: str | None = None) -> list[Feed]:
    """The usual way first: a batch in the space's structure, in `dtype` if one is given."""
    usual = as_dtype(inputs, dtype) if dtype else inputs
    flat = ObservationLayout.vector(inputs.size, dtype or "float32")
    layouts = [usual, inputs]
    if inputs.is_dict or len(inputs.fields[0].shape) != 1:
        layouts.append(flat)
    return [Feed(layout, batched) for batched in (True, False) for layout in dict.fromkeys(layouts)]


def failure(inputs: ObservationLayout, error: Exception) -> InputError:
    return fault(f"The policy failed on the source's observations, of {describe(inputs)}", error)


def as_dtype(layout: ObservationLayout, dtype: str) -> ObservationLayout:
    return ObservationLayout(tuple(replace(field, dtype=dtype) for field in layout.fields))


def mild_trial(channels: int, rows: int = 5) -> np.ndarray:
    """Observations in [0, 1), which nearly every policy accepts, even as indices."""
    return np.random.default_rng(0).random((rows, channels))


def wide_trial(channels: int, rows: int = 64) -> np.ndarray:
    """Observations of both signs, with sizes from 0.1 to 100."""
    sizes = np.geomspace(0.1, 100, rows)[:, None]
    return np.random.default_rng(0).standard_normal((rows, channels)) * sizes


def first_that_runs(
    candidates: Iterable[Network], channels: int, actions: ActionSpec, meaning: Outputs | None
) -> tuple[Any, Head]:
    """The first way of calling that gives actions of the right size, two steps running."""
    faults = []
    for network in candidates:
        try:
            _, state = network(mild_trial(channels, 1), None, None)
            outputs, _ = network(mild_trial(channels, 1), state, None)
            return network, _head(outputs, actions, meaning)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def batched_if_possible(
    network: Network, channels: int, unbatched: Network | None = None
) -> Network:
    """The network itself only if a batch gives what its rows give alone.

    `unbatched` is the same code, handed its observation with no batch axis.
    """
    by_row, trial = RowByRow(network), mild_trial(channels)
    alone, state = by_row(trial, None, None)
    if state is not None:
        return by_row  # No further trials: a traced LSTM crashes the process on another shape.
    with suppress(InputError):
        if agree(network(trial, None, None)[0], alone):
            return network
    if unbatched is not None and _both_run_but_differ(by_row, RowByRow(unbatched), channels):
        raise InputError(
            "The policy takes no batch, and acts differently on an observation and on a batch of "
            "one, so it is unclear which it expects. Make it take a batch, as in "
            "`lambda batch: [policy(one) for one in batch]`."
        )
    return by_row


def _both_run_but_differ(first: Network, second: Network, channels: int) -> bool:
    """As `observation[:2].sum()` does, which on a batch of one sums every channel."""
    trial = wide_trial(channels)
    with suppress(InputError), np.errstate(all="ignore"):
        one, other, again = (each(trial, None, None)[0] for each in (first, second, first))
        return one.shape == other.shape and agree(one, again) and not agree(one, other)
    return False


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, 1e-3, 1e-4, equal_nan=True)


def outputs_in_turn(network: Network, trial: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as the steps of one episode."""
    state = None
    for row in trial:
        outputs, state = network(row[None], state, None)
        yield outputs[0].copy()


def _head(outputs: np.ndarray, actions: ActionSpec, meaning: Outputs | None) -> Head:
    """The plainest head that takes outputs of this width."""
    if outputs.dtype.kind not in "biuf":
        raise InputError(f"The policy gave {outputs[0, 0]!r:.100}, where numbers were expected.")
    width, needed = outputs.shape[1], f"{actions.size}"
    if actions.is_discrete or actions.whole:
        parts, values = (actions.size, actions.counts.sum()) if actions.whole else (1, actions.size)
        are_values = meaning != "actions" and outputs.dtype.kind == "f"
        is_bernoulli = meaning is not None and actions.whole and (actions.counts == 2).all()
        if are_values and (width == values or (is_bernoulli and width == parts)):
            return for_values(actions, width)
        if width == parts:
            return Chosen(actions)
        needed = "one action" if parts == 1 else f"{parts} whole numbers"
        needed = needed if meaning == "actions" else f"{values} logits or {needed}"
    elif width == actions.size:
        return Bounded(actions)
    raise InputError(
        f"The policy gives {width} numbers for an observation, but the source's actions, "
        f"{actions}, need {needed}."
    )
