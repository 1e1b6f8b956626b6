"""What the source's learned model says of a map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps.findings import Findings
from tail_dist.methods.learned.doubt import episodes_in_doubt
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.learned.prediction import (
    dead_channels,
    dead_in_place,
    prediction_errors,
    unmatched_rows,
)
from tail_dist.methods.verify.assessment import PREDICTION, UNEXPLAINED, Review
from tail_dist.methods.verify.verdict import Judge

TOLERATED_PREDICTION_ERROR = 0.3
TOLERATED_DRIFT = 0.15
"""How far the trial's steps may move the map, in deviations."""
TIGHT = 0.06
"""A strain and a drift under which the map and the physics are right to the model's precision."""


class Reviewer:
    def __init__(self, judge: Judge) -> None:
        self.judge, self.source = judge, judge.source

    def prepare(self) -> None:
        """Gather from the source all that a review is sure to need."""
        if not self.source.is_repeatable:
            self.source.dynamics  # noqa: B018

    def errors(self, estimate: Estimate, episodes: Sequence[Episode]) -> dict[str, float]:
        read = estimate.reading(episodes)
        return (
            prediction_errors(self.source, read, estimate.transform, self.source.nothing)
            if read
            else {}
        )

    def explains(self, estimate: Estimate, episodes: Sequence[Episode]) -> bool:
        return not is_unexplained(self.errors(estimate, episodes))

    def review(
        self, estimate: Estimate, episodes: Sequence[Episode], drift: float | None
    ) -> Review:
        """`drift` is how far a fit to these steps moved the map."""
        errors = self.errors(estimate, episodes)
        objections = []
        if is_unexplained(errors):
            objections.append(UNEXPLAINED)
        elif drift is not None and drift > TOLERATED_DRIFT:
            objections.append("The last episodes still changed the map. Give it more target steps.")
        is_tight = drift is not None and max(drift, estimate.strain) < TIGHT
        review = Review(objections=objections, evidence={PREDICTION: errors}, is_tight=is_tight)
        return self.completed(review, estimate, episodes)

    def completed(self, review: Review, estimate: Estimate, episodes: Sequence[Episode]) -> Review:
        """With what the map leaves dead, late or undetermined."""
        source, label = self.source, self.source.structure.label
        seen = [
            replace(each, observations=estimate.transform(each.observations)) for each in episodes
        ]
        if dead := dead_channels(source, seen):
            dead = tuple(
                np.setdiff1d(dead, unmatched_rows(source, estimate.transform, episodes)).tolist()
            )
        # A poor map can fill dead channels and starve live ones, so look at the target's own.
        if review.objections and source.nothing is not None:
            dead = dead_in_place(source, episodes) or dead
        findings = Findings(
            dead=dead,
            delay=estimate.reading.delay,
            source_mean=tuple(source.spread[0].tolist()),
            source_deviation=tuple(source.usual_states.std(axis=0).tolist()),
        )
        if (errors := estimate.uncertainty) is not None:
            findings = replace(
                findings,
                scale_error=tuple(errors.scale.tolist()),
                offset_error=tuple(errors.offset.tolist()),
                undetermined=tuple(np.setdiff1d(estimate.undetermined, dead).tolist()),
            )
        objections, doubts = [], []
        if dead:
            objections.append(f"Nothing in the target carries {label(dead)}. Check the sensors.")
        if findings.delay:
            objections.append(
                f"The target's observations arrive {findings.delay} step(s) late, which this map "
                "does not undo. Remove the delay, or the other change."
            )
        if (
            findings.undetermined
            and not (objections or review.objections)
            and self._doubt_matters(estimate)
        ):
            doubts.append(
                f"The steps did not determine {label(findings.undetermined)}, on which the policy "
                "may depend. Add target steps in which they move."
            )
        return replace(
            review, findings=findings, objections=[*objections, *review.objections], doubts=doubts
        )

    def _doubt_matters(self, estimate: Estimate) -> bool:
        """Whether the policy fails in the source behind maps as wrong as this one may be."""
        if self.source.undo_map(estimate.transform, estimate.reading.action_map).is_identity:
            return False
        if not self.source.is_live:
            return True
        return bool(self.judge.behaviour(episodes_in_doubt(self.source, estimate), False)[1])


def is_unexplained(errors: Mapping[str, float]) -> bool:
    return bool(errors) and errors["after"] - errors["source"] > TOLERATED_PREDICTION_ERROR
