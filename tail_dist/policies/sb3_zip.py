"""Stable-Baselines3 zips of any age. None of the pickles inside them is run."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.masks import refuse_unmasked
from tail_dist.policies.matching import channel_order, matching_actions, trained_layout
from tail_dist.policies.network import NetworkPolicy, assemble
from tail_dist.policies.pickles import read_pickle, read_state_dict
from tail_dist.policies.sb3_mlp import stock_mlp
from tail_dist.policies.stated import Stated
from tail_dist.policies.vecnormalize import own_statistics, read_statistics, shared_statistics


def load_zip(
    path: Path, observations: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    stated.allow("A Stable-Baselines3 zip", "normalize")
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        weights = archive.read("policy.pth")
    # A stock MLP acts in NumPy, and importing torch would take longer than many a repair.
    state = read_state_dict(weights) if weights.startswith(b"PK") else _tensors(weights)
    policy_class, options, observation_space, action_space = (
        _entry(data[key])
        for key in ("policy_class", "policy_kwargs", "observation_space", "action_space")
    )
    inputs = trained_layout(observation_space)
    order = channel_order(inputs, observations)
    actions = matching_actions(action_space, actions)
    refuse_unmasked(policy_class, stated.masks)
    file, doubted = stated.normalize, None
    if file is None:
        file, doubted = _statistics_file(path, data, observation_space)
    statistics = read_statistics(file, inputs)
    parts = stock_mlp(policy_class, options, state, actions)
    if parts is None:
        with needs_extra("sb3", f"{path} is not a stock MLP, so it"):
            from tail_dist.policies.sb3_live import from_policy, rebuild

        policy = rebuild(policy_class, observation_space, action_space, options, _tensors(weights))
        parts = from_policy(policy, inputs, actions, standardized=statistics is not None)
    # An off-policy zip does not show that the statistics of its folder are its own.
    is_shared = stated.normalize is None and file != own_statistics(path) and "buffer_size" in data
    rivals = {"normalize: false": assemble([order], *parts)} if is_shared else {}
    return replace(assemble([order, statistics], *parts), rivals=rivals, last_inputs=doubted)


def _tensors(weights: bytes) -> dict[str, Any]:
    import torch

    return torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True)


def _entry(value: Any) -> Any:
    if isinstance(value, dict) and ":serialized:" in value:
        return read_pickle(base64.b64decode(value[":serialized:"]))
    return value


def _statistics_file(
    path: Path, data: dict[str, Any], space: Any
) -> tuple[Path | None, np.ndarray | None]:
    """The file, or else the zip's last two observations if they leave open whether it needs one.

    Under VecNormalize, a zip holds its last observation both raw and normalised. Without it, an
    on-policy zip holds only the one, and an off-policy zip the last two.
    """
    if own := own_statistics(path):
        return own, None
    raw, seen = (_entry(data.get(key)) for key in ("_last_original_obs", "_last_obs"))
    is_on_policy = "buffer_size" not in data
    if raw is None and is_on_policy and data.get("num_timesteps"):
        return None, None
    if (shared := shared_statistics(path)) or raw is None:
        return shared, None
    pairs = list(_arrays(raw, seen, space)) if seen is not None else []
    if pairs and all(raw.any() and np.array_equal(raw, seen) for raw, seen, _ in pairs):
        return None, None  # Only the rewards were normalised.
    if is_on_policy or any(_is_normalized(*pair) for pair in pairs):
        raise InputError(
            f"{path} was trained under VecNormalize, but its statistics are not beside it. Save "
            f"them as {path.stem}.vecnormalize.pkl, or name their file with `normalize`. If only "
            "rewards were normalised, set `normalize: false`."
        )
    if not pairs:
        return None, None
    return None, np.hstack([[raw[0].ravel(), seen[0].ravel()] for raw, seen, _ in pairs])


def _arrays(raw: Any, seen: Any, space: Any) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Both observations and their space, key by key."""
    if isinstance(raw, dict):
        for key, part in space.spaces.items():
            yield from _arrays(raw[key], seen[key], part)
    else:
        yield np.asarray(raw), np.asarray(seen), space


def _is_normalized(raw: np.ndarray, seen: np.ndarray, space: Any) -> bool:
    """Whether `seen` cannot have come from the environment that gave `raw`."""
    if (raw.dtype, raw.shape) != (seen.dtype, seen.shape):
        return True
    low, high = np.asarray(getattr(space, "low", 0)), np.asarray(getattr(space, "high", 1))
    return bool(((low <= raw) & (raw <= high)).all() and ((seen < low) | (seen > high)).any())
