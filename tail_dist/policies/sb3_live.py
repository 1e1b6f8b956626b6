"""Stable-Baselines3 models in memory, and the policies of zips that only the library can build."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.callables import from_code
from tail_dist.policies.heads import Bounded, Gaussian, Greedy, Head, for_values, sampling
from tail_dist.policies.masks import refuse_unmasked
from tail_dist.policies.matching import channel_order, matching_actions, trained_layout
from tail_dist.policies.network import Network, NetworkPolicy, RowByRow, assemble
from tail_dist.policies.probing import Feed, agree, as_dtype, wide_trial
from tail_dist.policies.revival import revive
from tail_dist.policies.sb3_mlp import stock_mlp
from tail_dist.policies.stated import Stated
from tail_dist.policies.torch_copies import private_copy
from tail_dist.policies.torch_network import TorchNetwork
from tail_dist.policies.vecnormalize import read_statistics, standardizer

_ONLY_FOR_TRAINING = ("optimizer_class", "optimizer_kwargs", "device")


def from_model(
    model: Any, observations: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    """An algorithm, with the statistics of its VecNormalize if it has one, or a bare policy."""
    stated.allow("A Stable-Baselines3 model", "normalize")
    inputs = trained_layout(model.observation_space)
    order = channel_order(inputs, observations)
    actions = matching_actions(model.action_space, actions)
    statistics = read_statistics(stated.normalize, inputs)
    policy = model if isinstance(model, BasePolicy) else model.policy
    wrapper = None if model is policy else model.get_vec_normalize_env()
    if stated.normalize is None and wrapper is not None:
        statistics = standardizer(wrapper, inputs, "the model's VecNormalize")
    if model.predict.__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        refuse_unmasked(type(policy), stated.masks)
        parts = from_policy(private_copy(policy), inputs, actions, statistics is not None)
    else:
        parts = from_code(model, as_dtype(inputs, "float32") if statistics else inputs, actions)
    return assemble([order, statistics], *parts)


def rebuild(
    policy_class: type,
    observation_space: Any,
    action_space: Any,
    options: Mapping[str, Any],
    state: Mapping[str, torch.Tensor],
) -> nn.Module:
    """From the inert contents of a zip."""
    options = {name: value for name, value in options.items() if name not in _ONLY_FOR_TRAINING}
    kind, spaces, options = revive(
        (policy_class, (observation_space, action_space), options), (nn.Module,)
    )
    if not issubclass(kind, BasePolicy):
        raise InputError(f"{kind.__name__} is not a Stable-Baselines3 policy.")
    # ARS has no learning rate, and a subclass may take it among its *args.
    is_ars = any(base.__name__ == "ARSPolicy" for base in kind.__mro__)
    schedule = () if is_ars else (lambda _progress: 0.0,)
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        policy = kind(*spaces, *schedule, **options)
    missing, unknown = policy.load_state_dict(state, strict=False)
    # Before version 1.7, a shared extractor was saved under one name only.
    if getattr(policy, "share_features_extractor", False):
        missing = [name for name in missing if not name.startswith(("pi_features", "vf_features"))]
    if missing or unknown:
        raise InputError(
            f"The policy's weights do not fit {kind.__name__} as it is installed here: "
            f"{[*missing, *unknown][0]} is {'missing' if missing else 'unknown'}."
        )
    return private_copy(policy)


def from_policy(
    policy: Any, inputs: ObservationLayout, actions: ActionSpec, standardized: bool
) -> tuple[Network, Head]:
    """The fastest form that acts as the policy's own `predict` does, which is the last resort."""
    own = from_code(policy, as_dtype(inputs, "float32") if standardized else inputs, actions)
    if isinstance(own[0], RowByRow):
        return own
    trial = inputs.flatten(inputs.unflatten(wide_trial(inputs.size)))
    expected, _ = assemble([], *own).act(trial)
    with suppress(InputError):
        for parts in _faster_forms(policy, inputs, actions):
            with suppress(InputError, ValueError):
                if agree(assemble([], *parts).act(trial)[0], expected):
                    return parts
    return own


def _faster_forms(
    policy: Any, inputs: ObservationLayout, actions: ActionSpec
) -> Iterator[tuple[Network, Head]]:
    # A user may have replaced any part of a live policy.
    with suppress(AttributeError, KeyError, ValueError):
        options = policy._get_constructor_parameters() | {"squash_output": policy.squash_output}
        if parts := stock_mlp(type(policy), options, policy.state_dict(), actions):
            yield parts
    trial = np.zeros((1, inputs.size))
    network = TorchNetwork(_Outputs(policy), Feed(as_dtype(inputs, "float32")))
    if hasattr(policy, "q_net"):
        yield network, Greedy(actions.start)
    elif actions.is_discrete or actions.whole:
        yield network, sampling(for_values(actions, network(trial, None, None)[0].shape[1]))
    elif hasattr(policy, "actor_target"):
        yield network, Bounded(actions, stretch=True)
    else:
        yield network, Gaussian(actions, policy.squash_output, policy.squash_output)


class _Outputs(nn.Module):
    """What our heads take: values, logits, actions, or means and log-deviations."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: Any) -> torch.Tensor:
        policy = self.policy
        if hasattr(policy, "q_net"):
            return policy.q_net(observations)
        if hasattr(policy, "actor_target"):
            return policy.actor(observations)
        if hasattr(policy, "actor"):
            mean, log_deviation, more = policy.actor.get_action_dist_params(observations)
            wrapper = policy.actor.action_dist.proba_distribution(mean, log_deviation, **more)
        else:
            wrapper = policy.get_distribution(observations)
        # A MultiDiscrete has a list, under another name in MaskablePPO.
        parts = getattr(wrapper, "distributions", None) or wrapper.distribution
        if isinstance(parts, torch.distributions.Normal):
            return torch.cat([parts.loc, parts.scale.log()], dim=1)
        return torch.cat([one.logits for one in (parts if isinstance(parts, list) else [parts])], 1)
