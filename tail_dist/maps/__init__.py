"""Undo maps: their operations, files and explanation. Applying one needs NumPy alone."""

from tail_dist.maps.echoes import Echo
from tail_dist.maps.fields import FieldMaps
from tail_dist.maps.frames import FrameMap
from tail_dist.maps.operations import (
    ActionMap,
    AffineMap,
    Chain,
    ChannelMap,
    Clip,
    NeuralMap,
    Operation,
    Recall,
    Transform,
    Wrap,
    fused,
    inverse,
    operations_of,
)
from tail_dist.maps.running import RunningMap
from tail_dist.maps.undo import UndoMap

__all__ = [
    "ActionMap",
    "AffineMap",
    "Chain",
    "ChannelMap",
    "Clip",
    "Echo",
    "FieldMaps",
    "FrameMap",
    "NeuralMap",
    "Operation",
    "Recall",
    "RunningMap",
    "Transform",
    "UndoMap",
    "Wrap",
    "fused",
    "inverse",
    "operations_of",
]
