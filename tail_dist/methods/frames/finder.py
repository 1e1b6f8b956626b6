"""Fitting a camera after each run in the target, and putting its repair forward."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap, UndoMap
from tail_dist.methods.frames.identifier import FrameEstimate, FrameIdentifier
from tail_dist.methods.frames.judge import TIGHT, FrameReviewer
from tail_dist.methods.frames.source import FrameSource
from tail_dist.methods.trials import Proposal, Trials
from tail_dist.methods.verify.assessment import Assessment, Review
from tail_dist.methods.verify.verdict import PARTLY, Judge

SETTLED = 0.03
PROBE_STEPS = 500


class CameraFinder:
    def __init__(self, judge: Judge, rng: np.random.Generator) -> None:
        assert isinstance(judge.source, FrameSource)
        self.source = judge.source
        self.identifier, self.reviewer = FrameIdentifier(self.source, rng), FrameReviewer(judge)
        self._estimate: FrameEstimate | None = None
        self._gaps: list[float] = []
        self._settled: list[bool] = []
        self._has_searched_again = False

    def prepare(self) -> None:
        self.source.own_errors  # noqa: B018

    def review_map(self, undo: UndoMap, episodes: Sequence[Episode]) -> Review:
        """Of a map that another method found."""
        assert isinstance(undo.transform, FrameMap)
        return self.reviewer.review(FrameEstimate(undo.transform), episodes, None)

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        if (tried := self._estimate) is None:
            assert self.source.nothing is not None
            return self.review_map(self.source.undo_map(self.source.nothing), fresh)
        if not fresh:
            return self.reviewer.review(tried, trials.episodes, None)
        is_lost = bool(self._gaps) and self._gaps[-1] > PARTLY / 2
        afresh, self._has_searched_again = is_lost and not self._has_searched_again, is_lost
        refit = self.identifier.estimate(trials.episodes, afresh)
        drift = self._drift(tried, refit, fresh)
        self._settled.append(drift < SETTLED)
        if drift < SETTLED:
            tried = refit = replace(refit, transform=tried.transform)
        self._estimate = refit
        return self.reviewer.review(tried, fresh, drift)

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        if self._estimate is None or last is None:
            steps = min(trials.budget // 4, PROBE_STEPS)
            trials.probe(steps)
            self._estimate = self.identifier.estimate(trials.episodes)
            is_explained = self.reviewer.explains(self._estimate, trials.episodes)
            if trials.budget >= 6 * steps and not is_explained:
                trials.probe(steps)
                self._estimate = self.identifier.estimate(trials.episodes, afresh=True)
            return Proposal(self.source.undo_map(self._estimate.transform), is_brief=True)
        self._gaps.append(last.gap)
        gaps, is_settled = self._gaps, self._settled[-1]
        if last.is_good:
            is_over = is_settled or trials.left < trials.judge.episode_steps
        else:
            is_stuck = len(gaps) > 3 and min(gaps[-2:]) > max(0.2, 0.9 * min(gaps[:-2]))
            is_over = is_stuck or (len(gaps) > 2 and all(self._settled[-2:]))
        undo = last.undo if is_settled else self.source.undo_map(self._estimate.transform)
        return None if is_over else Proposal(undo)

    def from_log(self, log: Sequence[Episode]) -> tuple[UndoMap, Review]:
        first = self.identifier.estimate([each.head(max(1, each.steps * 3 // 4)) for each in log])
        estimate = self.identifier.estimate(log, not self.reviewer.explains(first, log))
        drift = 0.0 if estimate.strain < TIGHT else self._drift(first, estimate, log)
        review = self.reviewer.review(estimate, log, drift)
        undo = self.source.undo_map(estimate.transform)
        return undo, replace(review, is_tight=estimate.strain < 2 * TIGHT)

    def _drift(self, old: FrameEstimate, new: FrameEstimate, episodes: Sequence[Episode]) -> float:
        seen = np.concatenate([episode.observations for episode in episodes])
        moved = (new.transform(seen) - old.transform(seen)) / self.source.spread[1]
        return float(np.sqrt(np.mean(moved**2)))
