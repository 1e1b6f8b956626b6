"""The undo map that users hold."""

from dataclasses import dataclass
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
        return self.source.unflatten(self.transform(self.target.flatten(observation)))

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
