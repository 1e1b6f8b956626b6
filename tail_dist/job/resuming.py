"""Making sure, with a few fresh steps, that stored episodes are of the target as it is now."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.job.comparison import WINDOW, Comparison
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.ledger import StoredLedger
from tail_dist.rollout.requests import SEED_LIMIT, EpisodeRequest, Script

MOST_ORIGINALS = 4
"""Each is taken twice more."""
SURELY_SAME, SURELY_OTHER = 0.4, 3.0
"""Outside these differences, half of the replays decide."""
UNKNOWN_SEED = SEED_LIMIT
"""For an episode that was stored without its own. Its replays must then not share one."""
ADVICE = "start afresh in another folder, with out=FOLDER"

Original = tuple[EpisodeRequest, Episode]


class ResumeRefused(InputError):
    """The run cannot build on the episodes that it has."""


class TargetCheck:
    """Takes the start of some stored episodes again, before any fresh one joins them.

    It waits until the method has asked for the stored ones, since only their requests tell how to
    take them again: a policy's recorded actions, sent blindly, do not do what the policy did.
    """

    def __init__(self) -> None:
        self.has_passed = False
        self.is_exact = True
        """False if the target is noisy, so that a small change may have gone unseen."""
        self.refusal: ResumeRefused | None = None

    def __call__(self, target: LiveDomain, ledger: StoredLedger) -> None:
        if self.refusal is None and not self.has_passed and ledger.earlier:
            try:
                with ledger.checking():
                    self._check(target, ledger)
            except ResumeRefused as refusal:
                self.refusal = refusal
        if self.refusal is not None:
            raise self.refusal
        self.has_passed = True

    def _check(self, target: LiveDomain, ledger: StoredLedger) -> None:
        reused = [pair for pair in ledger.reused if pair[1].steps]
        comparison = Comparison(ledger.earlier, [each for _, each in reused], target.actions)
        # A method that goes on from a checkpoint asks for none of them.
        blind = [_blindly(each, ledger.seeds[each]) for each in ledger.earlier]
        originals = [_start_of(*pair) for pair in reused or blind]
        first = max(originals, key=lambda pair: comparison.variety(pair[1]))
        spread = np.linspace(len(originals) - 1, 0, MOST_ORIGINALS - 1).round().astype(int)
        chosen = [first, *(originals[at] for at in spread)]

        replays: list[tuple[Episode, list[Episode]]] = []
        for number, (request, original) in enumerate(chosen, start=1):
            replays.append((original, [_taken(target, request)]))
            if number == 1 and comparison.is_exact(original, replays[0][1][0]):
                return
            self.is_exact = False
            if request.seed == UNKNOWN_SEED:
                request = replace(request, seed=number)
            replays[-1][1].append(_taken(target, request))
            if number % 2 == 0:
                difference = comparison.difference(replays)
                if not SURELY_SAME < difference < SURELY_OTHER:
                    break
        if difference > 1:
            raise ResumeRefused(
                "The target has changed since this run's episodes were taken: it now answers the "
                f"same requests differently. Put it back as it was, or {ADVICE}."
            )


def require_room(target: LiveDomain, steps: int) -> None:
    spent = target.ledger.spent
    if spent.steps + steps > target.budget:
        need = spent.steps + max(steps, 2 * MOST_ORIGINALS * WINDOW)
        lack = (
            f"{spent.steps:,} of its {target.budget:,} steps. Raise target_steps to {need} or more"
        )
    elif spent.falls >= target.max_falls:
        lack = f"all of its falls. Raise max_falls above {spent.falls}"
    else:
        return
    raise ResumeRefused(
        "A resumed run needs fresh steps to check that the target is still the same, but this one "
        f"has used {lack}, or {ADVICE}."
    )


def _taken(target: LiveDomain, request: EpisodeRequest) -> Episode:
    require_room(target, request.max_steps)
    (episode,) = target.take([request])
    if not episode.steps and not episode.ended:
        raise ResumeRefused(
            "The steps that check that the target is still the same were not taken."
        )
    return episode


def _start_of(request: EpisodeRequest, episode: Episode) -> Original:
    """Its first steps, well short of a fall."""
    steps = min(WINDOW, (episode.steps + 1) // 2 if episode.terminated else episode.steps)
    return replace(request, max_steps=steps), episode.head(steps)


def _blindly(episode: Episode, seed: int | None) -> Original:
    request = EpisodeRequest(
        Script(episode.actions), episode.steps, UNKNOWN_SEED if seed is None else seed
    )
    return request, episode
