"""A policy that may choose only among the actions that an observation allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.heads import Greedy, MultiGreedy
from tail_dist.policies.network import NetworkPolicy

_FORBIDDEN = -1e8
"""The logit that MaskablePPO gives a masked action."""


@dataclass(frozen=True, eq=False)
class MaskedPolicy:
    policy: NetworkPolicy
    masks: Callable[[Any], Any]
    """One of the source's observations -> whether each action is allowed."""
    layout: ObservationLayout

    def __post_init__(self) -> None:
        if not isinstance(self.policy.head, Greedy | MultiGreedy):
            raise InputError("`masks` need a policy that gives a logit or value for each action.")

    def act(
        self, observations: np.ndarray, state: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, Any]:
        outputs, state = self.policy.network(self.policy.inputs(observations), state, rng)
        with blamed(f"`masks` must give {outputs.shape[1]} booleans for an observation"):
            rows = [self.masks(self.layout.unflatten(row)) for row in observations]
            allowed = np.array(rows, dtype=bool).reshape(outputs.shape)
        return self.policy.head(np.where(allowed, outputs, _FORBIDDEN), rng), state


def refuse_unmasked(policy_class: type, masks: Any) -> None:
    if masks is None and "Maskable" in policy_class.__name__:
        raise InputError(
            "MaskablePPO gets its masks from the environment, and a target gives only "
            "observations. Set `masks` to a function from one of the source's observations to "
            "its mask, as in `masks: rules.py:allowed`, or to `false` to allow every action."
        )
