"""Fitting a map through a learned model of the source, and refitting it after each trial."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.methods.learned.estimate import Estimate, Estimator
from tail_dist.methods.learned.events import event_probe, event_shares
from tail_dist.methods.learned.review import TIGHT, is_unexplained, prediction_errors, review_of
from tail_dist.methods.settings import ProbeSettings
from tail_dist.methods.trials import TRIAL_STEPS, Proposal, Trials
from tail_dist.methods.verify.assessment import Assessment, Review
from tail_dist.methods.verify.verdict import PARTLY, Judge

SETTLED = 0.03
"""A map that new steps move by less than this many deviations needs no more of them."""


class MapFinder:
    def __init__(self, judge: Judge, rng: np.random.Generator) -> None:
        self.judge, self.source, self.estimator = judge, judge.source, Estimator(judge.source, rng)
        self._estimate: Estimate | None = None
        self._gaps: list[float] = []
        self._settled: list[bool] = []
        self._has_searched_again, self._driven = False, 0

    def prepare(self) -> None:
        if not self.source.is_repeatable:
            self.source.dynamics  # noqa: B018

    def review_map(self, undo: UndoMap, episodes: Sequence[Episode]) -> Review:
        """Of a map that another method found."""
        return review_of(self.judge, Estimate(undo.transform), episodes)

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        """Of the map last put forward, or of none. A fit to the fresh steps should not move it."""
        if (tried := self._estimate) is None:
            assert self.source.nothing is not None
            return review_of(self.judge, Estimate(self.source.nothing), fresh)
        if not fresh:
            return review_of(self.judge, tried, trials.episodes)
        is_lost = bool(self._gaps) and self._gaps[-1] > PARTLY / 2
        afresh, self._has_searched_again = is_lost and not self._has_searched_again, is_lost
        refit = self.estimator(trials.episodes, afresh=afresh, may_bend=True)
        drift = self._drift(tried, refit, fresh)
        is_settled = drift < SETTLED and refit.form == tried.form
        # Probes leave a dense map's many weights rough where the policy goes, so it is fitted
        # there before it can count as settled.
        is_settled &= bool(self._gaps) or not self._is_dense(refit)
        self._settled.append(is_settled)
        if is_settled:
            tried = replace(refit, transform=tried.transform)
        self._estimate = tried if is_settled else refit
        review = review_of(self.judge, tried, fresh, drift)
        # Nor does a close fit vouch for a map before the policy has been far into an episode.
        self._driven += sum(episode.steps for episode in fresh)
        is_early = self._driven < self.judge.episode_steps / (1 if self._is_dense(tried) else 2)
        return replace(review, is_tight=review.is_tight and not is_early)

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        steps = min(trials.budget // 8, TRIAL_STEPS)
        if self._estimate is None or last is None:
            first = self._estimate = self._with_events(trials, self._identify(trials))
            # Brief, since a first map is seldom the last. It has only to reach the policy's states.
            if not len(self._awaited(first, trials.unspent)):
                return Proposal(self._undo(first), is_brief=True, steps=steps)
            # An event that a dense map has not seen upsets it, and the episode may never end.
            if self._is_dense(first):
                steps = self.judge.episode_steps * 5 // 4
                return Proposal(self._undo(first), is_brief=True, steps=steps)
            return Proposal(self._undo(first), steps=steps)
        self._gaps.append(last.gap)
        gaps, is_settled = self._gaps, self._settled[-1]
        if last.is_good:
            in_doubt = np.setdiff1d(self._estimate.unsettled, self._estimate.unfed)
            is_over = is_settled and not (len(in_doubt) and trials.left >= self.judge.episode_steps)
        else:
            is_stuck = len(gaps) > 3 and min(gaps[-2:]) > max(0.2, 0.9 * min(gaps[:-2]))
            is_over = is_stuck or (len(gaps) > 2 and all(self._settled[-2:]))
        if is_over or is_settled:
            # A good map is run again only to settle a doubt, so steps are left to try what follows.
            return None if is_over else Proposal(last.undo, steps=steps if last.is_good else None)
        # A dense map gains from every step, so a long last trial leaves some to try its refit.
        estimate, left, budget = self._estimate, trials.unspent, trials.budget
        is_last = budget // 3 < left < self.judge.episode_steps + budget // 10 and not last.is_good
        if is_last and self._is_dense(estimate) and not len(self._awaited(estimate, left)):
            return Proposal(self._undo(estimate), is_brief=True, steps=left - budget // 5)
        return Proposal(self._undo(estimate), steps=steps)

    def from_log(self, log: Sequence[Episode]) -> tuple[UndoMap, Review]:
        """Fit to the first three quarters of each episode, and review by what the rest changes."""
        first = self.estimator([each.head(max(1, each.steps * 3 // 4)) for each in log])
        lost = is_unexplained(prediction_errors(self.source, first, log))
        estimate = self.estimator(log, afresh=lost, may_bend=True)
        drift = self._drift(first, estimate, log)
        review = review_of(self.judge, estimate, log, 0.0 if estimate.misfit < TIGHT else drift)
        return self._undo(estimate), replace(review, is_tight=estimate.misfit < 2 * TIGHT)

    def _identify(self, trials: Trials) -> Estimate:
        self.prepare()
        # Trials teach more than probes do, but a first map needs several steps for each channel.
        size = self.source.domain.observations.size
        steps = int(np.clip(7 * size, trials.budget // 5, trials.budget // 3))
        steps = min(steps, max(500, 30 * min(size, 100)))
        if (room := trials.probed + trials.unspent - self.judge.episode_steps) >= 7 * size:
            steps = min(steps, room)  # A whole episode shows what no probe does, such as its end.
        if self.source.is_repeatable:
            trials.probe(min(steps, 25 * size))
            if exact := self.estimator.paired(trials.episodes):
                return exact
        trials.probe(steps - trials.probed)
        estimate = self.estimator(trials.episodes)
        if is_unexplained(prediction_errors(self.source, estimate, trials.episodes)):
            trials.probe(min(steps, trials.left // 3))
            estimate = self.estimator(trials.episodes, afresh=True)
        return estimate

    def _with_events(self, trials: Trials, estimate: Estimate) -> Estimate:
        """Refitted after one long probe, if the policy's events would come too late for the cap.

        It may end in a fall, so it is not sent where the user has limited falls or probes.
        """
        source, steps = self.source, trials.unspent - trials.budget // 10
        awaited = self._awaited(estimate, source.problem.horizon)
        is_late = len(awaited) and steps > 0 and not len(self._awaited(estimate, trials.unspent))
        is_free = trials.settings == ProbeSettings() and trials.problem.target.falls_left() > steps
        if not (is_late and is_free and source.is_live):
            return estimate
        if (script := event_probe(source, awaited, steps, trials.rng)) is None:
            return estimate
        trials.play(script if estimate.actions is None else estimate.actions(script))
        return self.estimator(trials.episodes)

    def _awaited(self, estimate: Estimate, steps: int) -> np.ndarray:
        """The channels that have not yet moved, and do in most of the policy's first steps."""
        unseen = np.intersect1d(estimate.undetermined, estimate.unfed)
        return unseen[event_shares(self.source.reference, unseen, steps) > 0.5]

    def _undo(self, estimate: Estimate) -> UndoMap:
        return self.source.undo_map(estimate.transform, estimate.actions)

    def _is_dense(self, estimate: Estimate) -> bool:
        """Whether it has many weights, and they are fitted through the model."""
        return isinstance(estimate.transform, AffineMap) and not self.source.is_repeatable

    def _drift(self, old: Estimate, new: Estimate, episodes: Sequence[Episode]) -> float:
        """How far the map moved, in deviations, in the channels that both maps feed.

        Rare channels are left out, since each of their events moves them.
        """
        seen = np.concatenate([episode.observations for episode in episodes])
        moved = (new.transform(seen) - old.transform(seen)) / self.source.spread[1]
        rare = [] if self.source.is_repeatable else self.source.dynamics.rare.tolist()
        moved = np.delete(moved, [*old.unfed, *new.unfed, *rare], axis=1)
        return float(np.sqrt(np.mean(moved**2))) if moved.size else 0.0
