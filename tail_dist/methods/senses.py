"""Choosing, by what the source shows, the parts that differ between vectors and images.

Those that learn need torch, which takes seconds to import, so they are imported when first needed.
"""

from typing import TYPE_CHECKING

import numpy as np

from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge

if TYPE_CHECKING:
    from tail_dist.methods.frames.finder import CameraFinder
    from tail_dist.methods.learned.finder import MapFinder


def source_of(problem: Problem, settings: SourceSettings) -> Source:
    if not problem.source.observations.has_image:
        return Source(problem, settings)
    from tail_dist.methods.frames.source import FrameSource

    return FrameSource(problem, settings)


def has_faults(source: Source) -> bool:
    """Whether to search for faults. With no randomness, one replay gives any map exactly."""
    if source.domain.observations.has_image or source.is_repeatable:
        return False
    return bool(len(source.structure.sensed))


def map_finder(judge: Judge, rng: np.random.Generator) -> "MapFinder | CameraFinder":
    if judge.source.domain.observations.has_image:
        from tail_dist.methods.frames.finder import CameraFinder

        return CameraFinder(judge, rng)
    from tail_dist.methods.learned.finder import MapFinder

    return MapFinder(judge, rng)
