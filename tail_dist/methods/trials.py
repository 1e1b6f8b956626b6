"""Spending target steps: probes, and trials of a policy behind a map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.methods.settings import ProbeSettings
from tail_dist.methods.verify.assessment import Trial
from tail_dist.methods.verify.behaviour import NullDistribution
from tail_dist.methods.verify.verdict import Judge
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

TRIAL_STEPS = 600
MOST_AT_ONCE = 32
MOST_TRIAL_EPISODES = 12
MOST_IMAGE_EPISODES = 64
"""A camera may fail the policy in one corner only, and few episodes come by there."""


@dataclass(frozen=True)
class Proposal:
    """A frozen map, and how to try it."""

    undo: UndoMap
    is_brief: bool = False
    is_guarded: bool = False
    """Whether to cut an episode that strays from all of the source's, and to stop at a fall."""
    steps: int | None = None
    """After so many no episode begins. By default, enough for a verdict."""


class Trials:
    def __init__(
        self,
        judge: Judge,
        learned: Policy | None,
        rng: np.random.Generator,
        settings: ProbeSettings | None = None,
    ) -> None:
        self.judge, self.source, self.problem = judge, judge.source, judge.problem
        self.rng, self.settings = rng, settings or ProbeSettings()
        self.policies: Sequence[int | Policy] = (
            range(len(self.problem.policies)) if learned is None else [learned]
        )
        self.budget = min(self.left, self.problem.first_cap)
        self.episodes: list[Episode] = []
        self.probes: list[Episode] = []
        """Those of the episodes that no working policy was meant to drive."""

    @property
    def left(self) -> int:
        return self.problem.target.steps_left()

    @property
    def unspent(self) -> int:
        """Of the first cap. A run whose cap is raised must size its requests as before."""
        return min(self.left, self.budget - sum(episode.steps for episode in self.episodes))

    @property
    def probed(self) -> int:
        return sum(episode.steps for episode in self.probes)

    def probe(self, steps: int, scripts: Sequence[np.ndarray] = ()) -> None:
        """Play the `scripts`, and then random ones, for so many steps in all."""
        self.problem.reporter.phase("Probing the target")
        settings, waiting = self.settings, list(scripts)
        length, end = min(settings.length, self.problem.horizon), self.left - steps

        def behaviour() -> Script | Drive:
            if settings.policy_noise is not None:
                return Drive(
                    self.policies[0],
                    None,
                    True,
                    settings.policy_noise,
                    limits=self.source.used_actions,
                )
            return Script(
                waiting.pop(0)
                if waiting
                else self.source.probe(length, self.rng, settings.amplitude)
            )

        if settings.policy_noise is not None and self.source.nothing is None:
            raise InputError(
                "policy_noise needs a policy that can act on the target's observations, but they "
                "differ in size from the source's. Cap the probes' amplitude instead."
            )
        while (left := self.left - end) > 0:
            count = int(np.clip(left // length, 1, MOST_AT_ONCE))
            if not (batch := self._ask([behaviour() for _ in range(count)], min(length, left))):
                break
            self.probes += batch
        if not self.episodes:
            raise InputError("The target took no steps, so there is nothing to learn from.")

    def play(self, script: np.ndarray) -> None:
        """One probe, however long."""
        self.problem.reporter.phase("Probing the target")
        self.probes += self._ask([Script(script)], len(script))

    def run(self, proposal: Proposal) -> Trial:
        if proposal.is_brief:
            return self.drive(proposal, proposal.steps or min(self.budget // 4, TRIAL_STEPS))
        steps = proposal.steps or max(self.judge.episode_steps, TRIAL_STEPS)
        return self.drive(proposal, steps, whole=True)

    def drive(self, proposal: Proposal, steps: int, whole: bool = False) -> Trial:
        """Each policy's episodes behind a map, in about `steps` steps.

        With `whole`, the last episode may run over them, as far as the budget allows.
        """
        self.problem.reporter.phase("Trying the policy in the target")
        trial, source = [], self.source
        envelope = source.envelope if proposal.is_guarded else None
        for done, policy in enumerate(self.policies):
            drive = Drive(policy, proposal.undo, limits=source.actions, envelope=envelope)
            share, most = (
                max(1, steps // len(self.policies)),
                self.left // (len(self.policies) - done),
            )
            trial.append(
                self._drive(
                    drive, self.judge.nulls[done], share, most if whole else min(most, share)
                )
            )
        return trial

    def was_cut(self, episode: Episode) -> bool:
        """Whether a guard may have ended it, and so it does not tell how it would have ended."""
        return episode.truncated and episode.steps < self.judge.nulls[0].lengths.min()

    def _drive(self, drive: Drive, null: NullDistribution, steps: int, most: int) -> list[Episode]:
        episodes: list[Episode] = []
        taken, horizon, is_guarded = 0, self.problem.horizon, drive.envelope is not None
        has_image = self.problem.source.observations.has_image
        enough = MOST_IMAGE_EPISODES if has_image else MOST_TRIAL_EPISODES
        while taken < min(steps, most) and len(episodes) < enough:
            # Two at a time, to keep a pair of workers busy, unless one may be enough.
            count = 2 if min(steps, most) - taken >= 2 * horizon and not is_guarded else 1
            batch = self._ask([drive] * count, min(horizon, most - taken))
            episodes += batch
            taken += sum(episode.steps for episode in batch)
            if not batch or _repeats(episodes) or (is_guarded and null.is_fall(batch[0])):
                break
        return episodes

    def _ask(self, behaviours: Sequence[Script | Drive], length: int) -> list[Episode]:
        """The episodes that took a step. A fault may have cost steps, so reread the budget."""
        length = min(length, self.left // len(behaviours))
        if length < 1:
            return []
        requests = [EpisodeRequest.draw(each, length, self.rng) for each in behaviours]
        episodes = [episode for episode in self.problem.target.collect(requests) if episode.steps]
        self.episodes += episodes
        return episodes


def _repeats(episodes: Sequence[Episode]) -> bool:
    """With no randomness anywhere, more episodes would tell nothing new."""
    return len(episodes) > 1 and all(
        np.array_equal(episode.observations, episodes[0].observations) for episode in episodes
    )
