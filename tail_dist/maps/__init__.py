"""Undo maps: their families, files and explanation. Applying one needs NumPy alone."""

from tail_dist.maps.families import ActionMap, AffineMap, ChannelMap, NeuralMap, Transform
from tail_dist.maps.frames import FrameMap
from tail_dist.maps.undo import UndoMap

__all__ = ["ActionMap", "AffineMap", "ChannelMap", "FrameMap", "NeuralMap", "Transform", "UndoMap"]
