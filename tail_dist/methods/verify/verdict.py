"""Weighing the evidence. A false `restored` is the worst mistake, so every check must pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import Transform, UndoMap
from tail_dist.maps.findings import Findings
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.assessment import DISTANCE, LENGTH, PREDICTION, Assessment
from tail_dist.methods.verify.behaviour import Yardstick
from tail_dist.methods.verify.doubt import episodes_in_doubt
from tail_dist.methods.verify.physics import (
    dead_channels,
    dead_in_place,
    prediction_errors,
    unmatched_rows,
)
from tail_dist.policies.protocol import Policy

Trial = Sequence[Sequence[Episode]]
"""For each policy, target episodes that it drove."""

TOLERATED_GAP = 0.06
"""How far from the source's episodes towards random ones a restored policy may be."""
TOLERATED_LIFETIME = 0.12
TOLERATED_PREDICTION_ERROR = 0.3
TOLERATED_DRIFT = 0.15
"""How far the trial's steps may move the map, in deviations."""
TIGHT = 0.06
"""A strain and a drift under which the map and the physics are right to the model's precision."""
PARTLY = 0.6
"""The gap under which a repair counts as partial."""


class Judge:
    def __init__(self, source: Source) -> None:
        self.source, self.problem = source, source.problem
        same_size = self.problem.source.observations.size == self.problem.target.observations.size
        self.nothing: Transform | None = source.identity if same_size else None
        """The map that does nothing, where there is one."""

    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        source = self.source
        return [Yardstick(own, source.random, source.spread[1]) for own in source.behaviour]

    def prepare(self) -> None:
        """Gather from the source all that a verdict is sure to need."""
        self.yardsticks  # noqa: B018
        if not self.source.is_repeatable:
            self.source.dynamics  # noqa: B018

    def assess(self, estimate: Estimate, trial: Trial, drift: float | None = None) -> Assessment:
        """Judge a map by a trial. `drift` is how far a fit to the trial's steps moved the map."""
        self.problem.reporter.phase("Verifying")
        episodes = [episode for own in trial for episode in own]
        if not all(any(episode.steps for episode in own) for own in trial):
            reason = "No target steps were left to try the map on. Raise target_steps."
            return Assessment(Verdict.FAILED, 1.0, (reason,), findings=self._findings(estimate, ()))
        tight = drift is not None and max(drift, estimate.strain) < TIGHT
        mapped = [_mapped(own, estimate.transform) for own in trial]
        gap, faults = self._behaviour(mapped, tight)
        findings = self._findings(estimate, self._unfed(estimate, episodes, flat(mapped)))
        errors, physical = self._physics(estimate, episodes, findings, drift)
        faults += physical
        if not faults and findings.undetermined and self._doubt_matters(estimate):
            faults.append(self._undetermined(findings))
        evidence = {PREDICTION: errors, **self._behaviour_table(trial, mapped)}
        return self._conclude(estimate, gap, faults, evidence, findings)

    def assess_log(self, estimate: Estimate, log: Sequence[Episode], drift: float) -> Assessment:
        """Judge a map fitted to a recording, in which the repaired policy has not acted."""
        self.problem.reporter.phase("Verifying")
        mapped = _mapped(log, estimate.transform)
        findings = self._findings(estimate, self._unfed(estimate, log, mapped))
        errors, faults = self._physics(estimate, log, findings, drift)
        gap = 1.0 if _is_unexplained(errors) else 0.0
        if findings.undetermined and self._doubt_matters(estimate):
            faults.append(self._undetermined(findings))
        if not faults and (unproven := self._unproven(estimate, mapped)):
            if self.source.is_live and not self._behaviour([mapped], tight=False)[1]:
                return self._conclude(estimate, gap, [], {PREDICTION: errors}, findings)
            advice = "record the policy acting behind this map, and adapt again from that log"
            if not self.source.is_live and self.problem.policies:
                advice = "measure the policy's return behind this map, as tail-dist evaluate does"
            faults.append(f"{unproven} The map may well be right. To confirm it, {advice}.")
        return self._conclude(estimate, gap, faults, {PREDICTION: errors}, findings)

    def explains(self, estimate: Estimate, episodes: Sequence[Episode]) -> bool:
        """Whether the source's dynamics account for these steps behind the map."""
        errors = self._prediction_errors(estimate.reading(episodes), estimate.transform, None)
        return not errors or _excess(errors) <= TOLERATED_PREDICTION_ERROR

    def _conclude(
        self,
        estimate: Estimate,
        gap: float,
        faults: Sequence[str],
        evidence: Mapping[str, Mapping[str, float]],
        findings: Findings,
    ) -> Assessment:
        untouched = self.undo_map(estimate).is_identity
        if not faults:
            verdict = Verdict.UNCHANGED if untouched else Verdict.RESTORED
        else:
            verdict = Verdict.PARTIAL if gap < PARTLY and not untouched else Verdict.FAILED
        return Assessment(verdict, gap, tuple(faults), evidence, findings)

    def undo_map(self, estimate: Estimate) -> UndoMap:
        return self.problem.undo_map(estimate.transform, estimate.reading.action_map)

    def outcome(
        self,
        estimate: Estimate,
        assessment: Assessment,
        held_out: Sequence[Episode],
        learned: Policy | None,
        naive: Assessment | None = None,
    ) -> Outcome:
        """Never a map that the evidence rates below doing nothing. `naive` is that, if tried."""
        errors = assessment.prediction_errors
        is_worse = errors.get("after", 0) > errors.get("before", np.inf)
        if naive is not None and abs(naive.gap - assessment.gap) > TOLERATED_GAP:
            is_worse = naive.gap < assessment.gap
        changes = not self.undo_map(estimate).is_identity
        if is_worse and changes and self.nothing is not None and not assessment.is_good:
            estimate, assessment = Estimate(self.nothing), assessment.abandoned()
        may_hide_dead = is_worse or _is_unexplained(errors) or not assessment.findings.dead
        if may_hide_dead and not assessment.is_good and self.nothing is not None:
            assessment = self._with_still_channels(assessment, held_out)
        return Outcome(
            self.undo_map(estimate),
            assessment.verdict,
            assessment.reasons,
            assessment.evidence,
            assessment.findings,
            learned,
            self.source.reference[:100],
            held_out,
        )

    def _with_still_channels(self, assessment: Assessment, seen: Sequence[Episode]) -> Assessment:
        """A poor map can fill dead channels and starve live ones, so look at the target's own."""
        if not (dead := dead_in_place(self.source, seen)):
            return assessment
        outdated = self._dead(assessment.findings.dead)
        reasons = (self._dead(dead), *(each for each in assessment.reasons if each != outdated))
        return replace(
            assessment, reasons=reasons, findings=replace(assessment.findings, dead=dead)
        )

    def _dead(self, channels: Sequence[int]) -> str:
        return (
            f"Nothing in the target carries {self._channels(channels)}. No map can bring that "
            "back: check the sensors."
        )

    def _behaviour(self, mapped: Trial, tight: bool) -> tuple[float, list[str]]:
        """The worst policy's gap, and what is wrong. A tight fit excuses an unlucky episode."""
        quantile, leeway = (0.999, 2) if tight else (0.95, 1)
        gaps, faults = [], []
        for yardstick, episodes in zip(self.yardsticks, mapped, strict=False):
            distance, lifetime = yardstick.distance(episodes), yardstick.lifetime(episodes)
            span = max(yardstick.random - distance.usual, distance.usual, 0.1)
            gaps.append(max(0.0, (distance.value - distance.usual) / span))
            if distance.value > distance.bound(quantile) + leeway * TOLERATED_GAP * span:
                faults.append(
                    f"Behind the map, the policy does not behave as in the source: its episodes "
                    f"are {gaps[-1]:.0%} of the way to those of random actions."
                )
            slack = leeway * TOLERATED_LIFETIME * lifetime.usual
            low = min(lifetime.bound(1 - quantile), lifetime.usual - slack)
            high = max(lifetime.bound(quantile), lifetime.usual + slack)
            if not low <= lifetime.value <= high:
                gaps[-1] = max(gaps[-1], 1 - min(lifetime.value / lifetime.usual, 1))
                faults.append(
                    f"Episodes last {lifetime.value:.0f} steps, and {lifetime.usual:.0f} in the "
                    "source."
                )
            whole = any(each.ended or each.steps >= yardstick.typical for each in episodes)
            if not (whole or tight or faults):
                faults.append(
                    "The policy looks right, but was not seen through a whole episode (about "
                    f"{yardstick.typical} steps). Raise target_steps."
                )
        return max(gaps), list(dict.fromkeys(faults))

    def _physics(
        self,
        estimate: Estimate,
        episodes: Sequence[Episode],
        findings: Findings,
        drift: float | None,
    ) -> tuple[dict[str, float], list[str]]:
        read, faults = estimate.reading(episodes), []
        errors = self._prediction_errors(read, estimate.transform, self.nothing) if read else {}
        if findings.dead:
            faults.append(self._dead(findings.dead))
        if findings.delay:
            faults.append(
                f"The target's observations arrive {findings.delay} step(s) late, which no map can "
                "undo. Remove the delay, or train with it."
            )
        if _is_unexplained(errors):
            faults.append(
                "The source's dynamics do not explain the mapped steps. The target's physics, "
                "timing or actions may differ, or its sensors be too noisy: compare those next."
            )
        elif drift is not None and drift > TOLERATED_DRIFT and estimate.strain >= TIGHT:
            faults.append("The last episodes still changed the map. Give it more target steps.")
        return errors, faults

    def _prediction_errors(
        self, episodes: Sequence[Episode], after: Transform, before: Transform | None
    ) -> dict[str, float]:
        return prediction_errors(self.source, episodes, after, before)

    def _unfed(
        self, estimate: Estimate, shown: Sequence[Episode], mapped: Sequence[Episode]
    ) -> tuple[int, ...]:
        """Dead channels, less those that may only have been left without a partner."""
        if not (dead := self._dead_channels(mapped)):
            return ()
        unmatched = unmatched_rows(self.source, estimate.transform, shown)
        return tuple(np.setdiff1d(dead, unmatched).tolist())

    def _dead_channels(self, mapped: Sequence[Episode]) -> tuple[int, ...]:
        return dead_channels(self.source, mapped)

    def _unproven(self, estimate: Estimate, mapped: Sequence[Episode]) -> str | None:
        """Why a log's steps alone cannot vouch for the policy, if they cannot."""
        seen = np.concatenate([episode.observations for episode in mapped])
        low, high = np.quantile(self.source.usual_states, [0.1, 0.9], axis=0)
        slack = 0.25 * self.source.spread[1]
        missed = np.flatnonzero(
            (seen.min(axis=0) > low + slack) | (seen.max(axis=0) < high - slack)
        )
        if len(missed):
            return f"The log never reaches the policy's usual values in {self._channels(missed)}."
        if estimate.strain >= 2 * TIGHT:
            return "The log is noisier than the source, or its physics differ a little."
        if not self.source.is_live and self.problem.policies:
            return "With no simulator, the policy itself could not be run."
        return None

    def _doubt_matters(self, estimate: Estimate) -> bool:
        """Whether the policy fails in the source behind maps as wrong as this one may be."""
        if self.undo_map(estimate).is_identity:
            return False
        if not self.source.is_live:
            return True
        return bool(self._behaviour(episodes_in_doubt(self.source, estimate), tight=False)[1])

    def _undetermined(self, findings: Findings) -> str:
        return (
            f"The steps did not determine {self._channels(findings.undetermined)}, on which the "
            "policy may depend. Add target steps in which they move."
        )

    def _behaviour_table(self, trial: Trial, mapped: Trial) -> dict[str, dict[str, float]]:
        yardstick = self.yardsticks[0]
        distance, lifetime = yardstick.distance(mapped[0]), yardstick.lifetime(mapped[0])
        before = {} if self.nothing is None else {"before": yardstick.distance(trial[0]).value}
        return {
            DISTANCE: {"source": distance.usual, **before, "after": distance.value},
            LENGTH: {"source": lifetime.usual, "after": lifetime.value},
        }

    def _findings(self, estimate: Estimate, dead: tuple[int, ...]) -> Findings:
        mean, deviation = self.source.spread[0], self.source.usual_states.std(axis=0)
        findings = Findings(
            dead=dead,
            delay=estimate.reading.delay,
            source_mean=tuple(mean.tolist()),
            source_deviation=tuple(deviation.tolist()),
        )
        if (errors := estimate.uncertainty) is None:
            return findings
        undetermined = np.setdiff1d(estimate.undetermined, dead)
        return replace(
            findings,
            scale_error=tuple(errors.scale.tolist()),
            offset_error=tuple(errors.offset.tolist()),
            undetermined=tuple(undetermined.tolist()),
        )

    def _channels(self, channels: Sequence[int] | np.ndarray) -> str:
        names = self.source.domain.observations.names
        listed = ", ".join(names[at] if names else str(at) for at in channels)
        return f"channel{'s' * (len(channels) > 1)} {listed}"


def _excess(errors: Mapping[str, float]) -> float:
    return errors["after"] - errors["source"]


def _is_unexplained(errors: Mapping[str, float]) -> bool:
    return bool(errors) and _excess(errors) > TOLERATED_PREDICTION_ERROR


def _mapped(episodes: Sequence[Episode], transform: Transform) -> list[Episode]:
    return [replace(each, observations=transform(each.observations)) for each in episodes]


def flat(trial: Trial) -> list[Episode]:
    return [episode for episodes in trial for episode in episodes]
