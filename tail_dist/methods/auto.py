"""The default method: identify the map from what actions do, refine it with TAIL, verify it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.maps import ChannelMap, NeuralMap
from tail_dist.methods.identify.estimate import Estimate
from tail_dist.methods.identify.identifier import Identifier
from tail_dist.methods.problem import Outcome
from tail_dist.methods.source.knowledge import Source, SourceSettings
from tail_dist.methods.source.probes import ProbeSettings
from tail_dist.methods.tail import TailSettings, clone_policy, refine
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.verdict import TIGHT, Assessment, Judge, Trial
from tail_dist.policies.protocol import Policy

SETTLED = 0.03
"""A map that new steps move by less than this many deviations needs no more of them."""
MOST_ROUNDS = 8
LEAST_STEPS = 8


@dataclass(frozen=True)
class AutoSettings:
    probes: ProbeSettings = field(default_factory=ProbeSettings)
    source: SourceSettings = field(default_factory=SourceSettings)


def run_auto(source: Source, settings: AutoSettings, tail: TailSettings) -> Outcome:
    problem, learned = source.problem, None
    if not problem.policies:
        problem.reporter.phase("Learning a policy from the demonstrations")
        learned = clone_policy(problem.source.recorded, source.actions, problem.seed)
    run = _Run(source, settings, tail, learned)
    return run.from_log() if problem.target.recorded else run.live()


class _Run:
    def __init__(
        self, source: Source, settings: AutoSettings, tail: TailSettings, learned: Policy | None
    ) -> None:
        self.source, self.problem, self.target = source, source.problem, source.problem.target
        self.settings, self.tail, self.learned = settings, tail, learned
        self.rng = np.random.default_rng(self.problem.seed)
        self.identifier, self.judge = Identifier(source, self.rng), Judge(source)
        self.trials = Trials(source, learned, self.rng)
        self.budget = self.target.steps_left()
        self.episodes: list[Episode] = []

    def live(self) -> Outcome:
        if self.budget < LEAST_STEPS:
            raise InputError(f"target_steps must be {LEAST_STEPS} or more, not {self.budget}.")
        # First, so that a source that fails does so before any target step is spent.
        typical = sum(yardstick.typical for yardstick in self.judge.yardsticks)
        estimate = self._first_estimate()
        driven: list[Episode] = []
        naive: tuple[Trial, Assessment] | None = None
        for round_ in range(MOST_ROUNDS):
            trial = self._trial(estimate, typical, first=round_ == 0)
            fresh = [episode for episodes in trial for episode in episodes]
            self.episodes += fresh
            lost = round_ == 1 and estimate.strain > TIGHT and not assessment.is_good  # noqa: F821
            refit = self.identifier.estimate(self.episodes, afresh=lost, may_bend=round_ > 0)
            drift = self._drift(estimate, refit, fresh)
            settled = drift < SETTLED and _same_wiring(estimate, refit)
            estimate = replace(refit, transform=estimate.transform) if settled else refit
            assessment = self.judge.assess(estimate, trial, drift)
            self._report(estimate, assessment)
            if self.target.steps_left() < min(typical // 2, self.budget // 8) + 1:
                break
            if settled and assessment.is_good:
                break
            if not assessment.is_good and driven:
                refined = self._refined(estimate, driven, trial, assessment)
                if refined is estimate and settled and round_ > 1:
                    break
                estimate = refined if round_ + 1 < MOST_ROUNDS else estimate
            if assessment.gap > 0.5 and round_ > 0 and naive is None:
                naive = self._naive(typical)
            driven += fresh
        if not assessment.is_good:
            estimate, trial, assessment = self._no_worse_than_nothing(
                estimate, trial, assessment, naive or self._naive(typical)
            )
        return self._outcome(estimate, assessment, [each for own in trial for each in own])

    def from_log(self) -> Outcome:
        """Fit to the first three quarters of each episode, and judge by what the rest changes."""
        log = [episode for episode in self.target.recorded if episode.steps]
        if sum(episode.steps for episode in log) < LEAST_STEPS:
            raise InputError(f"The target's recording needs {LEAST_STEPS} steps or more.")
        heads = [episode.head(max(1, episode.steps * 3 // 4)) for episode in log]
        first = self.identifier.estimate(heads)
        estimate = self.identifier.estimate(log, may_bend=True)
        assessment = self.judge.assess_log(estimate, log, log, self._drift(first, estimate, log))
        if not assessment.is_good:
            estimate, _, assessment = self._no_worse_than_nothing(estimate, [log], assessment, None)
        self._report(estimate, assessment)
        outcome = self._outcome(estimate, assessment, log[:100])
        if assessment.is_good and not assessment.findings.undetermined:
            return outcome
        probes = self.settings.probes
        count = max(20, 50 * self.problem.source.observations.size // probes.length)
        scripts = [
            self.source.probe(probes.length, self.rng, probes.amplitude) for _ in range(count)
        ]
        return replace(outcome, suggested_probes=scripts)

    def _first_estimate(self) -> Estimate:
        channels = self.problem.source.observations.size
        steps = min(self.budget // 4, max(500, 30 * channels))
        if self.source.is_repeatable:
            self.episodes += self.trials.probe(min(steps, 25 * channels), self.settings.probes)
            if exact := self.identifier.paired(self.episodes):
                return exact
        # The source's model is the last thing that can fail without a target step.
        self.source.dynamics  # noqa: B018
        taken = sum(episode.steps for episode in self.episodes)
        self.episodes += self.trials.probe(steps - taken, self.settings.probes)
        return self.identifier.estimate(self.episodes)

    def _trial(self, estimate: Estimate, typical: int, first: bool) -> Trial:
        """The first trial is short: it only has to reach the states that probes do not."""
        undo = self.judge.undo_map(estimate)
        self.problem.reporter.metrics({}, undo)
        if first:
            return self.trials.drive(undo, min(self.budget // 4, 600))
        return self.trials.drive(undo, min(max(typical, 600), 8 * typical), whole=True)

    def _drift(self, old: Estimate, new: Estimate, episodes: Sequence[Episode]) -> float:
        """How far the map moved, in deviations, over the channels that both maps feed."""
        if not episodes:
            return np.inf
        seen = np.concatenate([episode.observations for episode in episodes])
        before, after = old.transform(seen), new.transform(seen)
        fed = (np.ptp(before, axis=0) > 0) & (np.ptp(after, axis=0) > 0)
        moved = ((after - before) / self.source.spread[1])[:, fed]
        return float(np.sqrt(np.mean(moved**2))) if fed.any() else 0.0

    def _refined(
        self, estimate: Estimate, driven: Sequence[Episode], trial: Trial, assessment: Assessment
    ) -> Estimate:
        """TAIL's updates on the earlier trials, kept only if the latest one says they helped."""
        self.problem.reporter.phase("Refining with TAIL")
        transform = refine(
            estimate.transform,
            self.source.reference,
            driven,
            self.tail,
            seed=self.problem.seed,
            device=self.problem.device,
        )
        refined = replace(estimate, transform=transform)
        second = self.judge.assess(refined, trial)
        old, new = (
            each.evidence["prediction error"].get("after", 0) for each in (assessment, second)
        )
        return refined if second.gap < 0.8 * assessment.gap and new <= 1.02 * old else estimate

    def _naive(self, typical: int) -> tuple[Trial, Assessment] | None:
        """The policy with no map at all, if it can act so and there are steps to spare."""
        if self.judge.nothing is None or self.target.steps_left() < min(typical, 50):
            return None
        nothing = Estimate(self.judge.nothing, strain=np.inf)
        trial = self.trials.drive(self.judge.undo_map(nothing), min(typical, self.budget // 10))
        self.episodes += [episode for episodes in trial for episode in episodes]
        return trial, self.judge.assess(nothing, trial)

    def _no_worse_than_nothing(
        self,
        estimate: Estimate,
        trial: Trial,
        assessment: Assessment,
        naive: tuple[Trial, Assessment] | None,
    ) -> tuple[Estimate, Trial, Assessment]:
        errors = assessment.evidence.get("prediction error", {})
        predicts_worse = errors.get("after", 0) > errors.get("before", np.inf)
        behaves_worse = naive is not None and naive[1].gap < assessment.gap - 0.05
        behaves_better = naive is not None and naive[1].gap > assessment.gap + 0.05
        if self.judge.nothing is None or not (
            behaves_worse or (predicts_worse and not behaves_better)
        ):
            return estimate, trial, assessment
        return Estimate(self.judge.nothing), trial, assessment.abandoned()

    def _report(self, estimate: Estimate, assessment: Assessment) -> None:
        self.problem.reporter.metrics(assessment.metrics, self.judge.undo_map(estimate))

    def _outcome(
        self, estimate: Estimate, assessment: Assessment, held_out: Sequence[Episode]
    ) -> Outcome:
        return self.judge.outcome(estimate, assessment, held_out, self.learned)


def _same_wiring(old: Estimate, new: Estimate) -> bool:
    first, second = old.transform, new.transform
    if (
        type(first) is not type(second)
        or old.reading is not new.reading
        and old.reading.changes + new.reading.changes
    ):
        return False
    if isinstance(first, NeuralMap) or isinstance(second, NeuralMap):
        return True
    same = np.array_equal(first.as_affine().weight != 0, second.as_affine().weight != 0)
    if isinstance(first, ChannelMap) and isinstance(second, ChannelMap):
        return same and np.array_equal(first.untouched, second.untouched)
    return same
