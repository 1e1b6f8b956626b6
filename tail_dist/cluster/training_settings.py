"""What kind of source policy to train."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from tail_dist.errors import InputError

Regime = Literal["low-entropy", "high-entropy", "sub-optimal"]


@dataclass(frozen=True)
class TrainingSettings:
    regime: Regime = "low-entropy"
    """PPO until optimal, SAC until optimal, or SAC stopped half-way."""
    entropy: float | None = None
    """The entropy to give the trained policy, as a share of that of uniformly random actions."""
    target_return: float | None = None
    """The optimal return. Else the environment's `reward_threshold`, else the best reached."""
    max_steps: int = 200_000
    hidden: tuple[int, ...] = (64, 64)
    discount: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        if self.regime not in get_args(Regime):
            raise InputError(
                f"regime must be one of {', '.join(get_args(Regime))}, not {self.regime!r}."
            )
        if self.entropy is not None and not 0 <= self.entropy <= 1:
            raise InputError(f"entropy is a share, from 0 to 1, not {self.entropy}.")
        if self.target_return is not None and not math.isfinite(self.target_return):
            raise InputError(f"target_return must be finite, not {self.target_return}.")
        if self.max_steps < 1:
            raise InputError(f"max_steps must be at least 1, not {self.max_steps}.")
        if not self.hidden or min(self.hidden) < 1:
            raise InputError(f"hidden must list the layers' widths, not {list(self.hidden)}.")
        if not 0 < self.discount <= 1:
            raise InputError(f"discount must be above 0 and at most 1, not {self.discount}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed must be from 0 to 2**31 - 1, not {self.seed}.")
