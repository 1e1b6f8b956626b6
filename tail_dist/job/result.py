"""What `adapt` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console

from tail_dist.maps import UndoMap
from tail_dist.methods.problem import Verdict
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.report.scoring import Score
from tail_dist.report.summary import summary


@dataclass(frozen=True, eq=False)
class Result:
    verdict: Verdict
    target_steps: int
    """Every step taken in the target, for any purpose, in this attempt and any before it."""
    location: str
    """The run folder."""
    undo: UndoMap = field(repr=False)
    policies: Sequence[AdaptedPolicy] = field(repr=False)
    """Each policy behind the map, in the order given, or the one that was learned."""
    score: Score | None = field(repr=False)
    """Only where the target is the source plus distortions."""
    details: Mapping[str, Any] = field(repr=False)
    """What `result.json` holds."""

    @property
    def policy(self) -> AdaptedPolicy:
        return self.policies[0]

    @property
    def resets(self) -> int:
        """Of the target, counted like `target_steps`."""
        return self.details["resets"]

    @property
    def falls(self) -> int:
        """The episodes that the target terminated, counted like `target_steps`."""
        return self.details["falls"]

    @property
    def reasons(self) -> Sequence[str]:
        """Why the verdict is what it is, and what to try."""
        return self.details["reasons"]

    @property
    def changes(self) -> list[dict[str, Any]]:
        """What changed in the target, as in the explanation's JSON."""
        return self.details["changes"]

    def explain(self) -> str:
        """What changed in the target, the verdict, and the reasons for it."""
        verdict = "\n".join([f"Verdict: {self.verdict}", *self.reasons])
        parts = [self.details["explanation"], verdict]
        # An explanation that the evidence does not back must not be the first thing read.
        return "\n\n".join(parts if self.is_success else reversed(parts))

    @property
    def is_success(self) -> bool:
        return self.verdict in (Verdict.RESTORED, Verdict.UNCHANGED)

    def show(self) -> None:
        """Print the summary that the command line ends with."""
        console = Console(highlight=False)
        # In a log, a sentence stays on one line, where it can be searched for.
        console.print(summary(self.details), crop=False, soft_wrap=not console.is_terminal)
