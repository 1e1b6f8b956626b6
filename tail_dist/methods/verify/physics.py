"""Do the mapped steps obey the source's dynamics?

Episodes can look right behind a wrong map. What each action did cannot.
"""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import Transform
from tail_dist.methods.identify.paired import Pairs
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
    still = np.ptp(np.concatenate([each.observations for each in episodes]), axis=0)
    longest = max(episode.steps for episode in episodes)
    deviation = source.spread[1]
    moves = [
        np.ptp(episode.head(longest).observations, axis=0) > 0.05 * deviation
        for episode in source.reference
    ]
    return tuple(
        np.flatnonzero((still < 1e-3 * deviation) & (np.mean(moves, axis=0) > 0.9)).tolist()
    )
