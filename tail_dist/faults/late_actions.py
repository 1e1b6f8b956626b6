"""Actions that take effect some steps late."""

from collections.abc import Iterator
from dataclasses import dataclass

from tail_dist.faults.fault import Clues, Fault, Hypothesis, Stage, earlier
from tail_dist.faults.late_sensors import MOST_STEPS, LateSensors, delay_price
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script


@dataclass(frozen=True)
class LateActions(Fault):
    steps: int

    stage = Stage.BUS
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        # Only an episode's first steps tell this from late sensors, so each may replace the other.
        for others in dict.fromkeys([clues.hypothesis, clues.hypothesis - LateSensors]):
            for steps in range(1, MOST_STEPS + 1):
                yield others + cls(clues.structure, steps)

    def drive(self, script: Script) -> Script:
        idle = script.actions[0] if self.structure.actions.is_discrete else 0
        return Script(earlier(script.actions, self.steps, idle))

    @property
    def price(self) -> float:
        return delay_price(self.steps)

    @property
    def foresight(self) -> int:
        return self.steps

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = f"Actions take effect with a delay of {self.steps} step{'s' * (self.steps > 1)}."
        yield Change("delay", text, (), {"steps": self.steps, "side": "actions"})
