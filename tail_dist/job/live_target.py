"""A run's live target: its ledger, its caps, the user's approval and the check on resuming."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tail_dist.config import Config
from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.job.approval import Approval
from tail_dist.job.resuming import TargetCheck, require_room
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.policies.protocol import Policy
from tail_dist.report.progress import Progress
from tail_dist.rollout.domains import LiveDomain, Observer
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.pools import Pool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.store.folder import EPISODES, RunFolder

GOOD = (Verdict.RESTORED, Verdict.UNCHANGED)


class LiveTarget:
    def __init__(self, config: Config, folder: RunFolder, pool: Pool, progress: Progress) -> None:
        self._config, self._folder, self._pool, self._progress = config, folder, pool, progress
        self._approval = Approval(config.approve, progress) if config.approve else None
        self._check = TargetCheck()
        self._last_trial: tuple[EpisodeRequest, Episode] | None = None
        self._stale: EpisodeRequest | None = None

    def reopened(self, policies: Sequence[Policy], policy_inputs: int) -> StoredLedger:
        """The ledger as the folder has it, for a method that starts from the beginning."""
        folder, spaces = self._folder, (self._pool.observations, self._pool.actions)
        cap = self._config.target_steps
        self._ledger = StoredLedger(
            folder.path / EPISODES, *spaces, policies, policy_inputs, cap, folder.publish
        )
        if self._stale is not None:
            self._ledger.forget(self._stale)
        if steps := self._ledger.spent.steps:
            self._progress.note(f"Resuming from the {steps:,} target steps taken before.")
        return self._ledger

    def domain(self, observer: Observer) -> LiveDomain:
        def observe(requests: Sequence[EpisodeRequest], episodes: Sequence[Episode]) -> None:
            for request, episode in zip(requests, episodes, strict=True):
                if isinstance(request.behaviour, Drive) and episode.steps:
                    self._last_trial = request, episode
            observer(requests, episodes)

        config = self._config
        self._domain = LiveDomain(
            self._pool,
            config.target_steps,
            config.learns_from_rewards,
            self._ledger,
            observe,
            config.max_falls,
            self._approval,
        )
        self._domain.before_fresh = self._check_target
        if self._ledger.spent.resets and not self._check.has_passed:
            require_room(self._domain, 1)
        return self._domain

    def concluded(self, learn: Callable[[], Outcome]) -> Outcome:
        """What the method finds, once that is known to be about the target as it is now."""
        try:
            outcome = learn()
        except InputError:
            # What comes back from a learner on Ray has lost its type.
            if self._check.refusal is not None:
                raise self._check.refusal from None
            raise
        self._check_target()
        trial = self._last_trial
        is_stale = trial is not None and trial[1] in self._ledger.seeds
        if trial and is_stale and outcome.verdict in GOOD and not self._check.is_exact:
            # Noise can hide a small change from the check, but hardly from a whole episode.
            require_room(self._domain, trial[1].steps)
            self._stale = trial[0]
            outcome = learn()
        if outcome.verdict not in GOOD and (cause := self._early_end()):
            return replace(outcome, reasons=(*outcome.reasons, cause))
        return outcome

    def _check_target(self) -> None:
        self._check(self._domain, self._ledger)

    def _early_end(self) -> str | None:
        if self._approval is not None and self._approval.is_refused:
            return "The run ended where you declined an episode. resume=true goes on from there."
        if not self._domain.falls_left():
            return (
                f"The run ended at max_falls={self._config.max_falls}. "
                "A higher cap and resume=true go on from there."
            )
        return None
