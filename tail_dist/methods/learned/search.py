"""From the target's episodes so far to the affine map with the lowest loss, in any family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.moves import (
    Move,
    channel_moves,
    local_search,
    nearest_wiring,
    twins_in_order,
)
from tail_dist.methods.learned.objective import Candidate, Objective
from tail_dist.methods.learned.rare import with_rare_rows, without_leaks
from tail_dist.methods.learned.solver import solve
from tail_dist.methods.learned.starts import Matcher, nearby_orders
from tail_dist.methods.learned.uncertainty import standard_errors
from tail_dist.methods.learned.whitening import moving
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

REPLAYS = 4
SEARCH_STEPS, FIT_STEPS = 400, 3000
MOST_DENSE_WEIGHTS = 2500
EXPLAINED = 0.15
"""A misfit that needs no better explanation."""
NEAR = 0.03
"""In deviations: what the model's own errors can move a channel by."""


def search(
    source: Source, episodes: Sequence[Episode], rng: np.random.Generator
) -> list[Candidate]:
    """The best channel map and the best dense one, from first guesses."""
    # From the episodes' starts, where replays still keep pace.
    episodes = [each.head(max(25, 1000 // len(episodes))) for each in episodes[:100]]
    model, spec, width = source.dynamics, source.actions, episodes[0].observations.shape[1]
    objective = Objective(model, Transitions.of(episodes, spec).thinned(SEARCH_STEPS))
    replays = source.replay([each.actions for each in episodes for _ in range(REPLAYS)], rng)
    families = (True, False)[: 1 + (len(model.smooth) * width <= MOST_DENSE_WEIGHTS)]
    matchers = [Matcher(replays, episodes, spec, by_channel) for by_channel in families]
    # Few channels have many local optima, and quick fits.
    count = int(np.clip(80 // len(model.smooth), 3, 12))
    fields = [each.guesses(count, rng) for each in matchers]
    if len(model.mean) == width:
        same = np.eye(width)
        fields[0].append(Candidate(AffineMap(same, np.zeros(width)), same != 0, np.eye(spec.size)))
    leads = _crossed(objective, [_halving(objective, field) for field in fields])
    if objective.misfit(min(leads, key=objective)) < EXPLAINED:
        return leads

    def moves(candidate: Candidate) -> Iterator[Move]:
        yield from channel_moves(objective, candidate)
        for change in nearby_orders(np.eye(spec.size), spec):
            yield partial(_reordered, change)

    for at, matcher in enumerate(matchers):
        rival = _halving(objective, matcher.guesses_with_actions(count, rng))
        leads[at] = local_search(objective, min(leads[at], rival, key=objective), moves)
        if objective.misfit(leads[at]) < EXPLAINED:
            break
    return _crossed(objective, leads)


def refit(
    source: Source, objective: Objective, leads: Sequence[Candidate]
) -> tuple[list[Candidate], Candidate]:
    """Each family's lead, brought up to date with all the steps, and the map that is chosen."""
    fit = partial(solve, objective, gains=not source.actions.is_discrete)
    model = source.dynamics
    sample = Objective(model, objective.steps.thinned(SEARCH_STEPS))
    wiring, *dense = leads
    if dense:
        starts = [dense[0], *without_leaks(objective, dense[0])]
        dense = [fit(min((fit(each, 1).candidate for each in starts), key=objective), 12).candidate]
        wiring, *dense = _crossed(sample, [wiring, *dense])
    leads = [wiring, *(with_rare_rows(objective, each) for each in dense)]
    rivals = leads[1:]
    if not dense or _is_close(sample, wiring, dense[0]):
        wiring = fit(wiring, 8).candidate
        twins = twins_in_order(objective, source.usual_states, wiring)
        found = _halving(sample, [wiring, *twins]) if twins else wiring
        found = local_search(sample, found, partial(channel_moves, sample))
        leads[0] = with_rare_rows(objective, min(wiring, fit(found, 4).candidate, key=objective))
        # What a dense map gains beyond the model's own precision is the model's error.
        is_spare = moving(objective.steps.after) & ~leads[0].affine.weight.any(axis=0)
        is_exact = objective.misfit(leads[0]) * len(model.smooth) < EXPLAINED and not is_spare.any()
        rivals = leads[: 1 if is_exact else None]
    simpler = [
        fit(each, 4).candidate for lead in rivals for each in _pruned(source, objective, lead)
    ]
    best = min(rivals, key=objective)
    surcharge = min(10 * objective.misfit(best), 2) * bool(objective.persistence(best).mean() > 0)
    chosen = min([*simpler, *rivals], key=lambda each: objective(each) + surcharge * each.price)
    return leads, chosen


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


def _is_close(objective: Objective, wiring: Candidate, dense: Candidate) -> bool:
    """Whether a few moves might bring the channel map level: within a nat a step and channel."""
    nats = objective.weight * len(objective.steps) * len(objective.smooth)
    return objective(wiring) < objective(dense) + nats


def _reordered(change: np.ndarray, candidate: Candidate) -> Candidate:
    return replace(candidate, order=change @ candidate.order)


def _pruned(source: Source, objective: Objective, lead: Candidate) -> Iterator[Candidate]:
    """With the rows that are nearly plain copies made exact, by a bold and a careful measure."""
    seen, weight = objective.steps.observations, lead.affine.weight
    outputs, rows = lead.affine(seen), np.arange(len(weight))
    is_fed = moving(outputs)
    index = np.where(is_fed, np.abs(weight * seen.std(axis=0)).argmax(axis=1), rows % seen.shape[1])
    copies = np.eye(seen.shape[1])[index] * np.where(weight[rows, index] < 0, -1, 1)[:, None]
    distances = np.sqrt(np.mean((seen @ copies.T - outputs) ** 2, axis=0)) / source.spread[1]
    # Where most channels changed places, nothing says that a silent one kept its own.
    distances[~is_fed & (np.sum((index == rows) & is_fed) < 0.3 * is_fed.sum())] = np.inf
    reach = distances / (NEAR + 3 * standard_errors(source, objective, lead).value.clip(max=0.1))
    # One row of many can be near a copy by chance. Only a pattern is worth a bold guess.
    reach = reach if np.mean(reach < 1) >= 0.3 else distances / (NEAR / 10)
    for chosen in dict.fromkeys(tuple(reach < bound) for bound in (3, 1, 0.3)):
        if not (is_copy := np.array(chosen)).any():
            continue
        # The rows that are left may mix among their own channels alone, or draw on all.
        for columns in (~copies[is_copy].any(axis=0), True)[: 1 + lead.free.all()]:
            kept = np.where(is_copy[:, None], copies, weight * columns)
            bias = ~is_copy * (outputs.mean(axis=0) - kept @ seen.mean(axis=0))
            yield replace(
                lead, affine=AffineMap(kept, bias), free=lead.free & columns & ~is_copy[:, None]
            )
