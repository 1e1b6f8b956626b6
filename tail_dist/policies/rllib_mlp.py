"""RLlib's default MLP modules, rebuilt from their weights without the library."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.policies.heads import Categorical, Gaussian, Greedy, Head, MultiCategorical
from tail_dist.policies.mlp import ACTIVATIONS, Mlp, Weights
from tail_dist.policies.network import Network
from tail_dist.policies.pickles import full_name

_MODULES = {
    "DefaultPPOTorchRLModule": "actor-critic",
    "DefaultAPPOTorchRLModule": "actor-critic",
    "DefaultSACTorchRLModule": "sac",
    "DefaultDQNTorchRLModule": "dqn",
}
_ONLY_FOR_TRAINING = ("encoder.critic_encoder.", "vf.", "qf", "target_", "_target_", "_old_")
_SAC_LOG_DEVIATIONS = (-5.0, 2.0)


def stock_mlp(
    module_class: type,
    arguments: Mapping[str, Any],
    state: Mapping[str, Any],
    actions: ActionSpec,
    stretch: bool,
) -> tuple[Network, Head] | None:
    """None unless the module is a default one and every weight that it acts with is understood.

    `arguments` are those of the module's constructor, and `stretch` is `normalize_actions`.
    """
    classes = (module_class, arguments.get("catalog_class") or module_class)
    if not all(full_name(kind).startswith("ray.rllib.algorithms.") for kind in classes):
        return None
    algorithm = _MODULES.get(module_class.__name__)
    config = arguments["model_config"] or {}
    config = config if isinstance(config, Mapping) else vars(config)
    activations = [
        str(config.get(key, default)).lower().replace("swish", "silu")
        for key, default in (("fcnet_activation", "tanh"), ("head_fcnet_activation", "relu"))
    ]
    if algorithm is None or not set(activations) <= set(ACTIVATIONS):
        return None
    # A layer norm takes a place in the Sequential, and a distribution over values has its atoms.
    if any(np.ndim(array) == 1 and name.endswith("weight") for name, array in state.items()):
        return None
    if config.get("num_atoms", 1) != 1:
        return None

    weights = Weights({name: array for name, array in state.items() if "_clip_param" not in name})
    encoders = ("encoder", "encoder.encoder", "encoder.actor_encoder", "pi_encoder")
    layers = [
        layer for name in encoders for layer in weights.sequence(f"{name}.net.mlp", activations[0])
    ]
    # A dueling network's best action is that of its advantages.
    layers += weights.sequence(f"{'af' if algorithm == 'dqn' else 'pi'}.net.mlp", activations[1])
    last = replace(layers.pop(), activation=None)
    if "pi.log_std" in weights:
        last = last.with_constants(weights.take("pi.log_std"))
    if not weights.all_read(but=_ONLY_FOR_TRAINING):
        return None
    network = Mlp((*layers, last))
    if algorithm == "dqn":
        return network, Greedy()
    limit = float(config.get("log_std_clip_param", 20.0))
    return network, distribution_head(actions, algorithm == "sac", stretch, limit)


def distribution_head(
    actions: ActionSpec, squashed: bool, stretch: bool, log_deviation_limit: float = np.inf
) -> Head:
    """What RLlib's default distribution and its unsquashing do to a module's outputs."""
    if actions.is_discrete:
        return Categorical()
    if actions.whole:
        return MultiCategorical(actions, int(actions.counts.sum()))
    stretch = stretch and bool(np.isfinite(actions.low + actions.high).all())
    if squashed:
        return Gaussian(actions, True, stretch, _SAC_LOG_DEVIATIONS, squash_mean=False)
    return Gaussian(actions, False, stretch, (-log_deviation_limit, log_deviation_limit))
