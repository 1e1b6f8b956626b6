"""Private, frozen copies of torch modules that pickle, whatever format they came in."""

import copy
import io
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tail_dist.policies.blame import blamed


def private_copy(module: nn.Module) -> nn.Module:
    """On the CPU, in evaluation mode, without gradients. The user's module is left as it is."""
    # With gradients on, the copy of a script's weight would hang on the original.
    with blamed("The policy's module cannot be copied"), torch.no_grad(), _CopiesToCpu():
        own = copy.deepcopy(module)
    return _frozen(own.cpu())


class _CopiesToCpu(TorchFunctionMode):
    """`Module.cpu` moves only weights and buffers, not an optimiser's or a distribution's tensors.

    A plain deepcopy would also refuse those that were computed with gradients on.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            return args[0].detach().cpu().clone()
        return func(*args, **(kwargs or {}))


def load_script(content: bytes) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):  # TorchScript's deprecation is not our user's.
        return _frozen(torch.jit.load(io.BytesIO(content), map_location="cpu"))


def load_program(content: bytes) -> nn.Module:
    """From `torch.export.save`."""
    from torch.export.passes import move_to_device_pass

    with warnings.catch_warnings(action="ignore"):
        program = move_to_device_pass(torch.export.load(io.BytesIO(content)), "cpu")
        module = _frozen(program.module())
    _pickle_as(module, lambda: (load_program, (content,)))
    return module


def load_stock_layers(content: bytes) -> Any:
    """From `torch.save`, with no classes but `torch.nn`'s own layers."""
    layers = [kind for kind in vars(nn).values() if isinstance(kind, type)]
    with torch.serialization.safe_globals([kind for kind in layers if issubclass(kind, nn.Module)]):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _frozen(module: nn.Module) -> nn.Module:
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):
            _pickle_as(part, lambda part=part: (load_script, (script_bytes(part),)))
    try:
        return module.eval()
    except NotImplementedError:  # An exported program's mode was fixed when it was exported.
        return module


def script_bytes(module: nn.Module) -> bytes:
    with io.BytesIO() as file, warnings.catch_warnings(action="ignore"):
        torch.jit.save(module, file)
        return file.getvalue()


def _pickle_as(module: nn.Module, recipe: Callable[..., tuple[Any, ...]]) -> None:
    """Such modules do not pickle, and may sit inside others. pickle asks the instance first."""
    vars(module)["__reduce_ex__"] = lambda _protocol: recipe()
