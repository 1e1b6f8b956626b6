"""Joint speeds that are worked out from the positions, and so are half a step old."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import Fault, Stage, worth
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Joints
from tail_dist.maps.explain import Change

LEAST_MEASURED = 1 / 16
"""The residual of a measured speed, where a step is only two steps of the physics."""
ROUNDING = 1e-3


@dataclass(frozen=True)
class DifferencedSpeeds(Fault):
    """speed(t) = rate × (position(t) − position(t−1)), and 0 at the start.

    A replay is too coarse to show half a step, so the evidence is from the log's own columns.
    """

    rate: float = field(compare=False)

    stage = Stage.ESTIMATOR
    is_local = needs_estimator = True

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        joints = clues.structure.joints
        if not len(joints.speeds):
            return
        episodes = [clues.hypothesis.read(each) for each in clues.whole]
        before, after = (np.concatenate([x[at] for x in episodes]) for at in np.s_[:-1, 1:])
        usual = min(joints.speed_residual, LEAST_MEASURED)
        ratio = (usual + ROUNDING) / (speed_residual(joints, before, after) + ROUNDING)
        evidence = worth(len(after)) * np.log(ratio) / 2
        if evidence > 0:
            rate = _rate(joints, before, after)
            yield clues.hypothesis + cls(clues.structure, rate, evidence=evidence)

    def show(self, observations: np.ndarray) -> np.ndarray:
        shown, copies, joints = observations.copy(), self.structure.copies, self.structure.joints
        positions = observations[..., copies[:, joints.positions]]
        moves = np.diff(positions, axis=0, prepend=positions[:1])
        shown[..., copies[:, joints.speeds]] = self.rate * moves
        return shown

    @property
    def witnesses(self) -> np.ndarray:
        return self.structure.joints.speeds

    def describe(self, clues: Clues) -> Iterator[Change]:
        text = (
            "The joint speeds are differences of the last two positions, so they are half a step "
            "old and carry the positions' noise. The policy expects measured speeds."
        )
        yield Change("filter", text, self.structure.stacked(self.witnesses), {"differenced": True})


def speed_residual(joints: Joints, before: np.ndarray, after: np.ndarray) -> float:
    """Σ (speed − rate × Δposition)² / Σ (Δspeed)², over steps (steps, channels).

    It is 0 for differences. A measured speed is half a step ahead of them, which gives ¼ or more.
    """
    change = after - before
    misses = after[:, joints.speeds] - _rate(joints, before, after) * change[:, joints.positions]
    return float((np.sum(misses**2) + 1e-30) / (np.sum(change[:, joints.speeds] ** 2) + 1e-30))


def _rate(joints: Joints, before: np.ndarray, after: np.ndarray) -> float:
    moves = (after - before)[:, joints.positions]
    return float(np.sum(moves * after[:, joints.speeds]) / (np.sum(moves**2) + 1e-30))
