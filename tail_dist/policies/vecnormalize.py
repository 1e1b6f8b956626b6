"""Stable-Baselines3's VecNormalize statistics, which are saved apart from the policy."""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.filters import Standardize
from tail_dist.policies.pickles import read_pickle


def own_statistics(policy: Path) -> Path | None:
    """The file whose name ties it to this policy: ours, the Zoo's or CheckpointCallback's."""
    names = [f"{policy.stem}.vecnormalize.pkl", f"{policy.stem}/vecnormalize.pkl"]
    if checkpoint := re.fullmatch(r"(.*)_(\d+_steps)", policy.stem):
        names.append(f"{checkpoint[1]}_vecnormalize_{checkpoint[2]}.pkl")
    return next((path for name in names if (path := policy.parent / name).is_file()), None)


def shared_statistics(policy: Path) -> Path | None:
    """The file that serves all the policies of a folder."""
    folder = policy.parent
    found = [*folder.glob("vec_normalize.pkl"), *folder.glob("vecnormalize.pkl")]
    # The Zoo keeps best_model.zip beside a folder that is named after the task.
    found += [
        path
        for path in folder.glob("*/vecnormalize.pkl")
        if path.with_name("config.yml").is_file()
        and (policy.stem == "best_model" or policy.stem.startswith("rl_model_"))
    ]
    if len(found) > 1:
        raise InputError(
            f"Both {found[0]} and {found[1]} could hold the observation statistics of "
            f"{policy.name}. Name the right one with `normalize`."
        )
    return found[0] if found else None


def exported_statistics(
    network: Path, normalize: Path | Literal[False] | None, inputs: ObservationLayout
) -> Standardize | None:
    if normalize is None and (statistics := own_statistics(network)):
        raise InputError(
            f"{statistics} lies beside {network.name}, which may or may not hold these statistics "
            "already. If it does not, name them with `normalize`. If it does, set "
            "`normalize: false`."
        )
    return read_statistics(normalize, inputs)


def read_statistics(
    path: Path | Literal[False] | None, inputs: ObservationLayout
) -> Standardize | None:
    if not path:
        return None
    if not path.is_file():
        raise InputError(f"The VecNormalize file {path} does not exist.")
    with blamed(f"{path} is damaged, or does not hold VecNormalize statistics"):
        return standardizer(read_pickle(path.read_bytes()), inputs, str(path))


def standardizer(wrapper: Any, inputs: ObservationLayout, name: str) -> Standardize | None:
    """A frozen copy of what a VecNormalize, live or inert, does to observations."""
    if not wrapper.norm_obs:
        return None
    if isinstance(wrapper.obs_rms, dict):
        by_path: dict[tuple[str, ...], Any] = {
            (key,): moments for key, moments in wrapper.obs_rms.items()
        }
        parts = [(by_path.pop(field.path, None), field.size) for field in inputs.fields]
        fits = not by_path
    else:
        parts, fits = [(wrapper.obs_rms, inputs.size)], True
    if not fits or any(moments and np.size(moments.mean) != size for moments, size in parts):
        raise InputError(
            f"The statistics in {name} are for other observations than the policy's "
            f"{inputs.size} channels."
        )
    columns = [
        np.tile([[0], [1], [np.inf]], size)
        if moments is None
        else [
            np.ravel(moments.mean),
            np.sqrt(np.ravel(moments.var) + wrapper.epsilon),
            np.full(size, wrapper.clip_obs),
        ]
        for moments, size in parts
    ]
    return Standardize(*np.concatenate(columns, axis=1, dtype=np.float64))
