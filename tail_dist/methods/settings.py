"""Every method's settings. A config is read before torch is loaded, so this imports none."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, get_args

from tail_dist.errors import InputError
from tail_dist.transport.arguments import check_alpha, check_cost

Family = Literal["linear", "affine", "neural"]
REUSED_BATCHES = 4
"""With reuse a larger batch costs no target steps, so it holds this many times `episodes`."""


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


@dataclass(frozen=True)
class SourceSettings:
    steps_per_channel: int = 1500
    """Source steps to learn the dynamics from, for each of up to 20 channels."""
    updates_per_channel: int = 100
    """Gradient steps of the dynamics model, likewise."""

    def __post_init__(self) -> None:
        if min(self.steps_per_channel, self.updates_per_channel) < 1:
            raise InputError("steps_per_channel and updates_per_channel must be positive.")


@dataclass(frozen=True)
class AutoSettings:
    probes: ProbeSettings = field(default_factory=ProbeSettings)
    source: SourceSettings = field(default_factory=SourceSettings)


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
    explore: float = 0.0
    """The share of random actions, on both sides."""
    reuse: bool = False
    """Whether earlier target episodes stay in use. The source is then sent their actions."""
    starts: int = 1
    """Maps that start from different places. The nearest acts, and is handed back."""

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise InputError(f"family must be linear, affine or neural, not {self.family!r}.")
        for name in ("episodes", "max_length", "critic_steps", "patience", "starts"):
            value, least = getattr(self, name), 2 if name == "episodes" else 1
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        self._check_numbers("learning_rate", "critic_learning_rate")
        weights = "score_weight", "start_weight", "reward_weight"
        self._check_numbers("policy_learning_rate", *weights, "explore", allow_zero=True)
        if self.explore > 1:
            raise InputError(f"explore is a share, from 0 to 1, not {self.explore}.")
        if self.reward_weight and not self.is_on_policy:
            raise InputError(
                "reward_weight needs new episodes of the policy itself, so no explore or reuse."
            )

    @property
    def batch(self) -> int:
        """Episodes compared at once. Transport between few favours a map that shrinks them."""
        return REUSED_BATCHES * self.episodes if self.reuse else self.episodes

    @property
    def is_on_policy(self) -> bool:
        """Whether the policy, behind the present map, chose every action of a batch."""
        return not (self.explore or self.reuse)

    def _check_numbers(self, *names: str, allow_zero: bool = False) -> None:
        for name in names:
            value = getattr(self, name)
            finite = isinstance(value, Real) and math.isfinite(value)
            if not finite or value < 0 or (value == 0 and not allow_zero):
                bound = "0 or more" if allow_zero else "above 0"
                raise InputError(f"{name} must be a finite number, {bound}, not {value!r}.")


@dataclass(frozen=True)
class TailSettings(LoopSettings):
    alpha: float | None = None
    """The weight of the hinge. A trajectory is paired with at least 1 / alpha of the other side.

    By default 5. With reuse it is `batch`, which lets an episode pair with its replay alone.
    """
    action_weight: float = 0.0
    """The weight of the actions beside the states, in the cost."""
    cost: Literal["dtw", "dtw-tslearn", "soft-dtw"] = "dtw"
    band: int | None = None
    """DTW's Sakoe-Chiba radius."""
    gamma: float = 1.0
    """soft-DTW's smoothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is None:
            object.__setattr__(self, "alpha", float(self.batch if self.reuse else 5))
        check_alpha(self.hinge_weight)
        self._check_numbers("action_weight", allow_zero=True)
        check_cost(self.cost, self.band, self.gamma)

    @property
    def hinge_weight(self) -> float:
        assert self.alpha is not None
        return self.alpha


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


@dataclass(frozen=True)
class MethodSettings:
    method: Literal["auto", "tail", "adversarial"] = "auto"
    auto: AutoSettings = field(default_factory=AutoSettings)
    tail: TailSettings = field(default_factory=TailSettings)
    adversarial: AdversarialSettings = field(default_factory=AdversarialSettings)
