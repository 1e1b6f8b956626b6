"""What a simulator tells of its servos, beyond what its spaces do."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Servos:
    """NaN marks what the simulator does not tell."""

    scale: np.ndarray
    pose: np.ndarray
    """(channels,) of a channel that shows scale × angle − pose."""
    action_scale: np.ndarray
    """(actions,) how far a unit of action moves its actuator's control."""
    parents: np.ndarray
    """(actions,) the action whose joint carries each one's, and −1 for a joint on the base."""
