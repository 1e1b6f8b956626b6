"""Torch modules, from memory or from a file: logits for Discrete actions, actions for a Box."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.callables import takes_no_arguments
from tail_dist.policies.conventions import interpreted
from tail_dist.policies.mlp import TORCH_ACTIVATIONS, Dense, Mlp
from tail_dist.policies.network import CopyPerEpisode, Network, NetworkPolicy, RowByRow
from tail_dist.policies.pickles import full_name
from tail_dist.policies.probing import (
    agree,
    batched_if_possible,
    feeds,
    first_that_runs,
    mild_trial,
    outputs_in_turn,
    wide_trial,
)
from tail_dist.policies.stated import Outputs
from tail_dist.policies.torch_copies import private_copy
from tail_dist.policies.torch_network import TorchNetwork
from tail_dist.policies.torch_signs import signs_of

_STATE_NAME = re.compile(r"state|hidden|memory|carry|rnn|lstm|^[hc][xc0]?(_|$)")
_RECURRENT_LAYER = re.compile(r"aten::(lstm|gru|rnn_)")


def from_module(
    module: nn.Module, inputs: ObservationLayout, actions: ActionSpec, outputs: Outputs | None
) -> NetworkPolicy:
    """`module` must be a private copy."""
    module = _at_episode_start(module)
    is_double = any(weight.dtype == torch.float64 for weight in module.parameters())
    candidates = (
        CopyPerEpisode(TorchNetwork(module, feed, start))
        for feed in feeds(inputs, "float64" if is_double else "float32")
        for start in _starts(module)
    )
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        copies, head = first_that_runs(candidates, inputs.size, actions, outputs)
        network = replace(copies.network, draws=not torch.equal(before, torch.get_rng_state()))
        fastest = _fastest_form(network, is_double)
    return interpreted([], fastest, head, outputs, partial(signs_of, network))


def _fastest_form(network: TorchNetwork, is_double: bool) -> Network:
    channels = network.feed.layout.size
    if _keeps_state_inside(network, channels):
        return RowByRow(CopyPerEpisode(network))
    mlp = None if is_double else _plain_mlp(network.module)
    if mlp is not None and mlp.inputs == channels:
        return mlp
    if _has_scripted_recurrence(network.module):
        return RowByRow(network)
    return batched_if_possible(network, channels, replace(network, feed=network.feed.unbatched))


def _at_episode_start(module: nn.Module) -> nn.Module:
    """The module may have been saved, or handed to us, in the middle of an episode."""
    for name in ("reset", "reset_memory"):
        method = getattr(module, name, None)
        if isinstance(method, torch.ScriptMethod):
            callable_bare = all(arg.has_default_value() for arg in method.schema.arguments[1:])
        else:
            callable_bare = takes_no_arguments(method)
        if callable_bare:
            cleared = private_copy(module)
            getattr(cleared, name)()
            # Elsewhere, a method of that name draws new weights.
            if all(map(torch.equal, module.parameters(), cleared.parameters())):
                return cleared
    return module


def _starts(module: nn.Module) -> Iterator[tuple[Any, ...]]:
    """Guesses at the further arguments of an episode's first step. Wrong ones fail when tried."""
    weights = dict(module.named_parameters())
    recurrent = [name for name in weights if "weight_hh" in name]
    # TorchScript would take None for a tensor, and then compile for that mistake.
    defaults, takes_none = [], not isinstance(module, torch.jit.ScriptModule)
    for name, default in _further_arguments(module):
        may_be_state = bool(recurrent or _STATE_NAME.search(name))
        if default is not inspect.Parameter.empty and not (default is None and may_be_state):
            break
        takes_none &= may_be_state
        defaults.append(default)
    count = len(defaults)
    if all(default is None for default in defaults):
        yield from ((None,) * taken for taken in range(count, -1, -1))
        return
    if takes_none:
        yield (None,) * count
    layers = len({name.rpartition("weight_hh")[2] for name in recurrent}) or 1
    sizes = [weights[name].shape[1] for name in recurrent]
    sizes += [size for weight in weights.values() for size in weight.shape]
    if not sizes:
        raise InputError(f"The policy's module takes {count} further arguments of unknown shape.")
    for size in dict.fromkeys(sizes):
        for shape in dict.fromkeys([(layers, 1, size), (1, size), (1, layers, size), (size,)]):
            zeros = torch.zeros(shape, dtype=next(iter(weights.values())).dtype)
            yield tuple(zeros.clone() for _ in range(count))
            yield tuple((zeros.clone(), zeros.clone()) for _ in range(count))


def _further_arguments(module: nn.Module) -> list[tuple[str, Any]]:
    """The name and default of each of `forward`'s parameters after the observation."""
    if isinstance(module, torch.jit.ScriptModule):
        forward: Any = module.forward
        return [
            (arg.name, arg.default_value)
            if arg.has_default_value() or isinstance(arg.type, torch.OptionalType)
            else (arg.name, inspect.Parameter.empty)
            for arg in forward.schema.arguments[2:]
        ]
    parameters = list(inspect.signature(module.forward).parameters.values())[1:]
    return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def _keeps_state_inside(network: TorchNetwork, channels: int) -> bool:
    """Whether its buffers change, or an episode's outputs depend on the one before it."""

    def episode(own: TorchNetwork, trial: np.ndarray) -> np.ndarray:
        torch.default_generator.manual_seed(0)
        return np.array(list(outputs_in_turn(own, trial)))

    for trial in (mild_trial(channels), wide_trial(channels, 16)):
        with suppress(InputError):
            own = network.fresh()
            first, second = episode(own, trial), episode(own, trial)
            buffers = zip(own.module.buffers(), network.module.buffers(), strict=False)
            if not agree(first, second) or not all(torch.equal(*pair) for pair in buffers):
                return True
    return False


def _has_scripted_recurrence(module: nn.Module) -> bool:
    """A trace drops these layers' checks, so a batch of another size can crash the process."""
    scripts = (part for part in module.modules() if isinstance(part, torch.jit.ScriptModule))
    graphs = (str(part.inlined_graph) for part in scripts if hasattr(part, "forward"))
    return any(map(_RECURRENT_LAYER.search, graphs))


def _plain_mlp(module: nn.Module) -> Mlp | None:
    """The same function in NumPy, for a Sequential of Linear layers and plain activations."""
    layers: list[Dense] = []
    for _, part in module.named_modules(remove_duplicate=False):
        kind = type(part)
        if part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part):
            return None
        if isinstance(part, nn.Linear) and kind is nn.Linear:
            bias = np.zeros(part.out_features) if part.bias is None else part.bias
            layers.append(Dense.from_torch(part.weight, bias))
        elif full_name(kind) in TORCH_ACTIVATIONS and layers and not layers[-1].activation:
            if (getattr(part, "alpha", 1), getattr(part, "negative_slope", 0.01)) != (1, 0.01):
                return None
            layers[-1] = replace(layers[-1], activation=TORCH_ACTIVATIONS[full_name(kind)])
        elif kind not in (nn.Sequential, nn.Identity, nn.Dropout, nn.Flatten):
            return None
    return Mlp(tuple(layers)) if layers else None
