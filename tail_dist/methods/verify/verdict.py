"""Weighing the evidence. A false `restored` is the worst mistake, so every check must pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.maps.explain import Change
from tail_dist.maps.findings import Findings
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.assessment import (
    DISTANCE,
    LENGTH,
    PREDICTION,
    UNEXPLAINED,
    Assessment,
    Controls,
    Review,
    Trial,
    flat,
)
from tail_dist.methods.verify.behaviour import NullDistribution
from tail_dist.methods.verify.checks import CHECKS, TOLERATED_GAP, Finding, distance

PARTLY = 0.6
"""The gap under which a repair counts as partial."""
MOST_EXCUSED = 0.45
"""The gap from which a policy has failed, even if it does so behind a sound driver too."""
ABANDONED = "The best map found did no better than none, so the map handed back changes nothing."
PHYSICS = Change(
    "physics",
    "The interface is sound, and the policy still fails. What is left is the physics: compare "
    "masses, friction, gains and the ground.",
)


class Judge:
    def __init__(self, source: Source) -> None:
        self.source, self.problem = source, source.problem

    @cached_property
    def nulls(self) -> list[NullDistribution]:
        return [self._null_of(own) for own in self.source.behaviour]

    @property
    def episode_steps(self) -> int:
        """What it takes to see each policy through one episode."""
        return sum(null.typical for null in self.nulls)

    def assess(
        self, undo: UndoMap, trial: Trial, review: Review, needs_whole: bool = True
    ) -> Assessment:
        self.problem.reporter.phase("Verifying")
        if not (trial and all(trial)):
            reason = "No target steps were left to try the map on. Raise target_steps."
            return self.untried(undo, review, reason)
        seen = [mapped(own, undo) for own in trial]
        controls = None if review.advice else review.controls
        gap, reasons = self.behaviour(seen, review.is_tight, controls)
        if reasons:
            reasons += review.advice
        if reasons and review.is_sound and gap > TOLERATED_GAP:
            review = replace(
                review, findings=replace(review.findings, changes=(PHYSICS.to_json(),))
            )
        for null, own in zip(self.nulls, trial if needs_whole else (), strict=False):
            is_whole = any(each.ended or each.steps >= null.typical for each in own)
            if not (is_whole or review.is_tight or reasons):
                reasons.append(
                    "The policy looks right, but was not seen through a whole episode (about "
                    f"{null.typical} steps). Raise target_steps."
                )
        null = self.nulls[0]
        measured, lifetime = null.distance(seen[0]), null.lifetime(seen[0])
        before = {} if self.source.nothing is None else {"before": null.distance(trial[0]).value}
        evidence = {
            DISTANCE: {"source": measured.usual, **before, "after": measured.value},
            LENGTH: {"source": lifetime.usual, "after": lifetime.value},
        }
        return self._conclude(undo, trial, review, gap, reasons, evidence)

    def untried(self, undo: UndoMap, review: Review, reason: str | None) -> Assessment:
        """For a map that no policy has acted behind. `reason` is why that keeps it unproven."""
        gap = 1.0 if UNEXPLAINED in review.objections else 0.0
        review = replace(review, doubts=[*review.doubts, *filter(None, [reason])])
        return self._conclude(undo, [], review, gap, [], {})

    def abandoned(self, review: Review) -> Assessment:
        """No map, in the place of one that explains the steps less well."""
        assert self.source.nothing is not None
        errors = {**review.prediction_errors, "after": review.prediction_errors["before"]}
        findings = Findings(dead=review.findings.dead)
        bare = Review(findings, [ABANDONED, UNEXPLAINED], {PREDICTION: errors})
        return self.untried(self.source.undo_map(self.source.nothing), bare, None)

    def behaviour(
        self, seen: Trial, is_tight: bool, controls: Controls | None = None
    ) -> tuple[float, list[str]]:
        """The worst policy's gap, and what is wrong.

        A policy also passes the distance check near those of its `controls` that did not fall.
        """
        found: list[Finding] = []
        for policy, (null, episodes) in enumerate(zip(self.nulls, seen, strict=False)):
            own = {check: check(null, episodes, is_tight) for check in CHECKS}
            gap = max(gap for gap, _ in own.values())
            if controls is not None and own[distance][1] and gap < MOST_EXCUSED:
                sound = [each for each in controls(policy) if not null.is_fall(each)]
                if len(sound) > 1 and not distance(self._null_of(sound), episodes, is_tight)[1]:
                    own[distance] = own[distance][0], None
            found += own.values()
        reasons = dict.fromkeys(reason for _, reason in found if reason)
        return max(gap for gap, _ in found), list(reasons)

    def is_better(self, assessment: Assessment, other: Assessment) -> bool:
        """By the verdict, then by how the policy did, and else by the prediction error."""
        if assessment.is_good or other.is_good:
            return assessment.is_good
        lead = min(other.gap, 1) - min(assessment.gap, 1)
        if assessment.trial and other.trial and abs(lead) > TOLERATED_GAP:
            return lead > 0
        if not other.undo.is_identity and other.trial and not other.review.objections:
            return False
        errors = assessment.review.prediction_errors
        return errors.get("after", 0) <= errors.get("before", np.inf)

    def outcome(self, assessment: Assessment, held_out: Sequence[Episode] = ()) -> Outcome:
        return Outcome(
            assessment.undo,
            assessment.verdict,
            assessment.reasons,
            assessment.evidence,
            assessment.review.findings,
            source_episodes=self.source.reference[:100],
            held_out=flat(assessment.trial) or held_out[:100],
            replay=assessment.review.replay,
        )

    def _null_of(self, episodes: Sequence[Episode]) -> NullDistribution:
        return NullDistribution(episodes, self.source.random, self.source.features)

    def _conclude(
        self,
        undo: UndoMap,
        trial: Trial,
        review: Review,
        gap: float,
        reasons: Sequence[str],
        evidence: dict[str, dict[str, float]],
    ) -> Assessment:
        gap, reasons = max(gap, review.least_gap), [*review.objections, *reasons] or review.doubts
        if not reasons:
            verdict = Verdict.UNCHANGED if undo.is_identity else Verdict.RESTORED
        else:
            verdict = Verdict.PARTIAL if gap < PARTLY else Verdict.FAILED
        return Assessment(
            undo, trial, review, verdict, gap, tuple(reasons), {**review.evidence, **evidence}
        )


def mapped(episodes: Sequence[Episode], undo: UndoMap) -> list[Episode]:
    return [replace(each, observations=undo.mapped(each)) for each in episodes]
