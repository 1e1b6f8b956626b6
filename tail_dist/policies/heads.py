"""From a network's outputs (N, width) to the environment's actions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError

if TYPE_CHECKING:
    import torch

_SATURATED = 1 - 1e-6
"""Beyond this, float32 no longer tells which input gave a tanh's output."""


@dataclass(frozen=True)
class Chosen:
    """The outputs are the Discrete, MultiDiscrete or MultiBinary action."""

    actions: ActionSpec

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if self.actions.whole:
            low, high = self.actions.low, self.actions.high
            if (wrong := (outputs != np.rint(outputs).clip(low, high)).any(axis=1)).any():
                raise InputError(
                    f"The policy gave the action {outputs[wrong][0].tolist()}, not in "
                    f"{self.actions}. If these are logits, set `outputs: logits`."
                )
            return outputs.astype(np.int64)
        chosen, first = outputs[:, 0].tolist(), self.actions.start
        allowed = range(first, first + self.actions.size)
        for action in chosen:
            if action not in allowed:
                raise InputError(f"The policy gave the action {action}, not in {self.actions}.")
        return np.array(chosen, dtype=np.int64)


@dataclass(frozen=True)
class Greedy:
    """The outputs are the actions' values."""

    start: int = 0

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        # argmax would take NaN for the best value.
        if math.isnan(outputs.max()):
            raise InputError("The policy gave NaN for an action's logit or value.")
        return outputs.argmax(axis=1) + self.start


@dataclass(frozen=True)
class Categorical(Greedy):
    """The outputs are logits."""

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is not None:
            outputs = outputs + rng.gumbel(size=outputs.shape)
        return super().__call__(outputs, None)

    def log_prob(self, outputs: "torch.Tensor", actions: "torch.Tensor") -> "torch.Tensor":
        index = actions.to(outputs.device).long().reshape(-1, 1) - self.start
        return outputs.log_softmax(dim=1).gather(1, index)[:, 0]


@dataclass(frozen=True)
class MultiGreedy:
    """The outputs are values for each part of a MultiDiscrete action in turn.

    Where every part has two choices, one output a part is the second's value less the first's.
    """

    actions: ActionSpec
    width: int

    @cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(parts, most choices) each: the values are outputs[:, index] * weight + bias."""
        counts, choices = self.actions.counts[:, None], np.arange(self.actions.counts.max())
        exists = choices < counts
        if self.width == len(counts):
            index, weight = np.arange(self.width)[:, None] * exists, choices * exists
        else:
            index, weight = (counts.cumsum(axis=0) - counts + choices) * exists, exists
        return index, weight.astype(np.float32), np.where(exists, 0, -1e30).astype(np.float32)

    def values(self, outputs: np.ndarray) -> np.ndarray:
        index, weight, bias = self.table
        return outputs[:, index] * weight + bias

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        return self._chosen(Greedy(), outputs, rng)

    def _chosen(self, each: Greedy, outputs: np.ndarray, rng: Any) -> np.ndarray:
        values = self.values(outputs)
        choices = each(values.reshape(-1, values.shape[2]), rng).reshape(values.shape[:2])
        return choices + np.array(self.actions.low, np.int64)


@dataclass(frozen=True)
class MultiCategorical(MultiGreedy):
    """The outputs are logits."""

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        return self._chosen(Categorical(), outputs, rng)

    def log_prob(self, outputs: "torch.Tensor", actions: "torch.Tensor") -> "torch.Tensor":
        index, weight, bias = map(outputs.new_tensor, self.table)
        logits = outputs[:, index.long()] * weight + bias
        choices = (actions.to(outputs) - outputs.new_tensor(self.actions.low)).long()
        return logits.log_softmax(dim=2).gather(2, choices[..., None]).sum(dim=(1, 2))


@dataclass(frozen=True)
class Bounded:
    """The outputs are Box actions, kept within their bounds."""

    actions: ActionSpec
    squash: bool = False
    """Whether the outputs pass through tanh first."""
    stretch: bool = False
    """Whether -1 and 1 then stand for the bounds."""

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.actions.low, np.float32), np.array(self.actions.high, np.float32)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The centre and radius to apply, unless they would change nothing."""
        centre, radius = self.actions.centre, self.actions.radius
        if not self.stretch or ((centre == 0) & (radius == 1)).all():
            return None
        return centre.astype(np.float32), radius.astype(np.float32)

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if self.squash:
            outputs = np.tanh(outputs)
        if self.scaling is not None:
            outputs = self.scaling[0] + self.scaling[1] * outputs
        low, high = self.bounds
        outputs = np.maximum(np.minimum(outputs, high), low)
        return np.rint(outputs).astype(np.int64) if self.actions.whole else outputs


@dataclass(frozen=True)
class Gaussian(Bounded):
    """The outputs are means, then logarithms of deviations. A draw is then bounded."""

    log_deviations: tuple[float, float] = (-math.inf, math.inf)
    """The range to which they are clipped."""
    squash_mean: bool = True
    """RLlib's SAC leaves out the tanh when it does not explore."""

    @cached_property
    def most_likely(self) -> Bounded:
        """Takes the means to the deterministic actions."""
        return Bounded(self.actions, self.squash and self.squash_mean, self.stretch)

    def __call__(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        size = outputs.shape[1] // 2
        mean = outputs[:, :size]
        if rng is None:
            return self.most_likely(mean, None)
        deviation = np.exp(outputs[:, size:].clip(*self.log_deviations))
        return super().__call__(mean + deviation * rng.standard_normal(mean.shape, np.float32), rng)

    def log_prob(self, outputs: "torch.Tensor", actions: "torch.Tensor") -> "torch.Tensor":
        """A log-density, but for an action on its bound, which has the mass of the whole tail."""
        import torch

        mean, log_deviation = outputs.double().chunk(2, dim=1)
        log_deviation = log_deviation.clamp(*self.log_deviations)
        draw = actions.to(mean).reshape(mean.shape)
        low, high = map(mean.new_tensor, self.bounds)
        at_low, at_high = draw <= low, draw >= high
        log_slope = torch.zeros_like(mean)
        if self.scaling is not None:
            centre, radius = map(mean.new_tensor, self.scaling)
            draw, log_slope = (draw - centre) / radius, log_slope + radius.log()
        if self.squash:
            at_low, at_high = draw <= -_SATURATED, draw >= _SATURATED
            draw = draw.clamp(-_SATURATED, _SATURATED)
            draw, log_slope = draw.atanh(), log_slope + (1 - draw**2).log()
        score = (draw - mean) / log_deviation.exp()
        density = -(score**2 + math.log(2 * math.pi)) / 2 - log_deviation - log_slope
        tail = torch.special.log_ndtr(torch.where(at_low, score, -score))
        return torch.where(at_low | at_high, tail, density).sum(dim=1).to(outputs.dtype)


Head = Chosen | Greedy | MultiGreedy | Bounded


def for_values(actions: ActionSpec, width: int) -> Greedy | MultiGreedy:
    return MultiGreedy(actions, width) if actions.whole else Greedy(actions.start)


def sampling(head: Greedy | MultiGreedy) -> Categorical | MultiCategorical:
    """The head that takes the same outputs for logits."""
    if isinstance(head, MultiGreedy):
        return MultiCategorical(head.actions, head.width)
    return Categorical(head.start)
