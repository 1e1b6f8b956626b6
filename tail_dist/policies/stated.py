"""What a user may state about a policy, where its file does not tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError

Outputs = Literal["actions", "normalized", "pre_tanh", "logits", "q_values"]
Activation = Literal[
    "elu", "relu", "leaky_relu", "selu", "gelu", "silu", "mish", "tanh", "sigmoid", "softplus"
]


@dataclass(frozen=True)
class Stated:
    """None leaves a setting to the loader. docs/policies.md describes each."""

    normalize: Path | Literal[False] | None = None
    outputs: Outputs | None = None
    bounds: tuple[Any, Any] | None = None
    reads: Sequence[str] | None = None
    activation: Activation | None = None
    masks: Callable[[Any], Any] | Literal[False] | None = None

    def allow(self, what: str, *settings: str) -> None:
        """Refuse the others, rather than ignore them. `reads` and `masks` suit every format."""
        for name in (field.name for field in fields(self)):
            is_set = getattr(self, name) not in (None, False)
            if is_set and name not in (*settings, "reads", "masks"):
                raise InputError(f"{what} takes no `{name}`.")

    def narrowed(self, actions: ActionSpec) -> ActionSpec:
        return actions if self.bounds is None else within(actions, *self.bounds)


def within(actions: ActionSpec, low: Any, high: Any) -> ActionSpec:
    """The source's Box, cut down to the policy's own bounds: one for all actions, or one each."""
    if actions.is_discrete or actions.whole:
        raise InputError(f"`bounds` are for a Box, but the source's actions are {actions}.")
    if not {np.size(low), np.size(high)} <= {1, actions.size}:
        raise InputError(f"Give one bound for all actions, or one for each of {actions.size}.")
    low, high = (np.broadcast_to(np.ravel(one), actions.size).astype(float) for one in (low, high))
    own = replace(actions, low=tuple(low.tolist()), high=tuple(high.tolist()))
    slack = 1e-5 * np.abs([low, high]).max()
    if (
        (low > high).any()
        or (low + slack < actions.low).any()
        or (high - slack > actions.high).any()
    ):
        raise InputError(f"The policy's actions are {own}, but the source's are {actions}.")
    return own
