"""How a method asks for episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.maps import UndoMap
from tail_dist.policies.protocol import Policy

SEED_LIMIT = 2**29
"""Requests' seeds lie below this, so that reset seeds fit in a signed 32-bit integer."""


@dataclass(frozen=True, eq=False)
class Script:
    """Send these actions, whatever is observed."""

    actions: np.ndarray
    feedback: np.ndarray | None = None
    """(actions, channels) if given, feedback @ the observation is added to each action."""


@dataclass(frozen=True, eq=False)
class Drive:
    """Let a policy act behind an undo map."""

    policy: int | Policy = 0
    """An index into the run's policies, or a policy that is being learned."""
    undo: UndoMap | None = None
    deterministic: bool = True
    action_noise: float = 0.0
    """Box: the deviation, as a share of the half range. Discrete: the chance of a random action."""
    limits: ActionSpec | None = None
    """The range that the policy's actions are kept in, and noise is sized by. Else the space's."""
    envelope: np.ndarray | None = None
    """(2, channels) the episode is cut once what the policy sees stays outside these bounds."""
    overrides: Mapping[int, np.ndarray] = field(default_factory=dict)
    """By step, actions that take the place of the policy's."""


@dataclass(frozen=True, eq=False)
class EpisodeRequest:
    behaviour: Script | Drive
    max_steps: int
    seed: int

    @classmethod
    def draw(
        cls, behaviour: Script | Drive, max_steps: int, rng: np.random.Generator
    ) -> "EpisodeRequest":
        """A request with a fresh seed."""
        return cls(behaviour, max_steps, int(rng.integers(SEED_LIMIT)))


class Domain(Protocol):
    """The source or the target, as a method sees it."""

    observations: ObservationLayout
    actions: ActionSpec
    recorded: Sequence[Episode]
    """The episodes of a domain that is a recording. Empty for a live one."""

    def steps_left(self) -> int:
        """What remains of the step budget: vast for a simulated source, 0 for a recording."""
        ...

    def falls_left(self) -> int:
        """How many more episodes may terminate. At 0, no steps are left either."""
        ...

    def collect(self, requests: Sequence[EpisodeRequest]) -> list[Episode]:
        """One episode a request, in order. Their `max_steps` must sum to `steps_left` or less.

        One that the cap on falls or the user held back has no steps, and a blank observation.
        """
        ...

    def submit(self, requests: Sequence[EpisodeRequest]) -> Callable[[], list[Episode]]:
        """`collect`, for a caller with work to do meanwhile. The function waits for the episodes.

        Only a domain that runs in other processes returns before they are there.
        """
        episodes = self.collect(requests)
        return lambda: episodes
