"""The undo map that users hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.maps.families import ActionMap, ChannelMap, Transform
from tail_dist.maps.frames import FrameMap


@dataclass(frozen=True, eq=False)
class UndoMap:
    """Turns the target's observations into those that the source's policies know."""

    transform: Transform
    source: ObservationLayout
    target: ObservationLayout
    action_map: ActionMap | None = None

    def __call__(self, observation: Any) -> Any:
        """One target observation or a batch -> the same, as the source would have shown it."""
        # The usual call in a control loop, where checks and copies would cost more than the map.
        if type(observation) is np.ndarray and observation.shape == self._vector_shape:
            return self.transform(observation).astype(self._dtype, copy=False)
        return self.source.unflatten(self.transform(self.target.flatten(observation)))

    @cached_property
    def _vector_shape(self) -> tuple[int, ...] | None:
        """The target's shape, if both sides are plain vectors and the source's holds floats."""
        sides = self.source, self.target
        is_plain = not any(side.is_dict or len(side.fields[0].shape) != 1 for side in sides)
        return self.target.fields[0].shape if is_plain and self._dtype.kind == "f" else None

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.source.fields[0].dtype)

    def action(self, action: np.ndarray) -> np.ndarray:
        """The policy's action, or a batch -> what to send to the target."""
        return action if self.action_map is None else self.action_map(action)

    @property
    def is_identity(self) -> bool:
        if isinstance(self.transform, FrameMap):
            return self.transform.is_identity and self.action_map is None
        return (
            isinstance(self.transform, ChannelMap)
            and self.source.size == self.target.size
            and bool(self.transform.untouched.all())
            and self.action_map is None
        )
