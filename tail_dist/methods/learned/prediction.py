"""Do the mapped steps obey the source's dynamics?

Episodes can look right behind a wrong map. What each action did cannot.
"""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import ChannelMap, Transform
from tail_dist.methods.learned.frames import moving
from tail_dist.methods.learned.paired import Pairs
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.likelihood import mapped
from tail_dist.methods.source.transitions import Transitions

MOST_STEPS = 4000
REPLAY_TOLERANCE = 0.15


def prediction_errors(
    source: Source, episodes: Sequence[Episode], after: Transform, before: Transform | None
) -> dict[str, float]:
    """The error of the source's prediction, for its own steps and behind each of two maps.

    A source with no randomness predicts whole episodes, and the error is in deviations. Otherwise
    the model predicts one step, and the error is a share of what a random action moves.
    """
    maps = {"after": after} if before is None else {"before": before, "after": after}
    if source.is_repeatable:
        pairs = Pairs.of(source, episodes)
        errors = {name: float(pairs.misses(each).mean()) for name, each in maps.items()}
        if errors["after"] < REPLAY_TOLERANCE or not len(source.dynamics.smooth):
            return {"source": 0.0} | errors
    model = source.dynamics
    if not len(model.smooth):
        return {}
    own, random, steps = (
        Transitions.of(each, source.actions).thinned(MOST_STEPS)
        for each in (source.reference, source.random, episodes)
    )
    motion = (model.states(random.after) - model.states(random.before)).norm(dim=1).mean()

    def error(transform: Transform, steps: Transitions) -> float:
        return float(model.misses(mapped(model, transform, steps)).norm(dim=1).mean() / motion)

    errors = {name: error(each, steps) for name, each in maps.items()}
    return {"source": error(source.identity, own)} | errors


def dead_channels(source: Source, episodes: Sequence[Episode]) -> tuple[int, ...]:
    """Channels that stand still in mapped episodes, though they move in nearly all the source's."""
    ranges = np.ptp(np.concatenate([each.observations for each in episodes]), axis=0)
    still = ranges < 1e-3 * source.spread[1]
    return tuple(np.flatnonzero(still & _always_moving(source, episodes)).tolist())


def unmatched_rows(source: Source, transform: Transform, episodes: Sequence[Episode]) -> np.ndarray:
    """The sparse channels, if some that move in the target feed nothing and could be theirs."""
    if not isinstance(transform, ChannelMap) or source.is_repeatable:
        return np.zeros(0, dtype=int)
    alive = moving(np.concatenate([each.observations for each in episodes]))
    has_spare = (alive & ~transform.as_affine().weight.any(axis=0)).any()
    return source.dynamics.sparse.numpy() if has_spare else np.zeros(0, dtype=int)


def dead_in_place(source: Source, episodes: Sequence[Episode]) -> tuple[int, ...]:
    """The same with no map, where too few channels move for any wiring to feed them all."""
    if not episodes:
        return ()
    alive = moving(np.concatenate([each.observations for each in episodes]))
    needed = _always_moving(source, episodes)
    return tuple(np.flatnonzero(needed & ~alive).tolist()) if alive.sum() < needed.sum() else ()


def _always_moving(source: Source, episodes: Sequence[Episode]) -> np.ndarray:
    """(channels,) which move in nearly every source episode, within as many steps as these."""
    longest = max(episode.steps for episode in episodes)
    moves = [
        np.ptp(episode.head(longest).observations, axis=0) > 0.05 * source.spread[1]
        for episode in source.reference
    ]
    return np.mean(moves, axis=0) > 0.9
