"""Our own policy file: an MLP with its filters and head, in one safetensors file."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.stored import atomic_path, check_version
from tail_dist.errors import InputError
from tail_dist.policies import filters, heads, mlp
from tail_dist.policies.matching import channel_order
from tail_dist.policies.network import NetworkPolicy, assemble
from tail_dist.policies.protocol import Policy

FORMAT, VERSION = "tail-dist policy", 2
_KEY = "tail-dist"
_PARTS = {
    kind.__name__: kind
    for kind in (
        ActionSpec,
        filters.Reorder,
        filters.Standardize,
        heads.Bounded,
        heads.Categorical,
        heads.Gaussian,
        heads.Greedy,
        mlp.Dense,
        mlp.Mlp,
        mlp.StateDependentNoise,
    )
}
"""Their names and fields are the format. Raise the version when one changes."""


def save_policy(policy: Policy, path: Path) -> None:
    """Write a policy that was learned here, or any whose network is a plain MLP."""
    if not isinstance(policy, NetworkPolicy) or not isinstance(policy.network, mlp.Mlp):
        raise InputError("Only a policy whose network is a plain MLP can be saved.")
    arrays: dict[str, np.ndarray] = {}
    parts = _described((policy.filters, policy.network, policy.head), arrays)
    description = json.dumps({"format": FORMAT, "version": VERSION, "parts": parts})
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {_KEY: description}))


def load_saved(path: Path, observations: ObservationLayout, actions: ActionSpec) -> NetworkPolicy:
    with safetensors.safe_open(path, "numpy") as file:
        if _KEY not in (file.metadata() or {}):
            raise InputError(f"{path} holds weights but no network. Pass the module itself.")
        description = json.loads(file.metadata()[_KEY])
    check_version(description, FORMAT, VERSION)
    steps, network, head = _built(description["parts"], safetensors.numpy.load_file(path))
    channel_order(ObservationLayout.vector(network.inputs), observations)
    outputs, _ = network(np.zeros((1, network.inputs)), None, None)
    own = head.actions if isinstance(head, heads.Bounded) else None
    own = own or ActionSpec(choices=outputs.shape[1], start=getattr(head, "start", 0))
    if (own.choices, own.start, own.size) != (actions.choices, actions.start, actions.size):
        raise InputError(f"The policy's actions are {own}, but the source's are {actions}.")
    return assemble(steps, network, head)


def _described(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return {"array": name}
    if is_dataclass(value):
        own = {
            field.name: _described(getattr(value, field.name), arrays) for field in fields(value)
        }
        return {"kind": type(value).__name__, "fields": own}
    return [_described(item, arrays) for item in value] if isinstance(value, tuple) else value


def _built(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_built(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    return _PARTS[value["kind"]](**{k: _built(v, arrays) for k, v in value["fields"].items()})
