"""A torch module as a policy's network."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from tail_dist.policies.matching import nested, spans
from tail_dist.policies.probing import Feed, failure
from tail_dist.policies.seeding import seeded


@dataclass(frozen=True, eq=False)
class TorchNetwork:
    module: nn.Module
    """A private copy."""
    feed: Feed
    start: tuple[Any, ...] = ()
    """A recurrent module's further arguments at an episode's start. It returns their successors."""
    draws: bool = False
    """Whether the module samples from torch's generator."""

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        try:
            with seeded(rng if self.draws else None), torch.no_grad():
                # Some modules write into their arguments.
                state = state or (self.start and copy.deepcopy(self.start))
                outputs, state = self.step(self.module, torch.from_numpy(channels.copy()), state)
            return outputs.detach().numpy(), state or None
        except Exception as error:
            raise failure(self.feed.layout, error) from error

    def differentiable(self, channels: torch.Tensor) -> torch.Tensor:
        """On the CPU, as in rollouts: a frozen or traced module's constants cannot be moved."""
        outputs, _ = self.step(self.module, channels.to("cpu", copy=True), ())
        return outputs.to(channels)

    def step(
        self, module: nn.Module, channels: torch.Tensor, state: tuple[Any, ...]
    ) -> tuple[torch.Tensor, tuple[Any, ...]]:
        """(N, channels) -> (N, width), and the next state."""
        outputs, *rest = self.call(module, channels, state)
        if not isinstance(outputs, torch.Tensor):
            raise TypeError(f"its module returned {type(outputs).__name__}, not a tensor")
        return outputs.reshape(channels.shape[0], -1), _successor(state, rest) if state else ()

    def call(self, module: nn.Module, channels: torch.Tensor, state: tuple[Any, ...]) -> Any:
        """All that the module returns, as a sequence."""
        result = module(self._structured(channels), *state)
        return result if isinstance(result, tuple | list) else (result,)

    @torch.no_grad()
    def fresh(self) -> "TorchNetwork":
        return replace(self, module=copy.deepcopy(self.module))

    def _structured(self, channels: torch.Tensor) -> Any:
        batch, parts = (-1,) if self.feed.batched else (), {}
        for part, span in spans(self.feed.layout):
            values = channels[:, span] if part.path else channels
            parts[part.path] = values.reshape((*batch, *part.shape)).to(getattr(torch, part.dtype))
        return nested(parts)


def state_tensors(state: Any) -> list[torch.Tensor]:
    if isinstance(state, tuple | list):
        return [tensor for part in state for tensor in state_tensors(part)]
    return [state] if isinstance(state, torch.Tensor) else []


def nested_like(template: Any, tensors: list[torch.Tensor]) -> Any:
    """The inverse of `state_tensors`. It uses up the list."""
    if isinstance(template, tuple | list):
        return tuple(nested_like(part, tensors) for part in template)
    return tensors.pop(0)


def _successor(state: tuple[Any, ...], returned: list[Any]) -> tuple[Any, ...]:
    """The state comes last among what a module returns, nested as its arguments are or not."""
    before = state_tensors(state)
    if not before:
        after = returned[-len(state) :] if len(returned) >= len(state) else returned[-1]
        if not isinstance(after, tuple | list) or len(after) != len(state):
            raise ValueError("its module takes a state, but does not return one")
        return () if all(part is None for part in after) else tuple(after)
    tensors = state_tensors(returned)[-len(before) :]
    if [tensor.shape for tensor in tensors] != [tensor.shape for tensor in before]:
        raise ValueError("its module takes a state, but does not return one of the same shape")
    return nested_like(state, tensors)
