"""Naming the cameras' faults after each run in the target, and putting their repair forward."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap, UndoMap
from tail_dist.maps.explain.frames import of_camera, storage_changes
from tail_dist.maps.findings import Findings
from tail_dist.methods.frames.atlas import Atlas
from tail_dist.methods.frames.formats import OVERSHOOT
from tail_dist.methods.frames.objective import REPLAYED, Footage, Objective
from tail_dist.methods.frames.rehearsal import RoundTrip
from tail_dist.methods.frames.repair import Repair, missing_colour, rehearsed, repair_of, rivalry
from tail_dist.methods.frames.search import Diagnosis, diagnose
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.trials import Proposal, Trials
from tail_dist.methods.verify.assessment import (
    OUTDATED,
    PREDICTION,
    UNEXPLAINED,
    Assessment,
    Review,
)
from tail_dist.methods.verify.verdict import Judge

PROBE_STEPS = 500
EXPLAINED, TIGHT = 0.3, 0.1
"""Prediction errors."""
MOST_MAPS = 3
CHANGED = "actions changed"
OTHER_MAP = "The frames show a change that this map does not undo."


class CameraFinder:
    def __init__(self, judge: Judge, rng: np.random.Generator) -> None:
        assert isinstance(judge.source, FrameSource)
        self.judge, self.source, self.rng = judge, judge.source, rng
        self.diagnoses: list[Diagnosis] = []
        """For each of the source's cameras. So are the next three."""
        self._atlases: list[Atlas] = []
        self._tried: list[Diagnosis] = []
        self._repairs: list[Repair] = []
        self._replays: list[Episode] = []
        self._maps, self._has_retried = 0, False

    def prepare(self) -> None:
        self.source.feeds, self.source.shaken  # noqa: B018

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        if not self.diagnoses:
            self._probe(trials)
        elif fresh:
            self._diagnose(trials.episodes)
        return self._review() if self._repairs else self._review_of_none()

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        if not self.diagnoses:
            self._probe(trials)
        if self._is_outdated and self._maps < MOST_MAPS:
            return Proposal(self._repaired(), is_brief=True)
        if last is None or last.is_good or self._has_retried or last.review.objections:
            return None
        self._has_retried = True  # A brief trial may have been unlucky, or too short to tell.
        return Proposal(last.undo)

    def from_log(self, log: Sequence[Episode]) -> tuple[UndoMap, Review]:
        self._diagnose(log)
        return self._repaired(), self._review()

    def review_map(self, undo: UndoMap, episodes: Sequence[Episode]) -> Review:
        """Of a map that another method found."""
        assert isinstance(undo.transform, FrameMap)
        ((objective,),) = self._objectives(episodes)
        trip = RoundTrip(self.source, slice(None), undo.transform, undo.transform.camera)
        return self._checked([objective], [rehearsed(self.judge, trip)])

    @property
    def _is_outdated(self) -> bool:
        return [each.key for each in self.diagnoses] != [each.key for each in self._tried]

    def _probe(self, trials: Trials) -> None:
        trials.probe(min(trials.budget // 4, PROBE_STEPS))
        self._diagnose(trials.episodes)

    def _replay(self, episodes: Sequence[Episode]) -> None:
        """Twice: to show the atlas where the target's actions lead, and as a null distribution."""
        source, scripted, driven = self.source, self.source.shaken, list[Episode]()
        if source.is_live:
            left = REPLAYED - np.cumsum([0, *(each.steps for each in episodes[:-1])])
            scripts = [each.actions[:n] for each, n in zip(episodes, left, strict=True) if n > 0]
            rng = np.random.default_rng(4)
            self._replays, others = (source.replay(scripts, rng) for _ in range(2))
            scripted, driven = [*source.random, *others], source.shaken
        self._atlases = [Atlas(feed, scripted, driven, source.actions) for feed in source.feeds]

    def _objectives(self, episodes: Sequence[Episode]) -> list[list[Objective]]:
        """For each of the source's cameras, one for each of the target's."""
        source, spec = self.source, self.source.actions
        # Later episodes are the policy's, and so the null distribution gains some of its own.
        own = source.reference[7::8] if self._atlases or not source.is_live else []
        if not self._atlases:
            self._replay(episodes)
        own = [*self._replays, *own] or source.reference
        shown = [feed.measured(episodes, OVERSHOOT) for feed in source.target_feeds]
        return [
            [Objective((feed, other), atlas, episodes, footage, spec) for other in shown]
            for feed, atlas in zip(source.feeds, self._atlases, strict=True)
            for footage in [Footage(feed, own, spec, feed.format.colours)]
        ]

    def _diagnose(self, episodes: Sequence[Episode]) -> None:
        """Each of the source's cameras gets one of the target's, so that the loss is least."""
        self.source.problem.reporter.phase("Looking for faults in the frames")
        known = {each.objective.names: each.hypothesis for each in self.diagnoses}
        objectives = self._objectives(episodes)

        def found(objective: Objective, may_fit: bool) -> Diagnosis:
            return diagnose(objective, known.get(objective.names), may_fit)

        chosen = objectives[0]
        # Fits are slow, so every pair gets one only if plain choices explain too little.
        for may_fit in (False, True) if chosen[1:] else ():
            table = [[found(own, may_fit) for own in row] for row in objectives]
            losses = [[each.objective.loss(each.hypothesis) for each in row] for row in table]
            pairs = [table[row][at] for row, at in np.transpose(linear_sum_assignment(losses))]
            chosen = [each.objective for each in pairs]
            if all(each.objective.error(each.camera) <= EXPLAINED for each in pairs):
                break
        self.diagnoses = [found(own, True) for own in chosen]

    def _repaired(self) -> UndoMap:
        self._tried, self._maps = self.diagnoses, self._maps + 1
        seed = int(self.rng.integers(2**31))
        self._repairs = [repair_of(self.judge, self.source, each, seed) for each in self._tried]
        feeds = [each.objective.feeds[1] for each in self._tried]
        maps = [(feed, own.transform) for feed, own in zip(feeds, self._repairs, strict=True)]
        return self.source.undo_map(self.source.joined(maps))

    def _review_of_none(self) -> Review:
        """A short run may be lucky, so it cannot outweigh a fault that the frames show."""
        before = self._error_of_none([each.objective for each in self.diagnoses])
        evidence = {PREDICTION: {"source": 0.0, "before": before, "after": before}}
        if max(each.objective.error(each.camera) for each in self.diagnoses) > EXPLAINED:
            return Review(objections=[UNEXPLAINED], evidence=evidence)
        if before <= EXPLAINED and not any(each.hypothesis.price for each in self.diagnoses):
            return Review(evidence=evidence)
        return Review(objections=[OTHER_MAP], evidence=evidence, least_gap=1.0)

    def _review(self) -> Review:
        review = self._checked([each.objective for each in self.diagnoses], self._repairs)
        changes, doubts = [], [OUTDATED] * self._is_outdated
        for tried, found, repair in zip(self._tried, self.diagnoses, self._repairs, strict=True):
            told = [*tried.hypothesis.describe(tried.objective), *storage_changes(repair.transform)]
            changes += [each.to_json() for each in of_camera(tried.objective.names[0], told)]
            doubts += [] if review.objections else rivalry(self.source, found, repair.transform)
        return replace(review, findings=Findings(changes=tuple(changes)), doubts=doubts)

    def _checked(self, objectives: Sequence[Objective], repairs: Sequence[Repair]) -> Review:
        pairs = list(zip(objectives, (each.transform for each in repairs), strict=True))
        errors = {"source": 0.0, "after": max(_error(*pair) for pair in pairs)}
        if self.source.nothing is not None:
            errors["before"] = self._error_of_none(objectives)
        objections = [reason for each in repairs for reason in each.objections]
        objections += [UNEXPLAINED] * (errors["after"] > EXPLAINED)
        objections = objections or [reason for pair in pairs for reason in missing_colour(*pair)]
        return Review(
            objections=objections,
            evidence={
                PREDICTION: errors,
                CHANGED: {"after": max(each.changed for each in repairs)},
            },
            # Only a trial vouches for the vectors beside the images.
            is_tight=errors["after"] < TIGHT and not self.source.vectors,
            least_gap=max(each.gap for each in repairs),
            controls=next((each.controls for each in repairs if each.controls), None),
        )

    def _error_of_none(self, objectives: Sequence[Objective]) -> float:
        return max(
            _error(each, FrameMap.identity(each.feeds[0].format, each.feeds[1].format.dtype))
            if len(set(each.names)) == 1
            else 1.0
            for each in objectives
        )


def _error(objective: Objective, transform: FrameMap) -> float:
    """A map that reads the values in another format than the target's explains nothing."""
    return (
        objective.error(transform.camera) if transform.target == objective.feeds[1].format else 1.0
    )
