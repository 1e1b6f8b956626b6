"""What a foreign network's outputs stand for: as its user states, or as its library has it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError
from tail_dist.policies.filters import Filter
from tail_dist.policies.heads import Bounded, Chosen, Head, sampling
from tail_dist.policies.network import Network, NetworkPolicy, assemble
from tail_dist.policies.stated import Outputs, within

WIDEST = 10.0
"""Bounds beyond this, such as legged_gym's ±100, are a safety stop and no range of actions."""

_SB3 = re.compile(r"latent_pi|mlp_extractor|(stable_baselines3|sb3_contrib)[./\\]\w+[./\\]policies")
_SB3_LAYERS = (r"features_extractor", r"\b(mu|action_net)\.\d")
_RL_GAMES = re.compile(r"a2c_network|rl_games[./\\]algos_torch|^outputs: mu log_std value\b", re.M)
_CLEANRL_LAYERS = (r"\bfc_mean\b", r"\bfc_logstd\b")
_DEVIATION = re.compile(r"log_?std|sigma")


@dataclass(frozen=True)
class Signs:
    """What a network shows of its origin."""

    names: str = ""
    """Those of its weights, parts and outputs, and of the files that it was traced from."""
    ending: Literal["tanh", "linear"] | None = None
    """The last operation before its first output."""
    paired: bool = False
    """Whether a second output has the first one's shape, as a deviation beside a mean has."""
    bounds: tuple[Any, Any] | None = None
    """From CleanRL's `action_scale` and `action_bias`."""

    def has(self, patterns: Sequence[str]) -> bool:
        return all(re.search(pattern, self.names) for pattern in patterns)


def has_range(actions: ActionSpec) -> bool:
    return bool(np.abs(actions.low + actions.high).max(initial=0) <= WIDEST)


def interpreted(
    filters: Sequence[Filter | None],
    network: Network,
    head: Head,
    outputs: Outputs | None,
    signs: Callable[[], Signs] | None = None,
) -> NetworkPolicy:
    """`head` is the plainest that fits the outputs. With no `signs`, it is taken to be right."""
    if outputs is not None:
        return assemble(filters, network, _stated_head(head, outputs))
    policy = assemble(filters, network, head)
    if isinstance(head, Chosen) or signs is None:
        return policy
    rivals: Sequence[Outputs] = ("logits",)
    if isinstance(head, Bounded):
        if known := _library_head(head.actions, signs()):
            return assemble(filters, network, known)
        rivals = ("normalized", "pre_tanh") if has_range(head.actions) else ()
        rivals = rivals[_is_unit(head.actions) :]
    others = {f"outputs: {name}": interpreted(filters, network, head, name) for name in rivals}
    return replace(policy, rivals=others)


def _stated_head(plain: Head, outputs: Outputs) -> Head:
    if isinstance(plain, Bounded):
        if outputs == "actions":
            return plain
        if outputs in ("normalized", "pre_tanh"):
            return _stretched(plain.actions, outputs == "pre_tanh", f"With `outputs: {outputs}`")
        fitting = "actions, normalized or pre_tanh"
    elif isinstance(plain, Chosen):
        if outputs == "actions":
            return plain
        fitting = "actions"
    else:
        if outputs in ("logits", "q_values"):
            return sampling(plain) if outputs == "logits" else plain
        fitting = "logits or q_values"
    raise InputError(
        f"`outputs: {outputs}` does not fit the policy's outputs and the source's actions. "
        f"They allow {fitting}."
    )


def _library_head(actions: ActionSpec, signs: Signs) -> Head | None:
    """What the library does after the network, which its way of exporting leaves out."""
    if _SB3.search(signs.names) or signs.has(_SB3_LAYERS):
        if signs.ending == "tanh":
            return _stretched(actions, False, "In Stable-Baselines3's actors")
        return Bounded(actions)
    if _RL_GAMES.search(signs.names):
        if not has_range(actions):
            raise InputError(
                "rl_games clamps this network's outputs to ±1 and scales them to its own bounds, "
                "unless it was trained with `clip_actions: False`. The file tells neither, and "
                "the source declares wide bounds or none. Set `outputs: normalized` with "
                "`bounds: [LOW, HIGH]`, or else `outputs: actions`."
            )
        return Bounded(actions, stretch=True)
    if signs.paired and signs.ending == "linear" and (signs.bounds or signs.has(_CLEANRL_LAYERS)):
        own = within(actions, *signs.bounds) if signs.bounds else actions
        return _stretched(own, True, "In CleanRL's SAC")
    # Beside a single action, a value has the same shape.
    is_mean = signs.paired and (actions.size > 1 or _DEVIATION.search(signs.names))
    if is_mean and not (signs.ending == "tanh" and _is_unit(actions)):
        raise InputError(
            "The policy seems to give a mean and a deviation, and libraries differ in how they "
            "make actions of these. Set `outputs` to `actions` if the first is sent as it is, "
            "`normalized` if ±1 stand for the bounds, or `pre_tanh` if it goes through tanh first."
        )
    return None


def _stretched(actions: ActionSpec, squash: bool, where: str) -> Bounded:
    if not np.isfinite(actions.low + actions.high).all():
        raise InputError(
            f"{where}, ±1 stand for the actions' bounds, which the source does not tell. "
            "Give those that the policy was trained with, as `bounds: [LOW, HIGH]`."
        )
    return Bounded(actions, squash, stretch=True)


def _is_unit(actions: ActionSpec) -> bool:
    return set(actions.low) == {-1} and set(actions.high) == {1}
