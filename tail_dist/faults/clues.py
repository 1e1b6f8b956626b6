"""What a fault may consult to propose its candidates: the log, and the source's replays of it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Structure


class Clues(Protocol):
    """Steps that a log lacks are NaN."""

    structure: Structure
    layout: ObservationLayout
    """The target's."""
    counted: np.ndarray
    """(target channels,) the weight of each in the loss."""
    hypothesis: Hypothesis
    """The best so far."""
    logged: np.ndarray
    """(T + 1, episodes, target channels)"""
    actions: np.ndarray
    """(T, episodes, ...) as they were sent."""
    whole: list[np.ndarray]
    """Each episode's observations from start to end, for what can be told with no replay."""

    @property
    def misfit(self) -> np.ndarray:
        """(target channels,) in nats a step beyond what a healthy target gives."""

    @property
    def is_explained(self) -> bool: ...

    def at(self, hypothesis: Hypothesis) -> "Clues":
        """With this as the best so far."""

    def expected(self, hypothesis: Hypothesis) -> np.ndarray:
        """What `logged` would be."""

    def start_errors(self, hypothesis: Hypothesis) -> np.ndarray:
        """(target channels,) how far off the first readings are. 0 within a reset's spread."""

    def by_channel(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        """(hypotheses, target channels) the negative log-likelihood."""

    def losses(self, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
        """(hypotheses, target channels) a quick negative log-likelihood of the first steps."""

    def step_loss(self, hypothesis: Hypothesis) -> float:
        """The loss of each step from the log's step before, under a linear model of the source.

        It is smooth in the actions, as no replay is, but holds only near the source's motion.
        Only `Linear` faults count.
        """

    def replays(
        self,
        hypotheses: Sequence[Hypothesis],
        draws: range,
        steps: int | None = None,
        episodes: int | None = None,
    ) -> list[np.ndarray]:
        """For each, (steps + 1, draws, episodes, channels) the source's own readings."""


def worst_joints(clues: Clues, count: int = 4) -> list[int]:
    """The joints whose own readings fit worst."""
    joints = clues.structure.joints
    return np.argsort(-clues.misfit[joints.sensors].sum(axis=0))[:count].tolist()


def suspect_actions(clues: Clues) -> list[int]:
    """The motors of the joints that fit worst, and some of the actions that have no joint."""
    motors = clues.structure.joints.motors
    jointless = np.setdiff1d(np.arange(clues.structure.actions.size), motors)
    return [*motors[worst_joints(clues, 3)].tolist(), *jointless[:8].tolist()]
