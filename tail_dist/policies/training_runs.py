"""What the checkpoints of rsl_rl and skrl share: bare weights, and a config beside them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.matching import describe
from tail_dist.policies.mlp import Dense
from tail_dist.yaml_text import read_yaml

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "identity": nn.Identity,
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "selu": nn.SELU,
    "sigmoid": nn.Sigmoid,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
    "tanh": nn.Tanh,
}


def agent_config(checkpoint: Path) -> dict[str, Any]:
    """The `agent.yaml` where Isaac Lab saves it, or beside the checkpoint. Empty if it has none."""
    folder = checkpoint.absolute().parent
    places = [folder, folder / "params"]
    places += [folder.parent / "params"] if folder.name == "checkpoints" else []
    file = next(filter(Path.is_file, (place / "agent.yaml" for place in places)), None)
    return read_yaml(file, python_tags=True) if file else {}


def unsupported(checkpoint: Path, what: str) -> InputError:
    return InputError(
        f"{checkpoint} cannot be rebuilt from its weights: {what}. Export the policy as ONNX or "
        "TorchScript with its own library, or pass a function."
    )


def check_inputs(checkpoint: Path, size: int, inputs: ObservationLayout) -> None:
    if size != inputs.size:
        raise InputError(
            f"The actor in {checkpoint} takes {size} channels, but the source's observations have "
            f"{describe(inputs)}."
        )


def perceptron(layers: Sequence[Dense], activations: Sequence[str]) -> nn.Sequential:
    """With one activation after each layer."""
    module = nn.Sequential(nn.Flatten())
    for layer, activation in zip(layers, activations, strict=True):
        linear: Any = nn.utils.skip_init(nn.Linear, *layer.weight.shape)
        weight, bias = torch.tensor(layer.weight.T), torch.tensor(layer.bias[0])
        linear.load_state_dict({"weight": weight, "bias": bias})
        module.extend([linear, ACTIVATIONS[activation]()])
    return module


def scaling(scale: Any, offset: Any, size: int) -> Dense:
    return Dense.from_torch(np.eye(size) * np.asarray(scale), np.broadcast_to(offset, size))
