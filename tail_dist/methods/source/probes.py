"""Probes: short random action sequences that show what each action does."""

from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError


@dataclass(frozen=True)
class ProbeSettings:
    length: int = 25
    """Steps from a reset to the end of a probe."""
    amplitude: float = 1.0
    """The share of a Box's range that probes use, about its middle."""
    policy_noise: float | None = None
    """If set, send no random sequences: add noise of this size to the policy's own actions."""

    def __post_init__(self) -> None:
        if self.length < 2:
            raise InputError(f"A probe's length must be 2 or more, not {self.length}.")
        if not 0 < self.amplitude <= 1:
            raise InputError(f"A probe's amplitude must be in (0, 1], not {self.amplitude}.")
        if self.policy_noise is not None and not 0 < self.policy_noise <= 1:
            raise InputError(f"policy_noise must be in (0, 1], not {self.policy_noise}.")


def random_actions(
    spec: ActionSpec, steps: int, rng: np.random.Generator, amplitude: float = 1.0
) -> np.ndarray:
    """Uniform actions, each held for one to three steps so that slow channels move too."""
    actions = np.repeat(spec.sample(rng, steps), rng.integers(1, 4, steps), axis=0)[:steps]
    return actions if spec.is_discrete else spec.centre + amplitude * (actions - spec.centre)
