"""The episode type."""

from dataclasses import dataclass, replace

import numpy as np

from tail_dist.errors import InputError


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps in one environment. If neither flag is set, we cut the episode short ourselves."""

    observations: np.ndarray
    """(T + 1, channels), flattened by the domain's `ObservationLayout`."""
    actions: np.ndarray
    """What the environment was sent: (T,) for Discrete actions, (T, size) for Box."""
    rewards: np.ndarray | None = None
    """(T,), or None where they are unknown or withheld."""
    terminated: bool = False
    truncated: bool = False

    def __post_init__(self) -> None:
        if self.observations.ndim != 2 or len(self.observations) != len(self.actions) + 1:
            raise InputError(
                f"An episode of {len(self.actions)} actions needs observations of shape "
                f"({len(self.actions) + 1}, channels), not {self.observations.shape}."
            )
        if self.rewards is not None and len(self.rewards) != len(self.actions):
            raise InputError(
                f"An episode has {len(self.actions)} actions but {len(self.rewards)} rewards."
            )
        for name, values in (("observation", self.observations), ("action", self.actions)):
            if not np.isfinite(values).all():
                step, *channel = np.argwhere(~np.isfinite(values))[0]
                where = f", channel {channel[0]}" if channel else ""
                raise InputError(f"The {name} at step {step}{where} is NaN or infinite.")

    @property
    def steps(self) -> int:
        return len(self.actions)

    @property
    def ended(self) -> bool:
        """Whether the environment itself ended the episode."""
        return self.terminated or self.truncated

    def head(self, steps: int) -> "Episode":
        """The episode as it would be had we cut it after `steps` steps."""
        if steps >= self.steps:
            return self
        rewards = None if self.rewards is None else self.rewards[:steps]
        return Episode(self.observations[: steps + 1], self.actions[:steps], rewards)

    def without_rewards(self) -> "Episode":
        return replace(self, rewards=None)
