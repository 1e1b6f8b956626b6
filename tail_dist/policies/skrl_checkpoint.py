"""skrl's torch checkpoints, rebuilt from their weights without the library."""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.filters import Standardize
from tail_dist.policies.matching import by_sorted_keys
from tail_dist.policies.mlp import Weights
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.stated import Stated
from tail_dist.policies.torch_copies import load_stock_layers, private_copy
from tail_dist.policies.torch_modules import from_module
from tail_dist.policies.training_runs import (
    agent_config,
    check_inputs,
    perceptron,
    scaling,
    unsupported,
)

_PREPROCESSORS = ("observation_preprocessor", "state_preprocessor")
"""Before version 2, the second is the policy's. Since then it is the critic's."""
_ACTIVATIONS = ("elu", "leaky_relu", "relu", "selu", "sigmoid", "softplus", "softsign", "tanh")
_SQUASHED = re.compile(r"(?:([\d.]+)\*)?tanh\(ACTIONS\)(?:\*([\d.]+))?")


def as_agent(path: Path, saved: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The agent's modules by name, or None if this is no checkpoint of skrl."""
    if isinstance(saved.get("policy", saved.get("q_network")), Mapping):
        return saved
    # With `store_separately`, each module has a file of its own.
    if not re.fullmatch(r"best_policy|policy_\d+", path.stem) or path.parent.name != "checkpoints":
        return None
    files = {name: path.with_name(path.name.replace("policy", name)) for name in _PREPROCESSORS}
    found = {name: file for name, file in files.items() if file.is_file()}
    return {"policy": saved} | {n: load_stock_layers(f.read_bytes()) for n, f in found.items()}


def load_skrl(
    path: Path,
    agent: Mapping[str, Any],
    inputs: ObservationLayout,
    actions: ActionSpec,
    stated: Stated,
) -> NetworkPolicy:
    """It gives the mean or the likeliest action."""
    stated.allow("An skrl checkpoint", "activation", "outputs", "bounds")
    role = "policy" if "policy" in agent else "q_network"
    config, weights = agent_config(path), Weights(agent[role])
    # A shared model holds the critic's last layer too.
    names = [name for name in agent[role] if "value" not in name and "log_std" not in name]
    parts = [name.removesuffix(".weight") for name in names if name.endswith(".weight")]
    if not parts or any(agent[role][f"{part}.weight"].ndim != 2 for part in parts):
        raise unsupported(path, "its policy is no plain perceptron")
    layers = [weights.dense(part) for part in parts]
    is_chain = all(one.bias.size == len(later.weight) for one, later in pairwise(layers))
    if not is_chain or any(name in weights for name in names):
        raise unsupported(path, "its policy is no plain perceptron")
    check_inputs(path, len(layers[0].weight), inputs)

    model, outputs = (config.get("models") or {}).get(role), stated.outputs
    if stated.activation:
        activations = [str(stated.activation)] * (len(layers) - 1)
    elif model:
        activations = _activations(path, model)
    else:
        raise InputError(
            f"{path} does not tell its network's activation, and no agent.yaml lies beside it or "
            "in ../params. Put skrl's config there, or set `activation`, such as `activation: elu`."
        )
    if len(activations) != len(layers) - 1:
        raise unsupported(path, "its agent.yaml describes other layers")
    if model:
        output = str(model.get("output", "ACTIONS")).replace(" ", "")
        if squashed := _SQUASHED.fullmatch(output):
            factor = np.prod([float(each) for each in squashed.groups() if each])
            layers.append(scaling(factor, 0.0, layers[-1].bias.size))
            activations.append("tanh")
        elif output != "ACTIONS":
            raise unsupported(path, f"its output is {output}")
        is_box = not (actions.is_discrete or actions.whole)
        outputs = outputs or ("actions" if is_box else None)
    module = private_copy(perceptron(layers, [*activations, "identity"]))
    flat = ObservationLayout.vector(inputs.size)
    outputs = "q_values" if role == "q_network" else outputs
    policy = from_module(module, flat, stated.narrowed(actions), outputs)
    order = None if stated.reads else by_sorted_keys(inputs)
    if statistics := _statistics(agent, config.get("agent") or {}):
        check_inputs(path, statistics.mean.size, inputs)
    return policy.behind(statistics).behind(order)


def _activations(path: Path, model: Mapping[str, Any]) -> list[str]:
    """That of each hidden layer, as skrl's model instantiators build them."""
    found, feeds = [], ["OBSERVATIONS", "STATES"]
    for part in model.get("network") or []:
        if part["input"] not in feeds:
            raise unsupported(path, f"its network takes {part['input']}")
        given = part.get("activations") or ""
        given = [given] if isinstance(given, str) else given
        for name in given * len(part["layers"]) if len(given) == 1 else given:
            if name.lower() == "softmax":
                raise unsupported(path, "a hidden layer has a softmax")
            # skrl leaves out an activation that it does not know.
            found.append(name.lower() if name.lower() in _ACTIVATIONS else "identity")
        feeds = [part["name"]]
    return found


def _statistics(agent: Mapping[str, Any], settings: Mapping[str, Any]) -> Standardize | None:
    name = next((name for name in _PREPROCESSORS if name in agent or name in settings), None)
    if name is None or name not in agent:
        return None
    options = settings.get(f"{name if name in settings else _PREPROCESSORS[1]}_kwargs") or {}
    mean, variance = (np.asarray(agent[name][key]) for key in ("running_mean", "running_variance"))
    deviation = np.sqrt(variance) + options.get("epsilon", 1e-8)
    return Standardize(mean, deviation, np.full_like(mean, options.get("clip_threshold", 5.0)))
