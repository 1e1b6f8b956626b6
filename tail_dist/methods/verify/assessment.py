"""A map that is put forward, what the evidence says of it, and what that adds up to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.maps.findings import Findings
from tail_dist.methods.problem import Replay, Verdict

DISTANCE, LENGTH, PREDICTION = "transport distance", "episode length", "prediction error"
OUTDATED = "The last episodes point to another map. Give it more target steps."
UNEXPLAINED = (
    "The source's dynamics do not explain the mapped steps. The target's physics, timing or "
    "actions may differ, or its sensors be too noisy: compare those next."
)

Trial = Sequence[Sequence[Episode]]
"""For each policy, target episodes that it drove."""
Controls = Callable[[int], Sequence[Episode]]
"""Runs one policy in the source behind a sound driver, with what no map can take away."""


def flat(trial: Trial) -> list[Episode]:
    return [episode for episodes in trial for episode in episodes]


@dataclass(frozen=True)
class Review:
    """What single steps say of a map. Whole episodes can look right behind a wrong one."""

    findings: Findings = field(default_factory=Findings)
    objections: Sequence[str] = ()
    evidence: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    is_tight: bool = False
    """Whether the map and the physics are both right, to the precision of the source's model."""
    least_gap: float = 0.0
    """What the policy loses behind this map even in the source."""
    doubts: Sequence[str] = ()
    """Objections that are worth telling only where nothing else is wrong."""
    advice: Sequence[str] = ()
    """Likely causes, to tell if the policy fails."""
    is_sound: bool = False
    """Whether the steps show no fault at all, so that a failure must be one of physics."""
    controls: Controls | None = None
    replay: Replay | None = None

    @property
    def prediction_errors(self) -> Mapping[str, float]:
        return self.evidence.get(PREDICTION, {})


@dataclass(frozen=True)
class Assessment:
    """Every part of it describes `undo`, which was frozen before `trial` was run."""

    undo: UndoMap
    trial: Trial
    review: Review
    verdict: Verdict
    gap: float
    """0 where the episodes look like the source's, 1 where they are as far off as random ones."""
    reasons: tuple[str, ...]
    evidence: Mapping[str, Mapping[str, float]]

    @property
    def is_good(self) -> bool:
        return self.verdict in (Verdict.RESTORED, Verdict.UNCHANGED)

    @property
    def looks_right(self) -> bool:
        """Whether another map could hardly do better. A trial that was cut short says less."""
        is_whole = any(episode.ended for episode in flat(self.trial))
        return not self.review.objections and self.gap < (0.06 if is_whole else 0.25)

    @property
    def metrics(self) -> dict[str, float]:
        names = {"wasserstein": DISTANCE, "prediction_error": PREDICTION}
        rows = {metric: self.evidence.get(name) for metric, name in names.items()}
        return {name: row["after"] for name, row in rows.items() if row} | {
            "behaviour_gap": self.gap
        }
