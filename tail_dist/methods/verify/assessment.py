"""What the checks add up to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tail_dist.maps.findings import Findings
from tail_dist.methods.problem import Verdict

DISTANCE, LENGTH, PREDICTION = "transport distance", "episode length", "prediction error"


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    gap: float
    """0 where the episodes look like the source's, 1 where they are as far off as random ones."""
    reasons: tuple[str, ...] = ()
    evidence: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    @property
    def is_good(self) -> bool:
        return self.verdict in (Verdict.RESTORED, Verdict.UNCHANGED)

    @property
    def prediction_errors(self) -> Mapping[str, float]:
        return self.evidence.get(PREDICTION, {})

    @property
    def metrics(self) -> dict[str, float]:
        names = {"wasserstein": DISTANCE, "prediction_error": PREDICTION}
        rows = {metric: self.evidence.get(name) for metric, name in names.items()}
        return {name: row["after"] for name, row in rows.items() if row} | {
            "behaviour_gap": self.gap
        }

    def abandoned(self) -> "Assessment":
        """The same, for a caller that hands back the identity in the map's place."""
        reason = "The best map found did worse than none, so the map handed back changes nothing."
        evidence = {
            name: {**row, "after": row["before"]}
            for name, row in self.evidence.items()
            if "before" in row
        }
        findings = replace(self.findings, scale_error=None, offset_error=None, undetermined=())
        return Assessment(Verdict.FAILED, self.gap, (reason, *self.reasons), evidence, findings)
