"""Actions that take effect some steps late."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.clues import Clues, suspect_actions
from tail_dist.faults.fault import NUMBER, Fault, Stage, earlier
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.late_sensors import MOST_STEPS, LateSensors, delay_price
from tail_dist.maps import AffineMap, Operation, Recall
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script


@dataclass(frozen=True)
class LateActions(Fault):
    steps: int
    actions: tuple[int, ...] = ()
    """Those that are late, unless all are."""

    stage = Stage.BUS
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        structure, known = clues.structure, clues.hypothesis
        # Only an episode's first steps tell this from late sensors, so each may replace the other.
        for others in dict.fromkeys([known, known - LateSensors]):
            for steps in range(1, MOST_STEPS + 1):
                yield others + cls(structure, steps)
        if structure.actions.is_discrete:
            return
        # A few late motors are found one by one.
        few = [fault for fault in known.of_kind(cls) if fault.actions]
        for action in suspect_actions(clues):
            actions = {action, *(few[0].actions if few else ())}
            for steps in range(2, MOST_STEPS + 1) if len(actions) < structure.actions.size else ():
                yield known + cls(structure, steps, (*sorted(actions),))

    def drive(self, script: Script) -> Script:
        if self.structure.actions.is_discrete:
            return Script(earlier(script.actions, self.steps, script.actions[0]))
        late = earlier(script.actions, self.steps, 0)
        return Script(np.where(self._is_late, late, script.actions))

    def levelling(self) -> list[Operation]:
        """Makes the punctual actions as late, so that one moment lies ahead for the whole body."""
        size = self.structure.actions.size
        picks = np.eye(size * (1 + self.steps))[
            np.arange(size) + size * self.steps * ~self._is_late
        ]
        return [Recall(self.steps), AffineMap(picks, np.zeros(size))] if self.actions else []

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.moved_by(self.actions) if self.actions else self.structure.sensed

    @property
    def price(self) -> float:
        return delay_price(self.steps) + NUMBER * len(self.actions)

    @property
    def foresight(self) -> int:
        return self.steps

    def describe(self, clues: Clues) -> Iterator[Change]:
        names = self.actions and self.structure.action_names(self.actions)
        subject = f"The actions of {names}" if names else "Actions"
        text = f"{subject} take effect with a delay of {self.steps} step{'s' * (self.steps > 1)}."
        late = np.flatnonzero(self._is_late)
        yield Change("delay", text, (), {"steps": self.steps, "side": "actions", "actions": late})

    @property
    def _is_late(self) -> np.ndarray:
        return np.isin(np.arange(self.structure.actions.size), self.actions) | (not self.actions)
