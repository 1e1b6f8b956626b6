"""Stable-Baselines3 zips of any age. None of the pickles inside them is run."""

import base64
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.matching import channel_order, matching_actions, trained_layout
from tail_dist.policies.network import NetworkPolicy, assemble
from tail_dist.policies.pickles import read_pickle
from tail_dist.policies.sb3_mlp import stock_mlp
from tail_dist.policies.vecnormalize import own_statistics, read_statistics, shared_statistics


def load_zip(
    path: Path, observations: ObservationLayout, actions: ActionSpec, normalize: Path | None
) -> NetworkPolicy:
    import torch

    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        content = io.BytesIO(archive.read("policy.pth"))
    state = torch.load(content, map_location="cpu", weights_only=True)
    policy_class, options, observation_space, action_space = (
        _entry(data[key])
        for key in ("policy_class", "policy_kwargs", "observation_space", "action_space")
    )
    inputs = trained_layout(observation_space)
    order = channel_order(inputs, observations)
    actions = matching_actions(action_space, actions)
    statistics = read_statistics(normalize or _statistics_file(path, data), inputs)
    parts = stock_mlp(policy_class, options, state, actions)
    if parts is None:
        with needs_extra("sb3", f"{path} is not a stock MLP, so it"):
            from tail_dist.policies.sb3_live import from_policy, rebuild

        policy = rebuild(policy_class, observation_space, action_space, options, state)
        parts = from_policy(policy, inputs, actions, standardized=statistics is not None)
    return assemble([order, statistics], *parts)


def _entry(value: Any) -> Any:
    if isinstance(value, dict) and ":serialized:" in value:
        return read_pickle(base64.b64decode(value[":serialized:"]))
    return value


def _statistics_file(path: Path, data: dict[str, Any]) -> Path | None:
    if own := own_statistics(path):
        return own
    # An on-policy algorithm keeps an unnormalised observation only under VecNormalize.
    can_tell = "n_steps" in data and "buffer_size" not in data and data.get("num_timesteps")
    was_normalized = data.get("_last_original_obs") is not None
    if can_tell and not was_normalized:
        return None
    shared = shared_statistics(path)
    if can_tell and shared is None:
        raise InputError(
            f"{path} was trained under VecNormalize, but its statistics are not beside it. Save "
            f"them as {path.stem}.vecnormalize.pkl, or name their file with `normalize`. If only "
            "rewards were normalised, load the model with Stable-Baselines3 and pass that."
        )
    return shared
