"""Choosing, by what the source shows, the parts that differ between vectors and images."""

import numpy as np

from tail_dist.methods.frames.identifier import FrameIdentifier
from tail_dist.methods.frames.judge import FrameJudge
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.learned.identifier import Identifier
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge


def source_of(problem: Problem, settings: SourceSettings) -> Source:
    return (FrameSource if problem.source.observations.has_image else Source)(problem, settings)


def identifier_for(source: Source, rng: np.random.Generator) -> Identifier | FrameIdentifier:
    if isinstance(source, FrameSource):
        return FrameIdentifier(source, rng)
    return Identifier(source, rng)


def judge_for(source: Source) -> Judge:
    return FrameJudge(source) if isinstance(source, FrameSource) else Judge(source)
