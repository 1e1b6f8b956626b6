"""From the target's episodes so far to the affine map with the lowest loss, in any family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median_low

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate, action_map, as_taken
from tail_dist.methods.learned.moves import (
    Move,
    channel_moves,
    local_search,
    nearest_wiring,
    twins_in_order,
    twins_mirrored,
)
from tail_dist.methods.learned.objective import SAMPLE_STEPS, Objective
from tail_dist.methods.learned.rare import with_rare_rows, without_leaks
from tail_dist.methods.learned.solver import solve
from tail_dist.methods.learned.starts import Matcher, nearby_orders
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

REPLAYS = 4
MOST_DENSE_WEIGHTS = 2500
EXPLAINED = 0.15
"""A misfit that needs no better explanation."""


def search(
    source: Source, episodes: Sequence[Episode], rng: np.random.Generator
) -> list[Candidate]:
    """The best channel map and the best dense one, from first guesses."""
    # From the episodes' starts, where replays still keep pace. One long tumble must not lead.
    length = min(1000 // len(episodes), median_low(each.steps for each in episodes))
    episodes = [each.head(max(25, length)) for each in episodes[:100]]
    model, spec, width = source.dynamics, source.actions, episodes[0].observations.shape[1]
    objective = Objective(model, Transitions.of(episodes, spec).thinned(SAMPLE_STEPS))
    families = (True, False)[: 1 + (len(model.smooth) * width <= MOST_DENSE_WEIGHTS)]

    @cache
    def replayed(order: tuple[float, ...]) -> tuple[Sequence[Episode], Sequence[Episode]]:
        taken = as_taken(episodes, action_map(np.reshape(order, (spec.size, -1)), spec))
        return source.replay([each.actions for each in taken for _ in range(REPLAYS)], rng), taken

    def matcher_under(order: np.ndarray, by_channel: bool) -> Matcher:
        return Matcher(*replayed(tuple(order.flat)), spec, by_channel)

    matchers = [matcher_under(np.eye(spec.size), by_channel) for by_channel in families]
    # Few channels have many local optima, and quick fits.
    count = int(np.clip(80 // len(model.smooth), 3, 12))
    fields = [each.guesses(count, rng) for each in matchers]
    if len(model.mean) == width:
        same = np.eye(width)
        fields[0].append(Candidate(AffineMap(same, np.zeros(width)), same != 0, np.eye(spec.size)))
    leads = _crossed(objective, [_halving(objective, field) for field in fields])
    best = min(leads, key=objective)
    if objective.misfit(best) < EXPLAINED and (best is leads[0] or not _is_sparse(objective, best)):
        return leads

    def moves(candidate: Candidate) -> Iterator[Move]:
        yield from channel_moves(objective, candidate)
        for change in nearby_orders(np.eye(spec.size), spec):
            yield partial(_reordered, change)

    for at, matcher in enumerate(matchers):
        field = matcher.guesses_with_actions(count, rng)
        # Replays under the wrong order mislead where joints are alike, so each order gets its own.
        for order in np.unique([each.order for each in field if each.is_reordered], axis=0):
            guesses = matcher_under(order, matcher.by_channel).guesses(1, rng)
            field += [replace(each, order=order) for each in guesses]
        # A close second goes on too, or a mirror image could win for being found more exactly.
        first, second = sorted([leads[at], _halving(objective, field)], key=objective)
        starts = [first, second][: 1 + is_close(objective, second, first)]
        leads[at] = min((local_search(objective, each, moves) for each in starts), key=objective)
        if objective.misfit(leads[at]) < EXPLAINED:
            break
    return _crossed(objective, leads)


def refit(source: Source, objective: Objective, leads: Sequence[Candidate]) -> list[Candidate]:
    """Each family's lead, brought up to date with all the steps."""
    sample, (wiring, *dense) = objective.sample(), leads
    fit = partial(fitted, source, objective)
    if dense:
        starts = [dense[0], *without_leaks(objective, dense[0])]
        best = fit(min((fit(each, 5) for each in starts), key=objective), 12)
        best = min(
            [best, *(fit(each, 3) for each in twins_mirrored(objective, best))], key=objective
        )
        wiring, best = _crossed(sample, [wiring, best])
        dense = [with_rare_rows(objective, best)]
        if not is_close(sample, wiring, best):
            return [wiring, *dense]
    wiring = fit(wiring, 8)
    twins = twins_in_order(objective, source.usual_states, wiring)
    found = _halving(sample, [wiring, *twins]) if twins else wiring
    found = local_search(sample, found, partial(channel_moves, sample))
    return [with_rare_rows(objective, min(wiring, fit(found, 4), key=objective)), *dense]


def fitted(source: Source, objective: Objective, start: Candidate, rounds: int) -> Candidate:
    """With a gain for each action that has a size."""
    return solve(objective, start, rounds, gains=not source.actions.is_discrete).candidate


def _halving(objective: Objective, field: Sequence[Candidate]) -> Candidate:
    """Successive halving: fit all a little, and the better ones more."""
    for rounds, keep in ((1, max(2, len(field) // 2)), (2, 2), (5, 1)):
        solved = sorted(
            (solve(objective, each, rounds) for each in field), key=lambda each: each.loss
        )
        # A symmetric body's mirror image often leads at first, so each action order gets a place.
        leaders = {(each.candidate.order + 0).tobytes(): each for each in solved[::-1]}.values()
        solved.sort(key=lambda each: not any(each is leader for leader in leaders))
        field = [each.candidate for each in solved[:keep]]
    return field[0]


def _crossed(objective: Objective, leads: list[Candidate]) -> list[Candidate]:
    """Each family's lead is a start for the other's."""
    if len(leads) < 2:
        return leads
    wiring, dense = leads
    wiring = min(
        wiring, solve(objective, nearest_wiring(objective, dense), 2).candidate, key=objective
    )
    if objective(freed := replace(wiring, free=dense.free)) < objective(dense):
        dense = solve(objective, freed, 3).candidate
    return [wiring, dense]


def is_close(objective: Objective, candidate: Candidate, leader: Candidate) -> bool:
    """Whether a few moves might bring it level: within a nat a step and channel.

    The prices stay out of it. In few steps, a dense map's would excuse any channel map.
    """
    nats = objective.spans[0].worth * len(objective.smooth)
    return objective(candidate) - candidate.price < objective(leader) - leader.price + nats


def _is_sparse(objective: Objective, dense: Candidate) -> bool:
    """Whether most rows draw on one channel, as when a mix stands in for exchanged actions."""
    shares = (dense.affine.weight @ objective.standard.colour)[objective.smooth] ** 2
    return bool(np.mean(shares.max(axis=1) > 0.95 * shares.sum(axis=1)) > 0.5)


def _reordered(change: np.ndarray, candidate: Candidate) -> Candidate:
    return replace(candidate, order=change @ candidate.order)
