"""The default method: identify the map from what actions do, refine it with TAIL, verify it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.problem import Outcome
from tail_dist.methods.senses import identifier_for, judge_for
from tail_dist.methods.settings import AutoSettings, TailSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.tail import clone_policy, refine
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.assessment import Assessment
from tail_dist.methods.verify.verdict import PARTLY, Trial, flat

SETTLED = 0.03
"""A map that new steps move by less than this many deviations needs no more of them."""
FITFUL = 0.15
"""The share of channels that may still jump in a map that works: each rare event moves one."""
ROUND_STEPS = 600
MOST_ROUNDS = 8
LEAST_STEPS = 8


@dataclass(frozen=True)
class _Round:
    """A trial of the policy behind a map, and what came of it."""

    fitted: Estimate
    """The fit to every step so far, the trial's included."""
    chosen: Estimate
    """The map that was tried if the trial confirmed it, and otherwise the new fit."""
    trial: Trial
    assessment: Assessment
    is_settled: bool


def run_auto(source: Source, settings: AutoSettings, tail: TailSettings) -> Outcome:
    run = _Run(source, settings, tail)
    return run.from_log() if source.problem.target.recorded else run.live()


class _Run:
    def __init__(self, source: Source, settings: AutoSettings, tail: TailSettings) -> None:
        self.source, self.problem, self.target = source, source.problem, source.problem.target
        self.settings, self.tail, self.learned = settings, tail, None
        if not self.problem.policies:
            self.problem.reporter.phase("Learning a policy from the demonstrations")
            self.learned = clone_policy(source.domain.recorded, source.actions, self.problem.seed)
        self.rng = np.random.default_rng(self.problem.seed)
        self.identifier, self.judge = identifier_for(source, self.rng), judge_for(source)
        self.trials = Trials(source, self.learned, self.rng)
        self.budget = min(self.target.steps_left(), self.problem.first_cap)
        self.episodes: list[Episode] = []
        self._has_searched_again = False

    def live(self) -> Outcome:
        if self.budget < LEAST_STEPS:
            raise InputError(f"target_steps must be {LEAST_STEPS} or more, not {self.budget}.")
        first = self._identify()
        rounds = [self._round(first, first, None)]
        naive = None
        while not self._is_over(rounds):
            last = rounds[-1]
            if len(rounds) == 2 and last.assessment.gap > PARTLY:
                naive = self._naive()
            rounds.append(self._round(last.fitted, self._refined(rounds), last))
        last = rounds[-1]
        if not last.assessment.is_good:
            naive = naive or self._naive()
        return self._outcome(last.chosen, last.assessment, flat(last.trial), naive)

    def from_log(self) -> Outcome:
        """Fit to the first three quarters of each episode, and judge by what the rest changes."""
        log = [episode for episode in self.target.recorded if episode.steps]
        if sum(episode.steps for episode in log) < LEAST_STEPS:
            raise InputError(f"The target's recording needs {LEAST_STEPS} steps or more.")
        first = self.identifier.estimate([each.head(max(1, each.steps * 3 // 4)) for each in log])
        lost = not self.judge.explains(first, log)
        estimate = self.identifier.estimate(log, afresh=lost, may_bend=True)
        drift = _overall(self._drifts(first, estimate, log))
        assessment = self.judge.assess_log(estimate, log, drift)
        self.problem.reporter.metrics(assessment.metrics, self.judge.undo_map(estimate))
        outcome = self._outcome(estimate, assessment, log[:100], None)
        if assessment.is_good and not assessment.findings.undetermined:
            return outcome
        length, amplitude = self.settings.probes.length, self.settings.probes.amplitude
        count = 2 * self._probe_steps // length + 1
        scripts = [self.source.probe(length, self.rng, amplitude) for _ in range(count)]
        return replace(outcome, suggested_probes=scripts)

    @property
    def _probe_steps(self) -> int:
        layout = self.problem.source.observations
        return 500 if layout.has_image else max(500, 30 * min(layout.size, 100))

    @property
    def _episode_steps(self) -> int:
        """What it takes to see each policy through one episode."""
        return sum(yardstick.typical for yardstick in self.judge.yardsticks)

    def _identify(self) -> Estimate:
        """Probe, and fit. Whatever can fail in the source is made to fail before the first step."""
        steps = min(self.budget // 4, self._probe_steps)
        self.judge.prepare()
        if self.source.is_repeatable:
            self._probe(min(steps, 25 * self.problem.source.observations.size))
            if exact := self.identifier.paired(self.episodes):
                return exact
        self._probe(steps - sum(episode.steps for episode in self.episodes))
        estimate = self.identifier.estimate(self.episodes)
        if self.budget >= 6 * steps and not self.judge.explains(estimate, self.episodes):
            self._probe(steps)
            estimate = self.identifier.estimate(self.episodes, afresh=True)
        return estimate

    def _probe(self, steps: int) -> None:
        self.episodes += self.trials.probe(steps, self.settings.probes)
        if not self.episodes:
            raise InputError("The target took no steps, so there is nothing to learn from.")

    def _round(self, fitted: Estimate, tried: Estimate, previous: _Round | None) -> _Round:
        """Try a map on episodes that no fit has seen, and then fit to those too."""
        undo = self.judge.undo_map(tried)
        self.problem.reporter.metrics({}, undo)
        if previous is None:
            # Short, since a first map is seldom the last. It has only to reach the policy's states.
            trial = self.trials.drive(undo, min(self.budget // 4, ROUND_STEPS))
        else:
            trial = self.trials.drive(undo, max(self._episode_steps, ROUND_STEPS), whole=True)
        if previous is not None and not flat(trial):
            return previous  # A fault took the steps that were left.
        self.episodes += flat(trial)
        is_lost = previous is not None and previous.assessment.gap > PARTLY / 2
        afresh, self._has_searched_again = is_lost and not self._has_searched_again, is_lost
        refit = self.identifier.estimate(self.episodes, afresh=afresh, may_bend=True)
        drifts = self._drifts(fitted, refit, flat(trial))
        is_settled = _overall(drifts) < SETTLED and refit.has_form_of(fitted)
        # Probes leave a dense map's many weights rough where the policy goes, so it is fitted
        # there before it can count as settled, and then no channel may still move.
        is_dense = isinstance(refit.transform, AffineMap) and not self.source.is_repeatable
        is_settled &= not is_dense or (previous is not None and drifts.max(initial=0) < SETTLED)
        chosen = replace(refit, transform=tried.transform) if is_settled else refit
        if is_settled and previous and previous.is_settled and tried is previous.chosen:
            trial = [[*old, *new] for old, new in zip(previous.trial, trial, strict=True)]
        fitful = 0 if self.problem.source.observations.has_image else FITFUL
        assessment = self.judge.assess(chosen, trial, _overall(drifts, fitful))
        self.problem.reporter.metrics(assessment.metrics, self.judge.undo_map(chosen))
        return _Round(chosen if tried is fitted else refit, chosen, trial, assessment, is_settled)

    def _is_over(self, rounds: Sequence[_Round]) -> bool:
        last, left = rounds[-1], self.target.steps_left()
        if len(rounds) == MOST_ROUNDS or left < max(1, self.budget // 10):
            return True
        if not last.assessment.is_good:
            gaps = [each.assessment.gap for each in rounds]
            is_stuck = len(gaps) > 3 and min(gaps[-2:]) > max(0.2, 0.9 * min(gaps[:-2]))
            return is_stuck or (len(rounds) > 2 and all(each.is_settled for each in rounds[-2:]))
        in_doubt = np.setdiff1d(last.chosen.undetermined, last.chosen.unfed)
        return (last.is_settled and not len(in_doubt)) or left < self._episode_steps

    def _drifts(self, old: Estimate, new: Estimate, episodes: Sequence[Episode]) -> np.ndarray:
        """How far the map moved, in deviations, in each channel that both maps feed."""
        if not episodes:
            return np.array([np.inf])
        seen = np.concatenate([episode.observations for episode in episodes])
        moved = (new.transform(seen) - old.transform(seen)) / self.source.spread[1]
        return np.delete(np.sqrt(np.mean(moved**2, axis=0)), np.union1d(old.unfed, new.unfed))

    def _refined(self, rounds: Sequence[_Round]) -> Estimate:
        """TAIL's updates on the last trial but one, kept if the last one says that they helped."""
        last = rounds[-1]
        if (
            len(rounds) < 2
            or last.assessment.gap < 0.03
            or self.source.domain.observations.has_image
        ):
            return last.chosen
        self.problem.reporter.phase("Refining with TAIL")
        transform = refine(
            last.chosen.transform,
            self.source.reference,
            flat(rounds[-2].trial),
            self.tail,
            seed=self.problem.seed,
            device=self.problem.device,
        )
        refined = replace(last.chosen, transform=transform, uncertainty=None)
        old, new = last.assessment, self.judge.assess(refined, last.trial)
        # Episodes can be made to look right by a wrong map, so the dynamics have a veto.
        errors = [each.prediction_errors.get("after", 0) for each in (old, new)]
        helped = new.gap < 0.8 * old.gap and errors[1] <= 1.02 * errors[0]
        return refined if helped else last.chosen

    def _naive(self) -> Assessment | None:
        """The policy with no map at all, if it can act so and there are steps to spare."""
        steps = min(self._episode_steps, self.budget // 10)
        if self.judge.nothing is None or not 0 < steps <= self.target.steps_left() // 2:
            return None
        nothing = Estimate(self.judge.nothing, strain=np.inf)
        trial = self.trials.drive(self.judge.undo_map(nothing), steps)
        self.episodes += flat(trial)
        return self.judge.assess(nothing, trial)

    def _outcome(
        self,
        estimate: Estimate,
        assessment: Assessment,
        held_out: Sequence[Episode],
        naive: Assessment | None,
    ) -> Outcome:
        return self.judge.outcome(estimate, assessment, held_out, self.learned, naive)


def _overall(drifts: np.ndarray, left_out: float = 0.0) -> float:
    """The root mean square, with a share of the largest left out."""
    kept = np.sort(drifts)[: len(drifts) - int(left_out * len(drifts))]
    return float(np.sqrt(np.mean(kept**2))) if len(kept) else 0.0
