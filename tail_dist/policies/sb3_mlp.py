"""Stable-Baselines3's stock MLP policies, rebuilt from their weights without the library."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.policies.heads import Bounded, Gaussian, Greedy, Head, for_values, sampling
from tail_dist.policies.mlp import TORCH_ACTIVATIONS, Dense, Mlp, StateDependentNoise, Weights
from tail_dist.policies.network import Network
from tail_dist.policies.pickles import full_name

Options = Mapping[str, Any]
"""The policy's keyword arguments."""

SAC_LOG_DEVIATIONS = (-20.0, 2.0)
_EPSILON = 1e-6
_FLAT_EXTRACTORS = {
    "stable_baselines3.common.torch_layers.FlattenExtractor",
    "stable_baselines3.common.torch_layers.CombinedExtractor",
}
_ONLY_FOR_TRAINING = (
    "value_net.",
    "mlp_extractor.value_net.",
    "critic.",
    "critic_target.",
    "actor_target.",
    "q_net_target.",
)


def stock_mlp(
    policy_class: type, options: Options, state: Mapping[str, Any], actions: ActionSpec
) -> tuple[Network, Head] | None:
    """None unless the class is a stock one and every weight that it acts with is understood."""
    if full_name(policy_class) not in _READERS:
        return None
    read, activation = _READERS[full_name(policy_class)]
    extractor = options.get("features_extractor_class")
    if extractor is not None and full_name(extractor) not in _FLAT_EXTRACTORS:
        return None
    if "activation_fn" in options:
        chosen = options["activation_fn"]
        if not isinstance(chosen, type) or full_name(chosen) not in TORCH_ACTIVATIONS:
            return None
        activation = TORCH_ACTIVATIONS[full_name(chosen)]
    weights = Weights(state)
    layers, head = read(weights, activation, options, actions)
    return (Mlp(tuple(layers)), head) if weights.all_read(but=_ONLY_FOR_TRAINING) else None


def _actor_critic(
    weights: Weights, activation: str, options: Options, actions: ActionSpec
) -> tuple[list[Any], Head]:
    # Versions before 1.8 could share their first layers with the value network.
    hidden = weights.sequence("mlp_extractor.shared_net", activation)
    hidden += weights.sequence("mlp_extractor.policy_net", activation)
    last = weights.dense("action_net")
    if actions.is_discrete or actions.whole:
        return [*hidden, last], sampling(for_values(actions, last.bias.size))
    log_deviation = weights.take("log_std")
    squash = bool(options.get("squash_output"))
    head = Gaussian(actions, squash=squash, stretch=squash)
    if log_deviation.ndim == 1:
        return [*hidden, last.with_constants(log_deviation)], head
    return [*hidden, _noise(last, math.inf, log_deviation, options)], head


def _sac(
    weights: Weights, activation: str, options: Options, actions: ActionSpec
) -> tuple[list[Any], Head]:
    hidden = weights.sequence("actor.latent_pi", activation)
    head = Gaussian(actions, squash=True, stretch=True)
    if "actor.log_std" not in weights:
        last = weights.dense("actor.mu").beside(weights.dense("actor.log_std"))
        return [*hidden, last], replace(head, log_deviations=SAC_LOG_DEVIATIONS)
    limit = options.get("clip_mean", 2.0)
    mean, limit = ("actor.mu.0", limit) if limit > 0 else ("actor.mu", math.inf)
    noise = _noise(weights.dense(mean), limit, weights.take("actor.log_std"), options)
    return [*hidden, noise], head


def _td3(
    weights: Weights, activation: str, options: Options, actions: ActionSpec
) -> tuple[list[Any], Head]:
    *hidden, last = weights.sequence("actor.mu", activation)
    return [*hidden, replace(last, activation="tanh")], Bounded(actions, stretch=True)


def _dqn(
    weights: Weights, activation: str, options: Options, actions: ActionSpec
) -> tuple[list[Any], Head]:
    *hidden, last = weights.sequence("q_net.q_net", activation)
    return [*hidden, replace(last, activation=None)], Greedy(actions.start)


def _ars(
    weights: Weights, activation: str, options: Options, actions: ActionSpec, squash: bool = True
) -> tuple[list[Any], Head]:
    *hidden, last = weights.sequence("action_net", activation)
    squash = options.get("squash_output", squash) and not actions.is_discrete
    head = Greedy(actions.start) if actions.is_discrete else Bounded(actions, squash, squash)
    return [*hidden, replace(last, activation=None)], head


def _noise(
    mean: Dense, limit: float, log_deviation: np.ndarray, options: Options
) -> StateDependentNoise:
    deviation = np.exp(log_deviation)
    if options.get("use_expln"):
        slower = np.log1p(log_deviation.clip(min=0) + _EPSILON) + 1
        deviation = np.where(log_deviation > 0, slower, deviation)
    variance = np.broadcast_to(deviation**2, mean.weight.shape)
    floor = np.full(variance.shape[1], _EPSILON)
    return StateDependentNoise(mean, float(limit), Dense.from_torch(variance.T, floor))


_READERS: dict[str, tuple[Callable[..., tuple[list[Any], Head]], str]] = {
    "stable_baselines3.common.policies.ActorCriticPolicy": (_actor_critic, "tanh"),
    "stable_baselines3.common.policies.MultiInputActorCriticPolicy": (_actor_critic, "tanh"),
    "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy": (_actor_critic, "tanh"),
    "sb3_contrib.ars.policies.ARSPolicy": (_ars, "relu"),
    "sb3_contrib.ars.policies.ARSLinearPolicy": (partial(_ars, squash=False), "relu"),
    "stable_baselines3.sac.policies.SACPolicy": (_sac, "relu"),
    "stable_baselines3.sac.policies.MultiInputPolicy": (_sac, "relu"),
    "sb3_contrib.tqc.policies.TQCPolicy": (_sac, "relu"),
    "sb3_contrib.tqc.policies.MultiInputPolicy": (_sac, "relu"),
    "stable_baselines3.td3.policies.TD3Policy": (_td3, "relu"),
    "stable_baselines3.td3.policies.MultiInputPolicy": (_td3, "relu"),
    "stable_baselines3.dqn.policies.DQNPolicy": (_dqn, "relu"),
    "stable_baselines3.dqn.policies.MultiInputPolicy": (_dqn, "relu"),
}
"""Each class's reader and its default activation."""
