"""From whatever the user calls a policy to a `Policy`."""

import inspect
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.stored import expanded
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.callables import from_code
from tail_dist.policies.conventions import interpreted
from tail_dist.policies.exported import load_exported
from tail_dist.policies.formats import format_of
from tail_dist.policies.masks import MaskedPolicy
from tail_dist.policies.matching import selected
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.probing import as_dtype
from tail_dist.policies.protocol import Policy
from tail_dist.policies.rllib_checkpoint import load_checkpoint
from tail_dist.policies.sb3_zip import load_zip
from tail_dist.policies.stated import Stated
from tail_dist.policies.storage import load_saved
from tail_dist.policies.vecnormalize import read_statistics

_USUAL_KEY = "policy"
"""Where Isaac Lab puts what the actor sees, beside the critic's observations."""


def load_policy(
    policy: Any, observations: ObservationLayout, actions: ActionSpec, **settings: Any
) -> Policy:
    """A frozen policy over the source's spaces, which holds its own weights.

    `settings` are the fields of `Stated`.
    """
    stated = Stated(**settings)
    if hasattr(policy, "act") and "rng" in inspect.signature(policy.act).parameters:
        if stated != Stated():
            raise InputError("A loaded policy takes no further settings.")
        return policy
    if stated.normalize:
        stated = replace(stated, normalize=expanded(stated.normalize))
    try:
        loaded = _load(policy, observations, actions, stated)
    except InputError as error:
        if stated.reads or not observations.is_dict:
            raise
        loaded = _reading_one_key(policy, observations, actions, stated, error)
    return MaskedPolicy(loaded, stated.masks, observations) if stated.masks else loaded


def _reading_one_key(
    policy: Any,
    observations: ObservationLayout,
    actions: ActionSpec,
    stated: Stated,
    error: InputError,
) -> NetworkPolicy:
    """For a policy that does not take the whole Dict, but may take just one of its keys."""
    fitting = {}
    for key in dict.fromkeys(field.path[0] for field in observations.fields):
        with suppress(InputError):
            fitting[key] = _load(policy, observations, actions, replace(stated, reads=[key]))
    if _USUAL_KEY in fitting or len(fitting) == 1:
        return fitting.get(_USUAL_KEY) or next(iter(fitting.values()))
    if not fitting:
        raise error
    raise InputError(
        f"{error} It runs on each of {', '.join(map(repr, fitting))} alone. If it reads one of "
        "them, name that with `reads`."
    ) from error


def _load(
    policy: Any, observations: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    selection, inputs = selected(observations, stated.reads)
    if inspect.ismethod(policy) and policy.__name__ == "predict":
        policy = policy.__self__
    if isinstance(policy, str | os.PathLike):
        loaded = _from_path(expanded(policy), inputs, actions, stated)
    elif _is_a(policy, "ray.rllib.utils.checkpoints", "Checkpointable"):
        with tempfile.TemporaryDirectory() as folder:
            policy.save_to_path(folder)
            loaded = _from_path(Path(folder), inputs, actions, stated)
    elif _is_a(policy, "stable_baselines3.common.base_class", "BaseAlgorithm") or _is_a(
        policy, "stable_baselines3.common.policies", "BasePolicy"
    ):
        from tail_dist.policies.sb3_live import from_model

        loaded = from_model(policy, inputs, actions, stated)
    else:
        loaded = _from_object(policy, inputs, actions, stated)
    return loaded.behind(selection)


def _from_object(
    policy: Any, observations: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    if isinstance(policy, type) or not (callable(policy) or hasattr(policy, "predict")):
        given = (
            f"the class {policy.__name__}" if isinstance(policy, type) else type(policy).__name__
        )
        raise InputError(
            "A policy is a path, an object with predict, a torch module or a function, "
            f"not {given}."
        )
    stated.allow("A module or a function", "normalize", "outputs", "bounds")
    statistics = read_statistics(stated.normalize, observations)
    inputs = as_dtype(observations, "float32") if statistics else observations
    actions = stated.narrowed(actions)
    if _is_a(policy, "torch.nn", "Module"):
        from tail_dist.policies.torch_copies import private_copy
        from tail_dist.policies.torch_modules import from_module

        policy = private_copy(policy)
        if not hasattr(policy, "predict"):
            return from_module(policy, inputs, actions, stated.outputs).behind(statistics)
    parts = from_code(policy, inputs, actions, stated.outputs or "actions")
    return interpreted([statistics], *parts, stated.outputs)


def _from_path(
    path: Path, observations: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    # Stable-Baselines3 adds the suffix when it saves, and lets its users leave it out.
    zipped = Path(f"{path}.zip")
    if zipped.is_file() and not path.is_file() and not any(path.glob("*.json")):
        path = zipped
    if not path.exists():
        raise InputError(f"The policy {path} does not exist.")
    with blamed(f"The policy {path} is damaged or cannot be read"):
        kind = "rllib" if path.is_dir() else format_of(path)
        if kind == "rllib":
            stated.allow("An RLlib checkpoint")
            return load_checkpoint(path, observations, actions, in_order=bool(stated.reads))
        if kind == "stable-baselines3":
            return load_zip(path, observations, actions, stated)
        if kind == "safetensors":
            stated.allow("A learned policy")
            return load_saved(path, observations, actions)
        if kind == "torch.save":
            from tail_dist.policies.torch_saved import load_torch_saved

            return load_torch_saved(path, observations, actions, stated)
        return load_exported(path, kind, observations, actions, stated)


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the library: if it is not loaded, nothing can be one of its objects."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
