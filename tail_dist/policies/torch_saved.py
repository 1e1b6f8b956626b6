"""Files from `torch.save`, of which no code is run."""

import pickle
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.rsl_rl_checkpoint import is_rsl_rl, load_rsl_rl
from tail_dist.policies.skrl_checkpoint import as_agent, load_skrl
from tail_dist.policies.stated import Stated
from tail_dist.policies.torch_copies import load_stock_layers, private_copy
from tail_dist.policies.torch_modules import from_module
from tail_dist.policies.vecnormalize import exported_statistics


def load_torch_saved(
    path: Path, inputs: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    try:
        saved = load_stock_layers(path.read_bytes())
    except pickle.UnpicklingError:
        saved = None
    if isinstance(saved, nn.Module):
        stated.allow("A saved module", "normalize", "outputs", "bounds")
        policy = from_module(private_copy(saved), inputs, stated.narrowed(actions), stated.outputs)
        return policy.behind(exported_statistics(path, stated.normalize, inputs))
    if isinstance(saved, Mapping):
        if is_rsl_rl(saved):
            return load_rsl_rl(path, saved, inputs, actions, stated)
        if agent := as_agent(path, saved):
            return load_skrl(path, agent, inputs, actions, stated)
    what = "pickled code, which is not run" if saved is None else "weights but no network"
    raise InputError(
        f"{path} holds {what}. Build the module in Python and pass that, or save it "
        "with torch.export.save, torch.jit.save or torch.onnx.export."
    )
