"""Distortions that turn a source into a target for experiments, and their exact inverses."""

from tail_dist.envs.distortions.actions import PermuteActions
from tail_dist.envs.distortions.invertible import (
    MixObservation,
    MultiplyObservation,
    NegateObservation,
    OffsetObservation,
    PermuteObservation,
    RewireObservation,
    RotateObservation,
    ScaleObservation,
    WarpObservation,
)
from tail_dist.envs.distortions.physics import ScaleMass
from tail_dist.envs.distortions.scoring import Truth, healthy, truth
from tail_dist.envs.distortions.sensors import AddNoise, LagObservation, ZeroObservation
from tail_dist.envs.distortions.specs import KINDS, distort

__all__ = [
    "KINDS",
    "AddNoise",
    "LagObservation",
    "MixObservation",
    "MultiplyObservation",
    "NegateObservation",
    "OffsetObservation",
    "PermuteActions",
    "PermuteObservation",
    "RewireObservation",
    "RotateObservation",
    "ScaleMass",
    "ScaleObservation",
    "Truth",
    "WarpObservation",
    "ZeroObservation",
    "distort",
    "healthy",
    "truth",
]
