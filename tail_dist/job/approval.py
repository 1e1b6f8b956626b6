"""Letting the user approve each episode before the target is reset for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps import UndoMap
from tail_dist.report.progress import Progress
from tail_dist.rollout.ledger import Cost
from tail_dist.rollout.requests import EpisodeRequest, Script
from tail_dist.stopping import undisturbed


@dataclass(frozen=True, eq=False)
class PlannedEpisode:
    """An episode that the run wants to take in the target. `str` says it in words."""

    kind: Literal["probe", "policy"]
    max_steps: int
    actions: np.ndarray | None = field(repr=False)
    """What a probe will send."""
    undo: UndoMap | None = field(repr=False)
    """The map that the policy will act behind, if any."""
    spent: Cost
    """The run's `steps`, `resets` and `falls` so far."""

    def __str__(self) -> str:
        if self.actions is not None:
            what = f"A probe with actions from {self.actions.min():.3g} to {self.actions.max():.3g}"
        else:
            is_bare = self.undo is None or self.undo.is_identity
            what = "The policy as it is" if is_bare else "The policy behind a map"
        return (
            f"{what}, for up to {self.max_steps:,} steps. So far: steps {self.spent.steps:,}, "
            f"resets {self.spent.resets:,}, falls {self.spent.falls:,}."
        )


class Approval:
    """Asks a function, or for True, the person at the terminal. One no holds for all the rest."""

    def __init__(
        self, approve: Literal[True] | Callable[[PlannedEpisode], object], progress: Progress
    ) -> None:
        self._approve = self._prompt if approve is True else approve
        self._progress = progress
        self.is_refused = False

    def __call__(self, request: EpisodeRequest, spent: Cost) -> bool:
        behaviour, steps = request.behaviour, request.max_steps
        if isinstance(behaviour, Script):
            planned = PlannedEpisode(
                "probe", steps, behaviour.actions[: steps or 1].copy(), None, spent
            )
        else:
            planned = PlannedEpisode("policy", steps, None, behaviour.undo, spent)
        # A signal must not wait for an answer.
        with undisturbed(0):
            self.is_refused = self.is_refused or not self._approve(planned)
        return not self.is_refused

    def _prompt(self, planned: PlannedEpisode) -> bool:
        try:
            answer = self._progress.ask(f"{planned} Run it?", ["yes", "no", "all"])
        except EOFError:
            raise InputError("approve=true asks before each episode, but nobody answers.") from None
        if answer == "all":
            self._approve = lambda _: True
        return answer != "no"
