"""Settings of Algorithm 1 and of its adversarial form."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from tail_dist.errors import InputError
from tail_dist.transport.costs import make_cost
from tail_dist.transport.dual import check_alpha

Family = Literal["linear", "affine", "neural"]


@dataclass(frozen=True)
class LoopSettings:
    """What the two forms share."""

    family: Family = "affine"
    episodes: int = 32
    """N: target episodes an iteration, shared among the policies. Fewer on a small budget."""
    max_length: int = 200
    """Episodes are cut after this many steps. Sooner on a small budget."""
    critic_steps: int = 10
    """K: updates of the potentials, or of the discriminator, an iteration."""
    learning_rate: float = 0.03
    """The map's, in standardised units."""
    critic_learning_rate: float = 0.003
    policy_learning_rate: float = 0.0003
    """For line 10, where the policy is learned from demonstrations."""
    patience: int = 50
    """Iterations without a lower distance before the learning rates fall."""
    score_weight: float = 0.1
    """The weight of the gradient's score-function part. At 1 the gradient is exact, but noisier."""
    start_weight: float = 3.0
    """The weight of the gap between the two sides' mean first observations. 0 in the paper."""
    reward_weight: float = 0.0
    """The objective becomes the distance less this times the target's mean return."""

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise InputError(f"family must be linear, affine or neural, not {self.family!r}.")
        for name in ("episodes", "max_length", "critic_steps", "patience"):
            value, least = getattr(self, name), 2 if name == "episodes" else 1
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        self._check_numbers("learning_rate", "critic_learning_rate")
        weights = "score_weight", "start_weight", "reward_weight"
        self._check_numbers("policy_learning_rate", *weights, allow_zero=True)

    def _check_numbers(self, *names: str, allow_zero: bool = False) -> None:
        for name in names:
            value = getattr(self, name)
            finite = isinstance(value, Real) and math.isfinite(value)
            if not finite or value < 0 or (value == 0 and not allow_zero):
                bound = "0 or more" if allow_zero else "above 0"
                raise InputError(f"{name} must be a finite number, {bound}, not {value!r}.")


@dataclass(frozen=True)
class TailSettings(LoopSettings):
    alpha: float = 5.0
    """The weight of the hinge. A trajectory is paired with at least 1 / alpha of the other side."""
    cost: Literal["dtw", "dtw-tslearn", "soft-dtw"] = "dtw"
    band: int | None = None
    """DTW's Sakoe-Chiba radius."""
    gamma: float = 1.0
    """soft-DTW's smoothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_alpha(self.alpha)
        make_cost(self.cost, self.band, self.gamma)


@dataclass(frozen=True)
class AdversarialSettings(LoopSettings):
    patience: int = 100
    score_weight: float = 1.0
    start_weight: float = 0.3
    input_noise: float = 0.3
    """Noise on the states that the discriminator sees, in the source's deviations."""
    discount: float = 0.9
    """An action answers for the discriminator's view of later steps, at this discount."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_numbers("input_noise", "discount", allow_zero=True)
        if self.discount > 1:
            raise InputError(f"discount must lie from 0 to 1, not {self.discount}.")
