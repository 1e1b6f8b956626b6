"""A control loop that runs at another rate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import Fault, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.maps.explain import Change
from tail_dist.rollout.requests import Script


@dataclass(frozen=True)
class ControlRate(Fault):
    """The target takes `factor` steps in the time of one of the source's."""

    factor: float

    stage = Stage.BUS
    is_local, is_repairable, keeps_time = True, False, False

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        for factor in (0.25, 1 / 3, 0.5, 2, 3, 4):
            yield clues.hypothesis.inside(Stage.SERVO) + cls(clues.structure, factor)
            yield clues.hypothesis + cls(clues.structure, factor)

    def drive(self, script: Script) -> Script:
        sent, count = script.actions, round(self.factor)
        if self.factor < 1:
            return Script(np.repeat(sent, round(1 / self.factor), axis=0))
        rows = np.arange(-(-len(sent) // count) * count).clip(max=len(sent) - 1).reshape(-1, count)
        return Script(sent[rows[:, 0]] if sent.dtype.kind == "i" else sent[rows].mean(axis=1))

    def show(self, observations: np.ndarray) -> np.ndarray:
        times = np.arange(round((len(observations) - 1) * self.factor) + 1) / self.factor
        before = (times + 1e-9).astype(int)
        after = np.minimum(before + 1, len(observations) - 1)
        share = (times - before).reshape(-1, *[1] * (observations.ndim - 1))
        return (1 - share) * observations[before] + share * observations[after]

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            f"The control loop runs at {self.factor:.3g} times the source's rate. No map undoes "
            "that: change the loop's period, or its decimation."
        )
        yield Change("rate", text, (), {"factor": self.factor})
