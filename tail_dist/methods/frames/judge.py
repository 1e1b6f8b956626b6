"""The verdict on a map for images. The rules are the usual ones, and the measures differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap
from tail_dist.maps.explain.frames import camera_name
from tail_dist.methods.frames.identifier import FrameEstimate
from tail_dist.methods.frames.palette import missing_colour
from tail_dist.methods.frames.rehearsal import RoundTrip, changed_actions, rehearsed
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.tail.frames import FrameScaling
from tail_dist.methods.verify.assessment import PREDICTION, UNEXPLAINED, Assessment, Review, Trial
from tail_dist.methods.verify.behaviour import Yardstick
from tail_dist.methods.verify.verdict import Judge

TOLERATED_CHANGE = 0.05
"""The share of its actions that a policy may change behind the camera and the map."""
CHANGED = "actions changed"
TIGHT, TOLERATED_DRIFT, TOLERATED_ERROR = 0.06, 0.15, 0.3


class FrameYardstick(Yardstick):
    def __init__(self, reference: Sequence[Episode], source: FrameSource) -> None:
        self._scaling = FrameScaling.of_frames(source.format, source.sample(256))
        super().__init__(reference, source.random, np.ones(self._scaling.size))

    def _windows(self, episode: Episode) -> tuple[list[np.ndarray], np.ndarray]:
        features = self._scaling.standardise(torch.tensor(episode.observations)).numpy()
        return super()._windows(replace(episode, observations=features))


@dataclass(frozen=True)
class _Loss:
    """What the camera costs the policy even behind the map."""

    changed: float = 0.0
    gap: float = 0.0
    faults: tuple[str, ...] = ()


class FrameJudge(Judge):
    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        assert isinstance(self.source, FrameSource)
        return [FrameYardstick(own, self.source) for own in self.source.behaviour]

    def behaviour(self, seen: Trial, is_tight: bool, excused: float = 0) -> tuple[float, list[str]]:
        """Random starts blur the distance, so a policy that wanders shows mostly in the length."""
        gap, reasons = super().behaviour(seen, is_tight, excused)
        wandering = np.mean([episode.steps for episode in self.source.random])
        lengths = [each.lifetime(own) for each, own in zip(self.yardsticks, seen, strict=False)]
        delays = [
            float((length.value - length.usual) / (wandering - length.usual))
            for length in lengths
            if length.usual < min(wandering / 1.5, length.value)
        ]
        return max(delays) if reasons and delays else gap, reasons

    def is_better(self, assessment: Assessment, other: Assessment) -> bool:
        """The run with no map is short, and the luck of its start outweighs what a map does."""
        is_explained = UNEXPLAINED not in assessment.review.objections
        # A camera that explains the frames is the cause, even where its inverse gains nothing.
        is_cause = (
            is_explained
            and assessment.evidence[CHANGED]["after"] > TOLERATED_CHANGE
            and not other.is_good
        )
        return is_cause or super().is_better(assessment, replace(other, trial=[]))


class FrameReviewer:
    def __init__(self, judge: Judge) -> None:
        assert isinstance(judge.source, FrameSource)
        self.judge, self.source = judge, judge.source
        self._losses: dict[FrameMap, _Loss] = {}

    def explains(self, estimate: FrameEstimate, episodes: Sequence[Episode]) -> bool:
        return self.source.strain(estimate.transform, episodes) <= TOLERATED_ERROR

    def review(
        self, estimate: FrameEstimate, episodes: Sequence[Episode], drift: float | None
    ) -> Review:
        errors, objections = self.errors(estimate, episodes), []
        if errors["after"] - errors["source"] > TOLERATED_ERROR:
            objections.append(UNEXPLAINED)
        elif drift is not None and drift > TOLERATED_DRIFT:
            objections.append("The last episodes still changed the map. Give it more target steps.")
        is_tight = drift is not None and max(drift, estimate.strain) < TIGHT
        review = Review(objections=objections, evidence={PREDICTION: errors}, is_tight=is_tight)
        return self.completed(review, estimate, episodes)

    def errors(self, estimate: FrameEstimate, episodes: Sequence[Episode]) -> dict[str, float]:
        """The share of the frames, or of the steps, that is like nothing in the source."""
        own = max(self.source.own_errors)
        return {"source": own} | {
            name: own + self.source.strain(transform, episodes)
            for name, transform in (("before", self.source.nothing), ("after", estimate.transform))
            if isinstance(transform, FrameMap)
        }

    def completed(
        self, review: Review, estimate: FrameEstimate, episodes: Sequence[Episode]
    ) -> Review:
        """With what the camera loses, and the other cameras that it may be."""
        transform = estimate.transform
        if transform not in self._losses:
            self._losses[transform] = self._loss(transform)
        loss = self._losses[transform]
        objections = [*loss.faults, *review.objections]
        if (colour := missing_colour(self.source, transform, episodes)) is not None:
            objections.append(
                f"Behind the map, hardly a frame has the colour {np.rint(255 * colour).astype(int)}"
                " of 255, which most of the source's have. The camera may give it the shade of "
                "something else, which no map can undo."
            )
        return replace(
            review,
            objections=objections,
            evidence={**review.evidence, CHANGED: {"after": loss.changed}},
            least_gap=loss.gap,
            doubts=[] if objections else self._rivalry(estimate, transform),
        )

    def _loss(self, transform: FrameMap) -> _Loss:
        if transform.family == "exact":
            return _Loss()
        changed = changed_actions(self.source, RoundTrip(transform, transform.camera))
        gap, faults = 0.0, list[str]()
        if self.source.is_live and changed:
            gap, faults = self.judge.behaviour(rehearsed(self.source, transform), True)
        if changed <= TOLERATED_CHANGE and not faults:
            return _Loss(changed)
        reason = (
            f"The target's camera ({camera_name(transform.camera)}) loses something that the "
            "policy needs, and the map cannot bring it back: in the source, behind that camera and "
            f"the map, {changed:.0%} of its actions change. Fix the camera, or train with it."
        )
        return _Loss(changed, gap, (reason,))

    def _rivalry(self, estimate: FrameEstimate, transform: FrameMap) -> list[str]:
        for rival in estimate.rival_cameras:
            if changed_actions(self.source, RoundTrip(transform, rival)) > 2 * TOLERATED_CHANGE:
                return [
                    f'The steps fit "{camera_name(rival)}" as well as '
                    f'"{camera_name(transform.camera)}", and the policy acts differently in the '
                    "two. Raise target_steps, or compare a frame with the source's by eye."
                ]
        return []
