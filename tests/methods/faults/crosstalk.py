"""One channel that leaks into the next, as when a knee is measured from the body."""

from dataclasses import dataclass

import numpy as np

from tail_dist.faults import Linear, Stage
from tail_dist.maps import AffineMap
from tail_dist.maps.explain import Change


@dataclass(frozen=True)
class Crosstalk(Linear):
    channel: int

    stage = Stage.SCALE
    is_local = True

    @classmethod
    def candidates(cls, clues):
        for channel in clues.structure.sensed[1:].tolist():
            yield clues.hypothesis + cls(clues.structure, channel)

    def sensors(self):
        weight = np.eye(self.structure.size)
        weight[self.channel, self.channel - 1] = 1
        return AffineMap(weight, np.zeros(self.structure.size))

    def describe(self, clues):
        text = f"The reading before it is added to {self.structure.label([self.channel])}."
        yield Change("crosstalk", text, [self.channel])
