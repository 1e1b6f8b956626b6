"""The checks on how a policy behaved. Each gives its share of the way to failure, and a reason."""

from collections.abc import Callable, Sequence

from tail_dist.episodes import Episode
from tail_dist.methods.verify.behaviour import NullDistribution

TOLERATED_GAP = 0.06
"""How far from the source's episodes towards random ones a restored policy may be."""
TOLERATED_LIFETIME = 0.12


Finding = tuple[float, str | None]
Check = Callable[[NullDistribution, Sequence[Episode], bool], Finding]
"""Of mapped episodes, and whether the fit is tight enough to excuse an unlucky one."""


def distance(null: NullDistribution, episodes: Sequence[Episode], is_tight: bool) -> Finding:
    measured = null.distance(episodes)
    span = max(null.random - measured.usual, measured.usual, 0.1)
    gap = max(0.0, (measured.value - measured.usual) / span)
    bound = measured.bound(0.999 if is_tight else 0.95) + (1 + is_tight) * TOLERATED_GAP * span
    reason = (
        "The policy does not behave as in the source: its episodes are "
        f"{gap:.0%} of the way to those of random actions."
    )
    return gap, reason if measured.value > bound else None


def lifetime(null: NullDistribution, episodes: Sequence[Episode], is_tight: bool) -> Finding:
    measured, quantile = null.lifetime(episodes), 0.999 if is_tight else 0.95
    slack = (1 + is_tight) * TOLERATED_LIFETIME * measured.usual
    low = min(measured.bound(1 - quantile), measured.usual - slack)
    if low <= measured.value <= max(measured.bound(quantile), measured.usual + slack):
        return 0.0, None
    reason = f"Episodes last {measured.value:.0f} steps, and {measured.usual:.0f} in the source."
    # Where the task is to finish soon, a policy that wanders takes as long as random actions do.
    if measured.usual < min(measured.value, null.random_length / 1.5):
        return (measured.value - measured.usual) / (null.random_length - measured.usual), reason
    return 1 - min(measured.value / measured.usual, 1), reason


def falls(null: NullDistribution, episodes: Sequence[Episode], is_tight: bool) -> Finding:
    if not (fallen := [episode.steps for episode in episodes if null.is_fall(episode)]):
        return 0.0, None
    return 0.0, (
        f"{len(fallen)} of {len(episodes)} episodes ended in a fall or were cut before one, after "
        f"as few as {min(fallen)} steps. In the source, none does."
    )


CHECKS: tuple[Check, ...] = (distance, lifetime, falls)
