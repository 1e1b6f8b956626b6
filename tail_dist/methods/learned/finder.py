"""Fitting a map through a learned model of the source, and refitting it after each trial."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.learned.identifier import Identifier
from tail_dist.methods.learned.review import TIGHT, Reviewer
from tail_dist.methods.trials import Proposal, Trials
from tail_dist.methods.verify.assessment import Assessment, Review
from tail_dist.methods.verify.verdict import PARTLY

SETTLED = 0.03
"""A map that new steps move by less than this many deviations needs no more of them."""
FITFUL = 0.15
"""The share of channels that may still jump in a map that works: each rare event moves one."""


class MapFinder:
    def __init__(self, identifier: Identifier, reviewer: Reviewer) -> None:
        self.identifier, self.reviewer, self.source = identifier, reviewer, reviewer.source
        self._estimate: Estimate | None = None
        self._gaps: list[float] = []
        self._settled: list[bool] = []
        self._has_searched_again = False

    @property
    def probe_steps(self) -> int:
        return max(500, 30 * min(self.source.domain.observations.size, 100))

    def prepare(self) -> None:
        self.reviewer.prepare()

    def review_map(self, undo: UndoMap, episodes: Sequence[Episode]) -> Review:
        """Of a map that another method found."""
        return self.reviewer.review(Estimate(undo.transform, strain=np.inf), episodes, None)

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        """Of the map last put forward, or of none. A fit to the fresh steps should not move it."""
        if (tried := self._estimate) is None:
            assert self.source.nothing is not None
            return self.reviewer.review(Estimate(self.source.nothing, strain=np.inf), fresh, None)
        if not fresh:
            return self.reviewer.review(tried, trials.episodes, None)
        is_lost = bool(self._gaps) and self._gaps[-1] > PARTLY / 2
        afresh, self._has_searched_again = is_lost and not self._has_searched_again, is_lost
        refit = self.identifier.estimate(trials.episodes, afresh=afresh, may_bend=True)
        drifts = self._drifts(tried, refit, fresh)
        is_settled = _overall(drifts) < SETTLED and refit.has_form_of(tried)
        # Probes leave a dense map's many weights rough where the policy goes, so it is fitted
        # there before it can count as settled, and then no channel may still move.
        if isinstance(refit.transform, AffineMap) and not self.source.is_repeatable:
            is_settled &= bool(self._gaps) and drifts.max(initial=0) < SETTLED
        self._settled.append(is_settled)
        if is_settled:
            tried = replace(refit, transform=tried.transform)
        self._estimate = tried if is_settled else refit
        return self.reviewer.review(tried, fresh, _overall(drifts, FITFUL))

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        if self._estimate is None or last is None:
            self._estimate = self._identify(trials)
            # Brief, since a first map is seldom the last. It has only to reach the policy's states.
            return Proposal(self._undo(self._estimate), is_brief=True)
        self._gaps.append(last.gap)
        gaps, is_settled = self._gaps, self._settled[-1]
        if last.is_good:
            in_doubt = np.setdiff1d(self._estimate.undetermined, self._estimate.unfed)
            is_over = (is_settled and not len(in_doubt)) or trials.left < trials.judge.episode_steps
        else:
            is_stuck = len(gaps) > 3 and min(gaps[-2:]) > max(0.2, 0.9 * min(gaps[:-2]))
            is_over = is_stuck or (len(gaps) > 2 and all(self._settled[-2:]))
        return (
            None if is_over else Proposal(last.undo if is_settled else self._undo(self._estimate))
        )

    def from_log(self, log: Sequence[Episode]) -> tuple[UndoMap, Review]:
        """Fit to the first three quarters of each episode, and review by what the rest changes."""
        first = self.identifier.estimate([each.head(max(1, each.steps * 3 // 4)) for each in log])
        lost = not self.reviewer.explains(first, log)
        estimate = self.identifier.estimate(log, afresh=lost, may_bend=True)
        drift = _overall(self._drifts(first, estimate, log))
        review = self.reviewer.review(estimate, log, 0.0 if estimate.strain < TIGHT else drift)
        return self._undo(estimate), replace(review, is_tight=estimate.strain < 2 * TIGHT)

    def _identify(self, trials: Trials) -> Estimate:
        self.prepare()
        steps = min(trials.budget // 4, self.probe_steps)
        if self.source.is_repeatable:
            trials.probe(min(steps, 25 * self.source.domain.observations.size))
            if exact := self.identifier.paired(trials.episodes):
                return exact
        trials.probe(steps - sum(episode.steps for episode in trials.probes))
        estimate = self.identifier.estimate(trials.episodes)
        if trials.budget >= 6 * steps and not self.reviewer.explains(estimate, trials.episodes):
            trials.probe(steps)
            estimate = self.identifier.estimate(trials.episodes, afresh=True)
        return estimate

    def _undo(self, estimate: Estimate) -> UndoMap:
        return self.source.undo_map(estimate.transform, estimate.reading.action_map)

    def _drifts(self, old: Estimate, new: Estimate, episodes: Sequence[Episode]) -> np.ndarray:
        """How far the map moved, in deviations, in each channel that both maps feed."""
        seen = np.concatenate([episode.observations for episode in episodes])
        moved = (new.transform(seen) - old.transform(seen)) / self.source.spread[1]
        return np.delete(np.sqrt(np.mean(moved**2, axis=0)), np.union1d(old.unfed, new.unfed))


def _overall(drifts: np.ndarray, left_out: float = 0.0) -> float:
    """The root mean square, with a share of the largest left out."""
    kept = np.sort(drifts)[: len(drifts) - int(left_out * len(drifts))]
    return float(np.sqrt(np.mean(kept**2))) if len(kept) else 0.0
