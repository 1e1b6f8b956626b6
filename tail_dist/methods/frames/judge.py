"""The verdict on a map for images. The rules are the usual ones, and the measures differ."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap
from tail_dist.maps.explain.frames import camera_name
from tail_dist.maps.findings import Findings
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.identifier import FrameEstimate
from tail_dist.methods.frames.rehearsal import RoundTrip, changed_actions, rehearsed
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.identify.estimate import Estimate
from tail_dist.methods.verify.assessment import Assessment
from tail_dist.methods.verify.behaviour import Yardstick
from tail_dist.methods.verify.verdict import (
    PARTLY,
    TOLERATED_DRIFT,
    TOLERATED_PREDICTION_ERROR,
    Judge,
    Trial,
)

TOLERATED_CHANGE = 0.05
"""The share of its actions that a policy may change behind the camera and the map."""
CHANGED = "actions changed"


class FrameJudge(Judge):
    source: FrameSource

    def __init__(self, source: FrameSource) -> None:
        super().__init__(source)
        self._losses: dict[FrameMap, tuple[float, float, list[str]]] = {}

    @cached_property
    def nothing(self) -> FrameMap | None:
        ours, theirs = self.source.format, self.source.target_format
        return FrameMap.identity(ours, theirs.dtype) if ours.shape == theirs.shape else None

    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        source, reduced = self.source, self.source.format.reduced
        deviation = np.sqrt(reduced(source.sample(256)).var(axis=0).mean()) or 1.0
        return [
            Yardstick(own, source.random, lambda frames: reduced(frames) / deviation)
            for own in source.behaviour
        ]

    def prepare(self) -> None:
        self.yardsticks, self.source.own_errors  # noqa: B018

    def _errors(self, estimate: Estimate, episodes: Sequence[Episode]) -> dict[str, float]:
        """For the share of the frames, or of the steps, that is like nothing in the source."""
        source, errors = self.source, {"source": max(self.source.own_errors)}
        for name, transform in (("before", self.nothing), ("after", estimate.transform)):
            if isinstance(transform, FrameMap):
                footage = Footage(transform.target, episodes, source.format.colours)
                errors[name] = errors["source"] + source.strain(transform, footage)
        return errors

    def explains(self, estimate: Estimate, episodes: Sequence[Episode]) -> bool:
        assert isinstance(estimate.transform, FrameMap)
        footage = Footage(estimate.transform.target, episodes, self.source.format.colours)
        return self.source.strain(estimate.transform, footage) <= TOLERATED_PREDICTION_ERROR
