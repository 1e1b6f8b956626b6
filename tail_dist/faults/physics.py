"""Motors that are weaker or slower for their load: the reality gap, and what lies beyond it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import ANY_FAULT, Fault, Stage, earlier
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Structure
from tail_dist.maps.explain import Change
from tail_dist.maps.explain.wording import listed
from tail_dist.rollout.requests import Script

GAP = (0.8, 1.15)
"""The strengths that a healthy target may have."""
MOST_LAG = 0.5


@dataclass(frozen=True)
class Physics(Fault):
    """felt = hold + strength × (sent − hold), where sent is blended with the last by `lag`.

    `hold` is the action that gives no force: a servo's present position, and otherwise 0. Every
    hypothesis has one of these. Within the gap it is free, and goes unmentioned.
    """

    strength: float = 1.0
    lag: float = 0.0
    is_fault: bool = False

    stage = Stage.PHYSICS
    is_repairable = False

    @classmethod
    def candidates(cls, clues: Clues) -> Iterator[Hypothesis]:
        # Where actions are forces, this is their scale, which a map can undo.
        if clues.structure.joints.are_servos:
            for strength in (0.45, 0.7, 1.5):
                yield clues.hypothesis + cls(clues.structure, strength, 0.1, is_fault=True)

    def drive(self, script: Script) -> Script:
        structure, joints, sent = self.structure, self.structure.joints, script.actions
        if structure.actions.is_discrete:
            return script
        sent = self.strength * (sent + self.lag * (earlier(sent, 1, 0) - sent))
        if not joints.are_servos:
            return Script(
                sent, None if script.feedback is None else self.strength * script.feedback
            )
        feedback = np.zeros((structure.actions.size, structure.size))
        feedback[joints.motors, joints.positions] = (1 - self.strength) / joints.reach
        if script.feedback is not None:
            feedback += self.strength * script.feedback
        return Script(sent, feedback)

    @property
    def price(self) -> float:
        if not self.is_fault:
            return 0.0
        return np.inf if 0.95 * GAP[0] < self.strength < 1.1 * GAP[1] else ANY_FAULT

    @property
    def numbers(self) -> np.ndarray:
        if self.structure.actions.is_discrete:
            return np.zeros(0)
        return np.array([np.log(self.strength) / 0.07, self.lag / 0.1])

    def with_numbers(self, numbers: np.ndarray) -> Self:
        if not len(numbers):
            return self
        # Past twice the strength, feedback that comes once a step would shake the joint.
        strength = np.clip(np.exp(0.07 * numbers[0]), *((0.2, 2) if self.is_fault else GAP))
        return replace(self, strength=strength, lag=np.clip(0.1 * numbers[1], 0, MOST_LAG))

    def describe(self, clues: Clues) -> Iterator[Change]:
        if not self.is_fault:
            return
        joints = self.structure.joints
        healthy = clues.hypothesis + Physics(self.structure, lag=self.lag)
        before, after = clues.losses([healthy, clues.hypothesis], len(clues.actions))
        gains = (before - after)[joints.sensors].sum(axis=0)
        most = [at for at in np.argsort(-gains)[:4].tolist() if gains[at] >= gains.max() / 2]
        causes = "lower gains or a heavier" if self.strength < 1 else "higher gains or a lighter"
        text = (
            f"The physics differ: the joints are {self.strength:.0%} as strong for their load, as "
            f"with {causes} body. It shows most in "
            f"{listed([self.structure.joint_name(at) for at in most])}."
        )
        details = {"strength": self.strength, "joints": joints.motors[most]}
        yield Change("physics", text, (), details)


def with_random_gap(
    hypothesis: Hypothesis, structure: Structure, rng: np.random.Generator
) -> Hypothesis:
    """With any strength and lag that a healthy target may have, on top of physics at fault."""
    known = [each for each in hypothesis.of_kind(Physics) if each.is_fault] or [Physics(structure)]
    strength, lag = rng.uniform([GAP[0], 0], [GAP[1], MOST_LAG])
    return hypothesis + replace(known[0], strength=known[0].strength * strength, lag=lag)
