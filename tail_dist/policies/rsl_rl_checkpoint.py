"""rsl_rl's `model_N.pt`, of any version, rebuilt from its weights without the library."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.policies.filters import Standardize
from tail_dist.policies.matching import selected
from tail_dist.policies.mlp import Dense, Weights
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.stated import Stated
from tail_dist.policies.torch_copies import private_copy
from tail_dist.policies.torch_modules import from_module
from tail_dist.policies.training_runs import (
    ACTIVATIONS,
    agent_config,
    check_inputs,
    perceptron,
    scaling,
    unsupported,
)

_EPSILON = 0.01
"""What its normaliser adds to each deviation."""
_DEFAULT_ACTIVATION, _OTHER_ACTIVATIONS = "elu", ("relu", "tanh", "selu")
_SPELLINGS = {"lrelu": "leaky_relu", "swish": "silu", "crelu": "elu"}
_CLASSES = {"ActorCritic", "StudentTeacher", "MLPModel", "RNNModel"}
_CLASSES |= {"ActorCriticRecurrent", "StudentTeacherRecurrent"}
_BEFORE_VERSION_4 = {
    **dict.fromkeys(("actor", "student"), "mlp"),
    **dict.fromkeys(("memory_a", "memory_s"), "rnn"),
    **dict.fromkeys(("actor_obs_normalizer", "student_obs_normalizer"), "obs_normalizer"),
}
_NOISE = ("std", "log_std", "distribution.std_param", "distribution.log_std_param")
_ONLY_FOR_TRAINING = ("critic", "teacher", "memory_c.", "memory_t.", "obs_normalizer.", *_NOISE)


def is_rsl_rl(saved: Mapping[str, Any]) -> bool:
    return "iter" in saved and bool(_actor_weights(saved))


def load_rsl_rl(
    path: Path,
    saved: Mapping[str, Any],
    observations: ObservationLayout,
    actions: ActionSpec,
    stated: Stated,
) -> NetworkPolicy:
    """It gives the mean action, as `get_inference_policy` does."""
    stated.allow("An rsl_rl checkpoint", "activation", "bounds")
    config = agent_config(path)
    model = _first(config, "student", "actor", "policy") or {}
    if (kind := _class_name(model) or "MLPModel") not in _CLASSES:
        raise unsupported(path, f"its model is a {kind}")
    groups = _first(config.get("obs_groups") or {}, "student", "actor", "policy")
    is_open = observations.is_dict and not stated.reads
    selection, inputs = selected(observations, groups if is_open else None)
    if stated.bounds is None and (limit := float(config.get("clip_actions") or 0)):
        low, high = np.clip([actions.low, actions.high], -limit, limit)
        stated = replace(stated, bounds=(low, high))

    weights = Weights(_actor_weights(saved))
    memory, layers = _memory(weights), weights.sequence("mlp", None)
    if not layers:
        raise unsupported(path, "its actor is no plain perceptron")
    check_inputs(path, memory.input_size if memory else len(layers[0].weight), inputs)
    statistics = _statistics(weights)
    ending = _ending(weights, actions.size)
    if layers[-1].bias.size == 2 * actions.size and not any(name in weights for name in _NOISE):
        # A Beta's two parameters have the same weights as a mean and its deviation.
        is_gaussian = "Gaussian" in _class_name(model.get("distribution_cfg") or {})
        is_older = "model_state_dict" in saved or model.get("state_dependent_std")
        if not (ending or is_gaussian or is_older):
            raise unsupported(path, "no agent.yaml says that its distribution is a Gaussian")
        mean = slice(actions.size)
        layers[-1] = Dense(layers[-1].weight[:, mean], layers[-1].bias[:, mean])
    if not weights.all_read(but=_ONLY_FOR_TRAINING):
        raise unsupported(path, "its actor has parts that the stock models lack")

    def with_activation(name: str) -> NetworkPolicy:
        if (name := _SPELLINGS.get(name, name)) not in ACTIVATIONS:
            raise unsupported(path, f"its activation is {name!r}")
        last = ["tanh", "identity"] if ending else ["identity"]
        module: nn.Module = perceptron([*layers, *ending], [name] * (len(layers) - 1) + last)
        module = private_copy(_Recurrent(memory, module) if memory else module)
        return from_module(module, inputs, stated.narrowed(actions), "actions")

    if activation := stated.activation or model.get("activation"):
        policy = with_activation(activation.lower())
    else:
        rivals = {f"activation: {name}": with_activation(name) for name in _OTHER_ACTIVATIONS}
        policy = replace(with_activation(_DEFAULT_ACTIVATION), rivals=rivals)
    return policy.behind(statistics).behind(selection)


class _Recurrent(nn.Module):
    def __init__(self, memory: nn.Module, actor: nn.Module) -> None:
        super().__init__()
        self.memory, self.actor = memory, actor

    def forward(self, observations: torch.Tensor, state: Any = None) -> tuple[torch.Tensor, Any]:
        features, state = self.memory(observations.flatten(1)[None], state)
        return self.actor(features[0]), state


def _actor_weights(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Under their names since version 4."""
    weights = dict(_first(saved, "student_state_dict", "actor_state_dict") or {})
    for name, array in saved.get("model_state_dict", {}).items():
        part, dot, rest = name.partition(".")
        weights[_BEFORE_VERSION_4.get(part, part) + dot + rest] = array
    for name, array in saved.get("obs_norm_state_dict", {}).items():
        weights[f"obs_normalizer.{name}"] = array
    return weights


def _memory(weights: Weights) -> nn.RNNBase | None:
    own, layers = {}, 0
    while f"rnn.rnn.weight_ih_l{layers}" in weights:
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            own[f"{name}_l{layers}"] = torch.tensor(weights.take(f"rnn.rnn.{name}_l{layers}"))
        layers += 1
    if not own:
        return None
    (rows, inputs), size = own["weight_ih_l0"].shape, own["weight_hh_l0"].shape[1]
    memory = (nn.LSTM if rows == 4 * size else nn.GRU)(inputs, size, layers, device="meta")
    memory.load_state_dict(own, assign=True)
    return memory


def _statistics(weights: Weights) -> Standardize | None:
    if "obs_normalizer._mean" not in weights:
        return None
    mean, deviation = (
        weights.take(f"obs_normalizer.{name}").ravel().astype(float) for name in ("_mean", "_std")
    )
    return Standardize(mean, deviation + _EPSILON, np.full_like(mean, np.inf))


def _ending(weights: Weights, size: int) -> list[Dense]:
    """The layer after a squashed Gaussian's tanh, if that is its distribution."""
    if "distribution.range_scale" not in weights:
        return []
    scale, offset = (weights.take(f"distribution.range_{name}") for name in ("scale", "offset"))
    return [scaling(scale, offset, size)]


def _first(group: Mapping[str, Any], *keys: str) -> Any:
    return next((group[key] for key in keys if group.get(key)), None)


def _class_name(group: Mapping[str, Any]) -> str:
    return str(group.get("class_name") or "").replace(":", ".").rpartition(".")[2]
