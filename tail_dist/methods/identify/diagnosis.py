"""What a search found, and how far it can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tail_dist.faults import Fault, Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.methods.identify.objective import Objective

MOST_LEARNED_CHANNELS = 128
"""Past this many, a learned map would take hours."""
PRECISE, SHARP = 0.25, 0.4
"""The largest error of a number, and the largest misfit of a channel."""
TIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Diagnosis:
    objective: Objective
    rivals: Sequence[Hypothesis]
    """Those that tell another story and fit about as well, the best first."""

    @property
    def hypothesis(self) -> Hypothesis:
        return self.objective.hypothesis

    @cached_property
    def misfit(self) -> float:
        return self.objective.mean_misfit(self.hypothesis)

    @property
    def is_explained(self) -> bool:
        return self.objective.is_explained

    @property
    def is_tight(self) -> bool:
        """Whether there is no reality gap to speak of."""
        physics = self.hypothesis.of_kind(Physics)[0]
        is_replay = self.objective.simulator.is_replay
        return is_replay and self.misfit < TIGHT and abs(physics.strength - 1) + physics.lag < 0.1

    @property
    def is_sharp(self) -> bool:
        """Whether a learned map, which takes hundreds of probes, could add nothing.

        A robot whose structure is known has been checked term by term. Elsewhere a faint mix
        or bend may hide.
        """
        if self.objective.structure.size > MOST_LEARNED_CHANNELS or (
            self._is_body and self.is_explained
        ):
            return True
        is_precise = self.hypothesis.error < PRECISE
        # Lines that were fitted to probes leave a little over where the policy goes.
        is_fitted = not self.hypothesis.is_exact and self.misfit < TIGHT
        return is_precise and self.objective.misfit.max() < SHARP * (1 + is_fitted)

    @cached_property
    def is_credible(self) -> bool:
        """Whether its repair is worth a trial."""
        if any(fault.is_catch_all for fault in self.hypothesis):
            return self.is_explained and self.is_sharp
        if self.is_explained or self.objective.layout.size != self.objective.structure.size:
            return self.is_explained
        mended = self.objective.mean_misfit(Hypothesis()) - self.misfit
        return self.misfit < min(1.5 * self.objective.tolerance, 2 * mended)

    @property
    def is_established(self) -> bool:
        """Whether it is more than a guess, even with no trial."""
        is_open = self.rivals or any(fault.is_one_of_many for fault in self.hypothesis)
        return self.is_explained and self.is_credible and not is_open

    @property
    def is_final(self) -> bool:
        """Whether a failure that remains is no map's to mend."""
        is_named = bool(self.hypothesis.named) and self.hypothesis.is_exact
        is_large = self.objective.structure.size > MOST_LEARNED_CHANNELS
        return self.is_sharp and (is_named or is_large or self._is_body)

    @property
    def _is_body(self) -> bool:
        """Whether the structure accounts for every sensor: as a servo's, or as the IMU's."""
        structure = self.objective.structure
        known = np.concatenate([*structure.joints.sensors, *structure.vectors.values()])
        is_known = structure.joints.are_servos and np.isin(structure.sensed, known).all()
        return bool(structure.vectors or is_known)

    def by_importance(self, hypothesis: Hypothesis) -> list[Fault]:
        """Its faults, that whose absence would explain the steps worst first."""
        if len(faults := hypothesis.named) < 2:
            return faults
        rises = [np.inf if f.resizes else self.objective([hypothesis - f])[0] for f in faults]
        return [faults[at] for at in np.argsort(rises)[::-1]]

    def rival_lines(self) -> list[str]:
        lines = []
        for rival in self.rivals[:3]:
            own = [
                fault for fault in rival.named if not self.hypothesis.includes(Hypothesis((fault,)))
            ]
            told = [
                change for fault in own for change in fault.describe(self.objective.about(rival))
            ]
            texts = [change.text for change in told] or ["The same, less one of its causes."]
            shared = {
                line
                for f in self.hypothesis.named
                for c in f.describe(self.objective)
                for line in c.text.splitlines()[1:]
            }
            lines.append(
                " ".join(line for text in texts for line in text.splitlines() if line not in shared)
            )
        return list(dict.fromkeys(lines))
