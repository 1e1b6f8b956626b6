"""A module that keeps its state inside, rewritten to take and return that state."""

import re
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.probing import Feed, mild_trial, outputs_in_turn
from tail_dist.policies.torch_network import TorchNetwork


def with_state_outside(network: TorchNetwork) -> TorchNetwork:
    """The same policy. Its state is each changing tensor less its value at an episode's start."""
    layout, used = network.feed.layout, network.fresh()
    list(outputs_in_turn(used, mild_trial(layout.size)))
    before, after = _tensors(network.module), _tensors(used.module)
    initial = {name: own for name, own in before.items() if not torch.equal(own, after[name])}
    if not initial or network.start or after.keys() != before.keys():
        raise InputError(
            "The policy keeps its state inside, where an ONNX graph cannot reach it. Keep it in "
            "tensors that the module has from the start, as with `register_buffer`."
        )
    module = network.fresh().module

    def step(channels: torch.Tensor, *state: torch.Tensor) -> tuple[torch.Tensor, ...]:
        for (place, start), value in zip(initial.items(), state, strict=True):
            setattr(_part(module, place), place[1], start + value)
        outputs, _ = network.step(module, channels, ())
        now = (getattr(_part(module, place), place[1]) - initial[place] for place in initial)
        return outputs, *now

    zeros = tuple(map(torch.zeros_like, initial.values()))
    example = (torch.zeros(1, layout.size), *zeros)
    # Unlike torch.jit.trace, this sees what a script assigns to its own attributes. The second
    # pass rewrites what is done in place, which the ONNX exporter would drop without a word.
    with (
        blamed("The policy's step cannot be traced"),
        torch.no_grad(),
        torch.jit.optimized_execution(False),
        torch.backends.mkldnn.flags(enabled=False),
    ):
        graph = make_fx(step)(*example)
        graph = make_fx(torch.func.functionalize(graph), _EXPORTABLE)(*example)
    feed = Feed(ObservationLayout.vector(layout.size))
    return replace(network, module=graph, feed=feed, start=zeros)


def _slice_scatter(
    whole: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    if step != 1:
        return NotImplemented
    size = whole.shape[dim]
    start, end, _ = slice(start, end).indices(size)
    return torch.cat([whole.narrow(dim, 0, start), part, whole.narrow(dim, end, size - end)], dim)


_EXPORTABLE: dict[Any, Any] = {
    torch.ops.aten.copy.default: lambda old, new, *_: new.to(old.dtype).expand(old.shape),
    torch.ops.aten.slice_scatter.default: _slice_scatter,
    torch.ops.aten.select_scatter.default: lambda whole, part, dim, at: _slice_scatter(
        whole, part.unsqueeze(dim), dim, at, at + 1 or None
    ),
}
"""Writes into a tensor, as operations that the ONNX exporter knows."""


def _part(module: nn.Module, place: tuple[str, str]) -> Any:
    return dict(module.named_modules())[place[0]]


def _tensors(module: nn.Module) -> dict[tuple[str, str], torch.Tensor]:
    """Buffers and plain attributes, by the names of their part and of themselves."""
    found = {}
    for path, part in module.named_modules():
        names = [*dict(part.named_buffers(recurse=False)), *vars(part)]
        if isinstance(part, torch.jit.ScriptModule) and hasattr(part, "forward"):
            names += re.findall(r'GetAttr\[name="(\w+)"', str(part.inlined_graph))
        for name in names:
            if isinstance(value := getattr(part, name, None), torch.Tensor):
                found[path, name] = value
    return found
