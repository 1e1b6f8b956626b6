"""Spending target steps: probes, and trials of a policy behind a map."""

from collections.abc import Callable, Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.methods.settings import ProbeSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

MOST_AT_ONCE = 32
MOST_TRIAL_EPISODES = 12
MOST_IMAGE_EPISODES = 64
"""A camera may fail the policy in one corner only, and few episodes come by there."""


class Trials:
    def __init__(self, source: Source, learned: Policy | None, rng: np.random.Generator) -> None:
        self.source, self.problem, self.rng = source, source.problem, rng
        self.policies: Sequence[int | Policy] = (
            range(len(self.problem.policies)) if learned is None else [learned]
        )

    def probe(self, steps: int, settings: ProbeSettings) -> list[Episode]:
        self.problem.reporter.phase("Probing the target")
        length = min(settings.length, self.problem.horizon)
        if settings.policy_noise is None:
            return self._collect(
                lambda: Script(self.source.probe(length, self.rng, settings.amplitude)),
                steps,
                length,
            )
        if self.problem.source.observations.size != self.problem.target.observations.size:
            raise InputError(
                "policy_noise needs a policy that can act on the target's observations, but they "
                "differ in size from the source's. Cap the probes' amplitude instead."
            )
        drive = Drive(self.policies[0], action_noise=settings.policy_noise)
        return self._collect(lambda: drive, steps, length)

    def drive(self, undo: UndoMap, steps: int, whole: bool = False) -> list[list[Episode]]:
        """Each policy's episodes behind a map, in about `steps` steps.

        With `whole`, the last episode may run over them, as far as the budget allows.
        """
        self.problem.reporter.phase("Trying the policy in the target")
        trial = []
        for done, policy in enumerate(self.policies):
            drive, share = Drive(policy, undo), max(1, steps // len(self.policies))
            most = self.problem.target.steps_left() // (len(self.policies) - done)
            trial.append(self._drive(drive, share, most if whole else min(most, share)))
        return trial

    def _drive(self, drive: Drive, steps: int, most: int) -> list[Episode]:
        episodes: list[Episode] = []
        taken, horizon = 0, self.problem.horizon
        has_image = self.problem.source.observations.has_image
        enough = MOST_IMAGE_EPISODES if has_image else MOST_TRIAL_EPISODES
        while taken < min(steps, most) and len(episodes) < enough:
            # Two at a time, to keep the default pair of workers busy, unless one may be enough.
            count = 2 if min(steps, most) - taken >= 2 * horizon else 1
            batch = self._ask([drive] * count, min(horizon, most - taken))
            episodes += batch
            taken += sum(episode.steps for episode in batch)
            if not batch or _repeats(episodes):
                break
        return episodes

    def _collect(
        self, behaviour: Callable[[], Script | Drive], steps: int, length: int
    ) -> list[Episode]:
        episodes: list[Episode] = []
        while (left := steps - sum(episode.steps for episode in episodes)) > 0:
            count = int(np.clip(left // length, 1, MOST_AT_ONCE))
            if not (batch := self._ask([behaviour() for _ in range(count)], min(length, left))):
                break
            episodes += batch
        return episodes

    def _ask(self, behaviours: Sequence[Script | Drive], length: int) -> list[Episode]:
        """The episodes that took a step. A fault may have cost steps, so reread the budget."""
        target = self.problem.target
        length = min(length, target.steps_left() // len(behaviours))
        if length < 1:
            return []
        requests = [EpisodeRequest.draw(each, length, self.rng) for each in behaviours]
        return [episode for episode in target.collect(requests) if episode.steps]


def _repeats(episodes: Sequence[Episode]) -> bool:
    """With no randomness anywhere, more episodes would tell nothing new."""
    return len(episodes) > 1 and all(
        np.array_equal(episode.observations, episodes[0].observations) for episode in episodes
    )
