"""Policies that are the user's own code: functions, and objects with `predict`."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.policies.blame import blamed
from tail_dist.policies.heads import Head
from tail_dist.policies.network import CopyPerEpisode, Network
from tail_dist.policies.probing import Feed, batched_if_possible, failure, feeds, first_that_runs
from tail_dist.policies.seeding import seeded
from tail_dist.policies.stated import Outputs

_KEYWORDS = ("state", "episode_start", "deterministic")


@dataclass(frozen=True, eq=False)
class UserCode:
    owner: Any
    """An object with `predict`, or a function."""
    feed: Feed
    keywords: tuple[str, ...]
    """Which of the keywords of Stable-Baselines3's `predict` it takes."""

    def __call__(
        self, channels: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        offered = {"state": state, "deterministic": rng is None}
        if "episode_start" in self.keywords:
            offered["episode_start"] = np.full(len(channels), state is None)
        try:
            with seeded(rng):
                keywords = {name: offered[name] for name in self.keywords}
                result = _entry_point(self.owner)(self.feed(channels), **keywords)
            is_pair = isinstance(result, tuple) and len(result) == 2
            gives_state = hasattr(self.owner, "predict") or "state" in self.keywords
            has_state = is_pair and (gives_state or result[1] is None)
            actions, state = result if has_state else (result, None)
            if hasattr(actions, "detach"):
                actions = actions.detach().cpu()
            outputs = np.asarray(actions).reshape(len(channels), -1)
        except Exception as error:
            raise failure(self.feed.layout, error) from error
        return outputs, state if "state" in self.keywords else None

    def fresh(self) -> "UserCode":
        with blamed("The policy has reset(), so each episode needs a reset copy, which failed"):
            owner = copy.deepcopy(self.owner)
            getattr(owner, "__self__", owner).reset()
        return replace(self, owner=owner)


def from_code(
    owner: Any, inputs: ObservationLayout, actions: ActionSpec, outputs: Outputs = "actions"
) -> tuple[Network, Head]:
    keywords = _keywords(owner)
    candidates: list[Network] = [UserCode(owner, feed, keywords) for feed in feeds(inputs)]
    if takes_no_arguments(getattr(getattr(owner, "__self__", owner), "reset", None)):
        candidates = [CopyPerEpisode(candidate) for candidate in candidates]
    network, head = first_that_runs(candidates, inputs.size, actions, outputs)
    unbatched = None
    if isinstance(network, UserCode):
        unbatched = replace(network, feed=network.feed.unbatched)
    return batched_if_possible(network, inputs.size, unbatched), head


def takes_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except (TypeError, ValueError):
        return False
    return True


def _entry_point(owner: Any) -> Callable[..., Any]:
    return getattr(owner, "predict", owner)


def _keywords(owner: Any) -> tuple[str, ...]:
    try:
        # The first takes the observation, even if it is called `state`.
        _, *others = inspect.signature(_entry_point(owner)).parameters.values()
    except ValueError:  # It has none, or is compiled.
        return ()
    if any(other.kind is other.VAR_KEYWORD for other in others) and hasattr(owner, "predict"):
        return _KEYWORDS
    return tuple(other.name for other in others if other.name in _KEYWORDS)
