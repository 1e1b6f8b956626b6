"""RLlib checkpoints of the new API stack, with their connectors. None of their pickles is run."""

import base64
import io
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.filters import Filter, Standardize
from tail_dist.policies.matching import (
    by_sorted_keys,
    channel_order,
    matching_actions,
    trained_layout,
)
from tail_dist.policies.network import NetworkPolicy, assemble
from tail_dist.policies.pickles import full_name, read_pickle
from tail_dist.policies.rllib_mlp import stock_mlp

_MODULES = Path("learner_group/learner/rl_module")
_MODULE_STATE = "module_state.pkl"
_CONSTRUCTOR = "class_and_ctor_args.pkl"
_PLUMBING = {
    "AddObservationsFromEpisodesToBatch",
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "BatchIndividualItems",
    "GetActions",
    "ListifyDataForVectorEnv",
    "NumpyToTensor",
    "RemoveSingleTsTimeRankFromBatch",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
}
"""Connectors that only move data about."""


@dataclass(frozen=True)
class Saved:
    """A module or a connector, as inert data."""

    kind: type
    positional: tuple[Any, ...]
    arguments: dict[str, Any]
    state: dict[Any, Any]

    @property
    def stock_name(self) -> str | None:
        """The class's name, if it is one of RLlib's own."""
        return self.kind.__name__ if full_name(self.kind).startswith("ray.rllib.") else None


@dataclass(frozen=True)
class Checkpoint:
    module: Saved
    observation_space: Any
    """The environment's, before the connectors."""
    action_space: Any
    to_module: list[Saved]
    to_env: list[Saved]


def load_checkpoint(
    folder: Path, observations: ObservationLayout, actions: ActionSpec, in_order: bool
) -> NetworkPolicy:
    """`in_order` says that the keys of a Dict come in the order that the user stated."""
    saved = _read(folder.resolve())
    inputs = trained_layout(saved.observation_space)
    actions = matching_actions(saved.action_space, actions)
    filters: list[Filter | None] = [channel_order(inputs, observations)]
    # A module alone has lost the connector that flattened its Dict. Ours never had one.
    is_alone = not saved.to_module and not (folder / "training.json").is_file()
    if is_alone and not in_order and filters == [None] and not inputs.is_dict:
        filters = [by_sorted_keys(observations)]
    own_filters, stretch = _filters(saved.to_module, inputs), _stretches(saved.to_env)
    if own_filters is not None and stretch is not None:
        module = saved.module
        parts = stock_mlp(module.kind, module.arguments, module.state, actions, stretch)
        if parts is None:
            from tail_dist.policies.rllib_module import feed_forward

            parts = feed_forward(module, actions, stretch)
        if parts is not None:
            return assemble(filters + own_filters, *parts)
    from tail_dist.policies.rllib_module import with_connectors

    return assemble(filters, *with_connectors(saved, inputs, actions))


def _read(folder: Path) -> Checkpoint:
    # The path may name the algorithm's folder, or a module's inside it, or a module's alone.
    root = next((up for up in [folder, *folder.parents[:4]] if (up / _MODULES).is_dir()), None)
    inside = root is not None and folder.is_relative_to(root / _MODULES)
    module_folder = _module_folder(folder / _MODULES if root == folder else folder)
    constructor = read_pickle((module_folder / _CONSTRUCTOR).read_bytes())
    state = read_pickle((module_folder / _MODULE_STATE).read_bytes())
    positional, keywords = constructor["ctor_args_and_kwargs"]
    module = Saved(constructor["class"], positional, keywords, state)
    if root is None or not (inside or root == folder):
        spaces = (module.arguments["observation_space"], module.arguments["action_space"])
        return Checkpoint(module, *spaces, [], [])
    # An algorithm with no env runner of its own keeps the connectors at its top.
    places = (root / "env_runner", root, root / "eval_env_runner")
    runner = next((one for one in places if (one / "env_to_module_connector").is_dir()), None)
    if runner is None:
        raise InputError(
            f"The RLlib checkpoint {root} has lost its connectors (env_runner/). If the policy "
            f"has none, copy {module_folder} elsewhere and name that."
        )
    spaces, to_module = _pipeline(runner / "env_to_module_connector")
    _, to_env = _pipeline(runner / "module_to_env_connector")
    return Checkpoint(module, spaces[0], spaces[1], to_module, to_env)


def _module_folder(folder: Path) -> Path:
    found = sorted(path.parent for path in folder.glob(f"*/{_MODULE_STATE}"))
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise InputError(f"{folder} holds several modules ({names}). One agent is supported.")
    if found or (folder / _MODULE_STATE).is_file():
        return found[0] if found else folder
    if later := sorted(folder.glob("checkpoint_*")):
        raise InputError(f"{folder} holds several checkpoints. Name one, such as {later[-1]}.")
    if (folder / "policies").is_dir() or (folder / "policy_state.pkl").is_file():
        raise InputError(
            f"{folder} is from RLlib's old API stack. Export its model, or pass a function."
        )
    raise InputError(
        f"{folder} is a folder, but not an RLlib checkpoint: it has no {_MODULE_STATE}."
    )


def _pipeline(folder: Path) -> tuple[Any, list[Saved]]:
    spaces, arguments = read_pickle((folder / _CONSTRUCTOR).read_bytes())["ctor_args_and_kwargs"]
    connectors = []
    for kind, positional, keywords in arguments["connectors"]:
        file = folder / kind.__name__ / "state.pkl"
        must_have_state = kind.__name__ == "MeanStdFilter"
        state = read_pickle(file.read_bytes()) if must_have_state or file.is_file() else {}
        connectors.append(Saved(kind, positional, keywords, state))
    return spaces, connectors


def _filters(connectors: list[Saved], inputs: ObservationLayout) -> list[Filter | None] | None:
    """Frozen equivalents of the connectors, or None if one of them has no equivalent."""
    filters: list[Filter | None] = [by_sorted_keys(inputs)]
    is_flat = not inputs.is_dict
    for connector in connectors:
        if connector.stock_name == "MeanStdFilter":
            # RLlib casts back to the observation's dtype, which rounds integers.
            if any(np.dtype(field.dtype).kind != "f" for field in inputs.fields):
                return None
            filters.append(_standardizer(connector.state[None]))
        elif connector.stock_name == "FlattenObservations":
            if connector.arguments.get("keys_to_remove"):
                return None
            is_flat = True
        elif connector.stock_name not in _PLUMBING:
            return None
    return filters if is_flat else None


def _standardizer(state: dict[str, Any]) -> Standardize:
    def joined(key: str) -> np.ndarray:
        packed = (base64.b64decode(part[key]) for part in state["running_stats"])
        return np.hstack([np.load(io.BytesIO(zlib.decompress(part))).ravel() for part in packed])

    mean, count = joined("mean_array"), state["running_stats"][0]["num_pushes"]
    deviation = np.sqrt(joined("sum_sq_diff_array").clip(min=0) / max(count - 1, 1)) + 1e-6
    return Standardize(
        mean if state["de_mean_to_zero"] else np.zeros_like(mean),
        deviation if state["de_std_to_one"] else np.ones_like(mean),
        np.full_like(mean, state["clip_by_value"] or np.inf),
    )


def _stretches(connectors: list[Saved]) -> bool | None:
    """Whether -1 and 1 stand for a Box's bounds, or None if the connectors do more than that."""
    stretch = not connectors  # A module saved alone gets RLlib's default.
    for connector in connectors:
        if connector.stock_name == "NormalizeAndClipActions":
            stretch = bool(connector.arguments["normalize_actions"])
        elif connector.stock_name not in _PLUMBING:
            return None
    return stretch
