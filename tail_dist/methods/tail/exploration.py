"""Random actions among the policy's own. The paper allows any behaviour on both sides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.rollout.requests import Drive, Script

LONGEST_HOLD = 8
"""A random action is held for up to this many steps, or the state would only tremble."""
RARE = 0.01
"""The share of the policy's actions, at either end, that counts as outside its range."""


def actions_taken(episodes: Sequence[Episode], declared: ActionSpec) -> ActionSpec:
    """The part of a Box that these episodes use. Declared bounds may be far beyond what is safe."""
    if declared.is_discrete or declared.whole:
        return declared
    actions = np.concatenate([episode.actions for episode in episodes])
    return declared.narrowed_to(np.quantile(actions, [RARE, 1 - RARE], axis=0))


def exploring(
    drive: Drive, share: float, actions: ActionSpec, steps: int, rng: np.random.Generator
) -> Drive | Script:
    """`drive`, with random actions in about `share` of its steps."""
    if not share:
        return drive
    holds = np.repeat(np.arange(steps), rng.integers(1, LONGEST_HOLD + 1, steps))[:steps]
    random = actions.sample(rng, steps)[holds]
    if share == 1:
        return Script(random)
    is_random = (rng.random(steps) < share)[holds]
    return replace(drive, overrides={int(step): random[step] for step in np.flatnonzero(is_random)})
