"""What a method is given, and what it hands back."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.episodes.servos import Servos
from tail_dist.maps import ActionMap, Transform, UndoMap
from tail_dist.maps.findings import Findings
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Domain


class Reporter(Protocol):
    def phase(self, name: str) -> None:
        """Say, in a few words for a person, what the method is doing now."""

    def metrics(self, values: Mapping[str, float], undo: UndoMap | None = None) -> None:
        """Log values, and the current map, at the number of target steps taken so far."""


class SilentReporter:
    def phase(self, name: str) -> None:
        pass

    def metrics(self, values: Mapping[str, float], undo: UndoMap | None = None) -> None:
        pass


class Checkpoints(Protocol):
    """Where a long method keeps its state, so that it can go on after a crash."""

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """The last state saved, if any. The target's budget returns to what it was then."""

    def save(self, name: str, state: Mapping[str, np.ndarray]) -> None: ...


class NoCheckpoints:
    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return None

    def save(self, name: str, state: Mapping[str, np.ndarray]) -> None:
        pass


@dataclass(frozen=True)
class Problem:
    """All that a method may know. The true distortion is not in here."""

    policies: Sequence[Policy]
    """Empty when a policy is to be learned from the source's recorded demonstrations."""
    source: Domain
    target: Domain
    horizon: int
    """The most steps that an episode runs for."""
    seed: int = 0
    reporter: Reporter = field(default_factory=SilentReporter)
    device: str = "cpu"
    cache: Path | None = None
    """Where to keep what is learned about a source."""
    checkpoints: Checkpoints = field(default_factory=NoCheckpoints)
    first_cap: int = sys.maxsize
    """Batches are sized by this, so that a run whose cap is raised asks for what it already has."""

    servos: Servos | None = None

    def undo_map(self, transform: Transform, action_map: ActionMap | None = None) -> UndoMap:
        layouts = self.source.observations, self.target.observations
        return UndoMap(transform, *layouts, action_map, actions=self.source.actions)


class Verdict(StrEnum):
    RESTORED = "restored"
    UNCHANGED = "unchanged"
    PARTIAL = "partial"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class Replay:
    """A target episode beside the source's answers to its actions.

    Each is (T + 1, target channels). A replay holds NaN once it has ended.
    """

    logged: np.ndarray
    before: np.ndarray
    """In the healthy source."""
    after: np.ndarray
    """In the source with the faults put in."""


@dataclass(frozen=True)
class Outcome:
    undo: UndoMap
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    """Sentences on why the verdict is what it is, and what to try."""
    evidence: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Reward-free measures by name, each with some of "source", "before" and "after"."""
    findings: Findings = field(default_factory=Findings)
    learned_policy: Policy | None = None
    source_episodes: Sequence[Episode] = ()
    """The policy in the source, to compare with."""
    held_out: Sequence[Episode] = ()
    """The target episodes that the verdict rests on, as the target showed them."""
    suggested_probes: Sequence[np.ndarray] = ()
    """Action sequences to play in a recorded target whose log did not determine the map."""
    replay: Replay | None = None
    is_guess: bool = False
    """Whether the evidence leaves other maps as likely, so that this one must not be deployed."""
