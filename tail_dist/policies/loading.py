"""From whatever the user calls a policy to a `Policy`."""

import inspect
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.callables import from_code
from tail_dist.policies.exported import load_exported
from tail_dist.policies.network import assemble
from tail_dist.policies.probing import as_dtype
from tail_dist.policies.protocol import Policy
from tail_dist.policies.rllib_checkpoint import load_checkpoint
from tail_dist.policies.sb3_zip import load_zip
from tail_dist.policies.storage import load_saved
from tail_dist.policies.vecnormalize import read_statistics

LARGEST_FILE = 2 * 1024**3
"""Bytes, unpacked. A policy is copied to every actor, and ONNX cannot hold more."""


def load_policy(
    policy: Any,
    observations: ObservationLayout,
    actions: ActionSpec,
    *,
    normalize: Path | None = None,
) -> Policy:
    """A frozen policy over the source's spaces, which holds its own weights.

    `normalize` names VecNormalize statistics, for a policy that does not find or hold its own.
    """
    normalize = None if normalize is None else expanded(normalize)
    if isinstance(policy, str | os.PathLike):
        return _from_path(expanded(policy), observations, actions, normalize)
    if inspect.ismethod(policy) and policy.__name__ == "predict":
        policy = policy.__self__
    if _is_a(policy, "ray.rllib.utils.checkpoints", "Checkpointable"):
        with tempfile.TemporaryDirectory() as folder:
            policy.save_to_path(folder)
            return _from_path(Path(folder), observations, actions, normalize)
    if _is_a(policy, "stable_baselines3.common.base_class", "BaseAlgorithm") or _is_a(
        policy, "stable_baselines3.common.policies", "BasePolicy"
    ):
        from tail_dist.policies.sb3_live import from_model

        return from_model(policy, observations, actions, normalize)
    if hasattr(policy, "act") and "rng" in inspect.signature(policy.act).parameters:
        _refuse(normalize, "A loaded policy")
        return policy
    return _from_object(policy, observations, actions, normalize)


def _from_object(
    policy: Any, observations: ObservationLayout, actions: ActionSpec, normalize: Path | None
) -> Policy:
    if isinstance(policy, type) or not (callable(policy) or hasattr(policy, "predict")):
        given = (
            f"the class {policy.__name__}" if isinstance(policy, type) else type(policy).__name__
        )
        raise InputError(
            "A policy is a path, an object with predict, a torch module or a function, "
            f"not {given}."
        )
    statistics = read_statistics(normalize, observations)
    inputs = as_dtype(observations, "float32") if statistics else observations
    if _is_a(policy, "torch.nn", "Module"):
        from tail_dist.policies.torch_copies import private_copy
        from tail_dist.policies.torch_modules import from_module

        policy = private_copy(policy)
        if not hasattr(policy, "predict"):
            return assemble([statistics], *from_module(policy, inputs, actions))
    return assemble([statistics], *from_code(policy, inputs, actions))


def _from_path(
    path: Path, observations: ObservationLayout, actions: ActionSpec, normalize: Path | None
) -> Policy:
    # Stable-Baselines3 adds the suffix when it saves, and lets its users leave it out.
    zipped = Path(f"{path}.zip")
    if zipped.is_file() and not path.is_file() and not any(path.glob("*.json")):
        path = zipped
    if not path.exists():
        raise InputError(f"The policy {path} does not exist.")
    with blamed(f"The policy {path} is damaged or cannot be read"):
        kind = "rllib" if path.is_dir() else _recognised(path)
        if kind == "rllib":
            _refuse(normalize, "An RLlib checkpoint")
            return load_checkpoint(path, observations, actions)
        if kind == "stable-baselines3":
            return load_zip(path, observations, actions, normalize)
        if kind == "safetensors":
            _refuse(normalize, "A learned policy")
            return load_saved(path, observations, actions)
        return load_exported(path, kind, observations, actions, normalize)


def _recognised(path: Path) -> str:
    """The format, by the file's content and not its name."""
    with path.open("rb") as file:
        start = file.read(32)
    names, size = [], path.stat().st_size
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            names, size = archive.namelist(), sum(entry.file_size for entry in archive.infolist())
    if size > LARGEST_FILE:
        raise InputError(f"The policy {path} holds {size:,} bytes. The limit is {LARGEST_FILE:,}.")
    inner = {name.partition("/")[2] for name in names}
    if "policy.pth" in names:
        return "stable-baselines3"
    if "archive_format" in inner or "serialized_exported_program.json" in names:
        return "torch.export"
    if "constants.pkl" in inner:
        return "torchscript"
    if "data.pkl" in inner or start.startswith(b"\x80\x02\x8a\x0a"):
        return "torch.save"
    if start[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if start.startswith(b"\x08"):  # A protocol buffer whose first field is ONNX's version.
        return "onnx"
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the policy. Run: git lfs pull")
    raise InputError(
        f"The policy {path} is {'in no known format' if size else 'empty'}. Expected a "
        "Stable-Baselines3 zip, an ONNX, TorchScript or torch.export file, or the folder of an "
        "RLlib checkpoint."
    )


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the library: if it is not loaded, nothing can be one of its objects."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _refuse(normalize: Path | None, what: str) -> None:
    if normalize is not None:
        raise InputError(f"{what} holds its own filters, so it takes no `normalize` file.")
