"""What a torch module shows of the library that it came from."""

import copy
import io
import zipfile
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from tail_dist.policies.conventions import Signs
from tail_dist.policies.pickles import full_name
from tail_dist.policies.probing import mild_trial
from tail_dist.policies.torch_copies import script_bytes
from tail_dist.policies.torch_network import TorchNetwork

_ENDINGS = {"tanh": "tanh", "tanh_": "tanh", "addmm": "linear"}


def signs_of(network: TorchNetwork) -> Signs:
    module, channels = network.fresh().module, mild_trial(network.feed.layout.size, 1)
    # An optimised script would hide its last operation inside a fused one.
    with (
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
        torch.jit.optimized_execution(False),
        _Recorder() as recorder,
    ):
        first, *rest = network.call(module, torch.tensor(channels), copy.deepcopy(network.start))
    endings = [kind for kind, made in recorder.results if made.tolist() == first.ravel().tolist()]
    second = rest[0] if rest and not network.start else None
    buffers = {name.rpartition(".")[2]: buffer for name, buffer in module.named_buffers()}
    bounds = None
    if {"action_scale", "action_bias"} <= set(buffers):
        scale, bias = buffers["action_scale"].numpy(), buffers["action_bias"].numpy()
        bounds = bias - scale, bias + scale
    paired = getattr(second, "shape", None) == first.shape
    return Signs(_names(module), endings[-1] if endings else None, paired, bounds)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[tuple[Any, torch.Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if kind := _ENDINGS.get(func.overloadpacket.__name__):
            self.results.append((kind, result.clone().ravel()))
        return result


def _names(module: nn.Module) -> str:
    names = [name for name, _ in module.named_parameters()]
    for name, part in module.named_modules():
        names += [name, full_name(type(part))]
    if isinstance(module, torch.jit.ScriptModule):
        # Freezing a script drops its weights' names, but not the files that it was traced from.
        with zipfile.ZipFile(io.BytesIO(script_bytes(module))) as archive:
            notes = (archive.read(name) for name in archive.namelist() if "/code/" in name)
            names += [note.decode(errors="replace") for note in notes]
    elif isinstance(module, torch.fx.GraphModule):
        names += [str(node.meta.get("nn_module_stack")) for node in module.graph.nodes]
    return "\n".join(names)
