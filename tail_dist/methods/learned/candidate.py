"""An affine map and an order of the actions, with which of its numbers are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.maps import ActionMap, AffineMap

PRICE = 3.0
"""Nats for each fitted number, and for each channel or action that is moved or negated."""
MIXING = 5
"""A map that mixes channels can hide the model's own error, so each counts as this many."""
REORDERING = 36.0
"""For any other order of the actions. On a symmetric body, the model's errors alone would favour a
mirror image about half of the time."""


@dataclass(frozen=True, eq=False)
class Candidate:
    affine: AffineMap
    free: np.ndarray
    """(outputs, inputs) which weights are fitted. A row with none keeps its bias too."""
    order: np.ndarray
    """(actions, actions) a signed permutation from the target's actions to the source's."""
    gains: np.ndarray | float = 1.0
    """How strongly each action works. They soak up other masses, and are no part of the map."""

    def with_rows(self, rows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> "Candidate":
        """With these rows set anew, and their weights free where they are not 0."""
        affine = AffineMap(self.affine.weight.copy(), self.affine.bias.copy())
        free = self.free.copy()
        affine.weight[rows], affine.bias[rows] = weight, bias
        free[rows] = True if self.free.all() else weight != 0
        return replace(self, affine=affine, free=free)

    @property
    def is_reordered(self) -> bool:
        return bool((self.order.diagonal() <= 0).any())

    @property
    def mixed_weights(self) -> int:
        """How many are fitted beyond one a row."""
        return int(self.free.sum() - self.free.any(axis=1).sum())

    @property
    def price(self) -> float:
        moves = int(np.sum(self.affine.weight.diagonal() <= 0))
        if self.mixed_weights:
            moves = MIXING * len(self.free)
        numbers = self.free.sum() + self.free.any(axis=1).sum()
        actions = int(np.sum(self.order.diagonal() <= 0))
        return PRICE * float(numbers + moves + actions) + REORDERING * (actions > 0)


def action_map(order: np.ndarray, spec: ActionSpec) -> ActionMap | None:
    """From the policy's actions to the target's, for a candidate's `order`."""
    if np.array_equal(order, np.eye(spec.size)):
        return None
    if spec.is_discrete:
        return ActionMap(order.argmax(axis=1) + spec.start, start=spec.start)
    index = np.abs(order).argmax(axis=0)
    radius = np.where(spec.radius > 0, spec.radius, 1)
    scale = order.sum(axis=0) * radius / radius[index]
    return ActionMap(index, scale, spec.centre - scale * spec.centre[index])


def as_taken(episodes: Sequence[Episode], actions: ActionMap | None) -> Sequence[Episode]:
    """With the actions as the source would take them."""
    if actions is None:
        return episodes
    back = actions.inverse()
    return [replace(each, actions=back(each.actions)) for each in episodes]
