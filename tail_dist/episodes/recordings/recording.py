"""What a file of episodes holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.files import check_bytes
from tail_dist.episodes.spaces import ActionSpec, ObservationLayout
from tail_dist.errors import InputError

FORMAT = "tail-dist recording"
VERSION = 1
MAX_CHANNELS = 10_000
MOST_CHOICES = 1_000
"""A column of whole numbers that spans more than this is not taken for a Discrete action."""


@dataclass(frozen=True, eq=False)
class Recording:
    episodes: Sequence[Episode]
    observations: ObservationLayout
    actions: ActionSpec
    declares_actions: bool = True
    """False where `actions` was guessed from the values."""
    notes: tuple[str, ...] = ()
    """What was dropped, split or assumed in reading it, for the user."""
    period: float | None = None
    """The usual seconds from one step to the next, where the file has times."""

    @property
    def steps(self) -> int:
        return sum(episode.steps for episode in self.episodes)


def guess_action_spec(actions: np.ndarray) -> ActionSpec:
    """(steps, size) -> Discrete for one column of small whole numbers, else an unbounded Box."""
    size = actions.shape[1]
    if size == 1 and (actions == np.rint(actions)).all():
        start, last = min(0, int(actions.min())), int(actions.max())
        if max(last, 0) - start < MOST_CHOICES:
            return ActionSpec(choices=max(last - start + 1, 2), start=start)
    return unbounded_box(size)


def unbounded_box(size: int) -> ActionSpec:
    return ActionSpec(low=(-np.inf,) * size, high=(np.inf,) * size)


def as_actions(values: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """Actions in the shape and type that an `Episode` of this spec holds."""
    if spec.is_discrete:
        return values.reshape(len(values)).astype(np.int64, copy=False)
    return values.reshape(len(values), spec.size).astype(np.float64, copy=False)


def known_rewards(rewards: np.ndarray | None) -> np.ndarray | None:
    return None if rewards is None or np.isnan(rewards).all() else rewards


def check_size(rows: int, channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise InputError(f"It has {channels:,} channels, and the limit is {MAX_CHANNELS:,}.")
    check_bytes(8 * rows * channels)
