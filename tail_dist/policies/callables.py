"""Policies that are the user's own code: functions, and objects with `predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.policies.heads import Bounded, Chosen, Head
from tail_dist.policies.network import Network


@dataclass(frozen=True, eq=False)
class Function:
    function: Callable[[Any], Any]
    inputs: ObservationLayout

    def __call__(self, channels: np.ndarray, state: Any, rng: Any) -> tuple[np.ndarray, None]:
        actions = self.function(self.inputs.unflatten(channels))
        return np.asarray(actions).reshape(len(channels), -1), None


def from_function(
    function: Callable[[Any], Any], inputs: ObservationLayout, actions: ActionSpec
) -> tuple[Network, Head]:
    return Function(function, inputs), Chosen(actions) if actions.is_discrete else Bounded(actions)
