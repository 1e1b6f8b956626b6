"""Naming faults after each run in the target, and putting their repair forward."""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis, Stage
from tail_dist.faults.fault import UNFAMILIAR
from tail_dist.methods.identify.diagnosis import Diagnosis
from tail_dist.methods.identify.probes import choose_probes
from tail_dist.methods.identify.repair import inverse_of, repair_of
from tail_dist.methods.identify.review import review_of
from tail_dist.methods.identify.search import diagnose, likeliest
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.trials import Proposal, Trials
from tail_dist.methods.verify.assessment import Assessment, Review
from tail_dist.methods.verify.verdict import Judge

PROBES = 2
"""How many are sent at a time."""
MOST_PROBINGS = 2


class FaultFinder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.diagnosis: Diagnosis | None = None
        self.tried: list[Hypothesis] = [Hypothesis()]
        self._own_run: Sequence[Episode] = ()
        self._probings, self._has_let_run = 0, False

    def prepare(self) -> None:
        self.source.envelope, self.source.simulator  # noqa: B018

    def leaves_open(self, has_worked: bool) -> bool:
        """Whether a map of another kind is worth its many probes."""
        assert self.diagnosis is not None
        return not (self.diagnosis.is_sharp if has_worked else self.diagnosis.is_final)

    def review(self, trials: Trials, fresh: Sequence[Episode]) -> Review:
        if len(self.tried) == 1 and not self._own_run:
            self._own_run = fresh
        if fresh or self.diagnosis is None:
            self._diagnose(trials, fresh[-1:])
        return self.review_of(self.tried[-1])

    def review_of(self, tried: Hypothesis) -> Review:
        assert self.diagnosis is not None
        return review_of(self.source, self.diagnosis, tried, self._own_run[-1:])

    def untried(self, judge: Judge) -> Assessment:
        """The best hypothesis's map, where none was credible enough for a trial."""
        assert self.diagnosis is not None
        found = self.diagnosis.hypothesis
        return judge.untried(inverse_of(self.source, found), self.review_of(found), None)

    def propose(self, trials: Trials, last: Assessment | None) -> Proposal | None:
        has_failed = last is None or not last.is_good
        while self._wants_probes(trials, has_failed):
            trials.probe(*self._probes(trials))
            self._diagnose(trials, ())
        if (diagnosis := self.diagnosis) is None or not diagnosis.is_credible:
            return None
        found = diagnosis.hypothesis
        # A trial may show the round value that a failing run only came near.
        is_rounder = (
            found.repaired
            and found.is_exact
            and found.price < self.tried[-1].price - UNFAMILIAR / 2
        )
        is_rounder = is_rounder and found.repaired not in [each.repaired for each in self.tried]
        has_room = trials.left >= trials.judge.episode_steps
        if (is_rounder and has_room) or not any(found.is_repaired_as(each) for each in self.tried):
            return self._proposal(trials, found)
        if last is None or last.is_good or not last.trial:
            return None
        for rival in diagnosis.rivals[:1]:
            if not any(rival.is_repaired_as(each) for each in self.tried):
                return self._proposal(trials, rival)
        # Only a guard, or the end of a brief run, may have stood between this map and a verdict.
        is_whole = any(
            each.ended and not trials.was_cut(each) for own in last.trial for each in own
        )
        if is_whole or self._has_let_run or not found.is_repaired_as(self.tried[-1]):
            return None
        self._has_let_run = True
        return Proposal(last.undo)

    def _proposal(self, trials: Trials, hypothesis: Hypothesis) -> Proposal:
        assert self.diagnosis is not None
        self.tried.append(hypothesis)
        undo = repair_of(trials.judge, hypothesis, self.diagnosis.objective)
        return Proposal(undo, is_guarded=True)

    def _diagnose(self, trials: Trials, latest: Sequence[Episode]) -> None:
        telling = [
            *latest,
            *trials.probes[::-1][: 2 * PROBES],
            *self._own_run[-1:],
            *trials.episodes[::-1],
        ]
        known = self.diagnosis.hypothesis if self.diagnosis else None
        starts, has_fallen = [known], any(map(trials.judge.nulls[-1].is_fall, latest))
        if known and has_fallen and any(fault.is_one_of_many for fault in known):
            # An order that fails its trial may be a swap from the truth, or far from it.
            starts.append(known.inside(Stage.ORDER).plus(known.outside(Stage.ZERO)))
        episodes, source = list(dict.fromkeys(telling)), self.source
        self.diagnosis = likeliest(
            [diagnose(source, source.simulator, episodes, h) for h in starts]
        )

    def _wants_probes(self, trials: Trials, has_failed: bool) -> bool:
        if self.diagnosis is None:
            return True
        if self._probings == MOST_PROBINGS or (trials.left <= trials.budget // 2 and trials.probes):
            return False
        if not self.diagnosis.hypothesis.is_exact and not self._probings:
            return True
        # A trial is the best probe of a map that may work, so only a failed one calls for others.
        is_spent = any(self.diagnosis.hypothesis.is_repaired_as(each) for each in self.tried)
        is_unclear = not self.diagnosis.is_explained or bool(is_spent and self.diagnosis.rivals)
        return has_failed and is_unclear and (not self._probings or self.diagnosis.is_credible)

    def _probes(self, trials: Trials) -> tuple[int, list[np.ndarray]]:
        self._probings += 1
        length = min(trials.settings.length, self.source.problem.horizon)
        steps = max(2, min(PROBES * length, trials.budget * 2 // 3, trials.left))
        return steps, choose_probes(trials, self.diagnosis, length) if self.diagnosis else []
