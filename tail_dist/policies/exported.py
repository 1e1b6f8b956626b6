"""Networks that were exported from their library: ONNX, TorchScript, torch.export, torch.save."""

import pickle
import re
import zipfile
from pathlib import Path

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.heads import Bounded, Head
from tail_dist.policies.network import Network, NetworkPolicy, assemble
from tail_dist.policies.probing import wide_trial
from tail_dist.policies.vecnormalize import own_statistics, read_statistics

_SB3_ACTOR_WEIGHT = re.compile(r"(^|\.)(latent_pi|actor\.mu)\.|^mu\.\d")
_SB3_ACTOR_SOURCE = re.compile(rb"(stable_baselines3|sb3_contrib)[/\\](sac|td3|tqc)[/\\]")


def load_exported(
    path: Path, kind: str, inputs: ObservationLayout, actions: ActionSpec, normalize: Path | None
) -> NetworkPolicy:
    if normalize is None and (statistics := own_statistics(path)):
        raise InputError(
            f"{statistics} lies beside {path.name}, which may or may not hold these statistics "
            "already. If it does not, name them with `normalize`. If it does, rename the policy."
        )
    if kind == "onnx":
        with needs_extra("onnx", "An ONNX policy"):
            from tail_dist.policies.onnx_network import from_onnx

            network, head, weights = from_onnx(path, inputs, actions)
    else:
        network, head, weights = _from_torch(path, kind, inputs, actions)
    is_sb3_actor = any(map(_SB3_ACTOR_WEIGHT.search, weights))
    is_sb3_actor |= kind == "torchscript" and _traced_from_sb3_actor(path)
    if is_sb3_actor and _left_unscaled(network, head, inputs):
        head = Bounded(actions, stretch=True)
    return assemble([read_statistics(normalize, inputs)], network, head)


def _from_torch(
    path: Path, kind: str, inputs: ObservationLayout, actions: ActionSpec
) -> tuple[Network, Head, list[str]]:
    import torch

    from tail_dist.policies import torch_copies
    from tail_dist.policies.torch_modules import from_module

    if kind == "torchscript":
        module = torch_copies.load_script(path.read_bytes())
    elif kind == "torch.export":
        module = torch_copies.load_program(path.read_bytes())
    else:
        try:
            saved = torch_copies.load_stock_layers(path.read_bytes())
        except pickle.UnpicklingError:
            saved = None
        if not isinstance(saved, torch.nn.Module):
            what = "pickled code, which is not run" if saved is None else "weights but no network"
            raise InputError(
                f"{path} holds {what}. Build the module in Python and pass that, or save it "
                "with torch.export.save, torch.jit.save or torch.onnx.export."
            )
        module = torch_copies.private_copy(saved)
    return *from_module(module, inputs, actions), [name for name, _ in module.named_parameters()]


def _traced_from_sb3_actor(path: Path) -> bool:
    """Freezing a script drops its weights' names, but not the files that it was traced from."""
    with zipfile.ZipFile(path) as archive:
        notes = (archive.read(name) for name in archive.namelist() if name.endswith(".debug_pkl"))
        return any(map(_SB3_ACTOR_SOURCE.search, notes))


def _left_unscaled(network: Network, head: Head, inputs: ObservationLayout) -> bool:
    """Whether the outputs end in a bare tanh, as Stable-Baselines3's export recipe leaves them.

    On huge observations, such a network's outputs reach ±1 and go no further.
    """
    if not isinstance(head, Bounded) or not np.isfinite(head.bounds).all():
        return False
    outputs, _ = network(100 * wide_trial(inputs.size, 256), None, None)
    low, high = head.bounds
    overshoots = ((outputs < low - 1e-5) | (outputs > high + 1e-5)).any()
    falls_short = np.abs(head.bounds).max() > 1.05
    return bool(0.95 < np.abs(outputs).max() <= 1 + 1e-5 and (overshoots or falls_short))
