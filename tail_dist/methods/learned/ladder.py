"""The ladder of affine families: the simplest that held-out steps rate as well as the best."""

from dataclasses import dataclass, replace

import numpy as np

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate, fit
from tail_dist.methods.learned.flags import with_flags, without_jumps
from tail_dist.methods.learned.frames import Frame, moving
from tail_dist.methods.learned.search import Lead
from tail_dist.methods.learned.sparse import with_sparse, without_flukes
from tail_dist.methods.learned.twins import with_twins_in_order
from tail_dist.methods.learned.uncertainty import standard_errors
from tail_dist.methods.learned.wiring import keeps_places, least_changed, nearest_wiring, rewire
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.likelihood import strain
from tail_dist.methods.source.transitions import Transitions

MOST_STEPS = 3000
"""More steps than these, drawn at random, would slow a fit and not change it."""
STRETCH = 20
"""Steps are held out in stretches, since neighbours are nearly copies of each other."""
MOST_REPEATS = 6
NEAR = 0.03
"""Within this many deviations of a plain copy, the model's own errors could explain the rest."""


@dataclass(frozen=True)
class Ladder:
    source: Source
    steps: Transitions
    train: Transitions
    held_out: Transitions
    unthinned: Transitions
    """For where every step counts: sparse channels, and a dense map's last fit."""

    @classmethod
    def of(cls, source: Source, steps: Transitions) -> "Ladder":
        steps = _without_repeats(steps.thinned(10 * MOST_STEPS))
        stretch = max(1, min(STRETCH, len(steps) // 16))
        held = np.arange(len(steps)) // stretch % 4 == 2
        if held.sum() < 8:
            return cls(source, steps, steps, steps, steps)
        train, held_out = (steps.take(rows).thinned(MOST_STEPS) for rows in (~held, held))
        return cls(source, steps.thinned(MOST_STEPS), train, held_out, steps)

    def climb(self, lead: Lead) -> tuple[Lead, Candidate]:
        """Fit each family. Gives the lead brought up to date, and the map chosen."""
        model, train, actions = self.source.dynamics, self.train, self.source.actions
        gains = None if actions.is_discrete else np.ones(actions.size)
        wiring, dense = fit(model, train, replace(lead.wiring, gains=gains), 6), lead.dense
        wiring = with_twins_in_order(self.source, self.steps, wiring)
        if dense is not None:
            dense = replace(self.tamed(dense), gains=gains)
            # Flags are told apart by the states, and the states are fitted given the flags.
            for _ in range(2):
                dense = without_jumps(model, self.steps, self.completed(dense))
                dense = fit(model, train, dense, 7)
            wiring = self.best(wiring, fit(model, train, nearest_wiring(model, train, dense), 4))
        if dense is None or self.loss(wiring) < self.loss(dense) + 1:
            wiring = least_changed(model, train, rewire(model, train, self.completed(wiring)))
        if dense is not None and self.loss(wiring) < self.loss(dense) + 0.3:
            dense = self.best(dense, fit(model, train, replace(wiring, free=None), 8))
        chosen = wiring if dense is None or self.suffices(wiring, dense, 0.5) else dense
        chosen = self.simplified(self.completed(chosen))
        return Lead(lead.reading, wiring, dense), chosen

    def completed(self, candidate: Candidate) -> Candidate:
        """With every row that a fit leaves alone set anew: constants, flags, sparse channels."""
        model = self.source.dynamics
        rows = np.setdiff1d(np.arange(len(model.rest)), model.smooth)
        blank = np.zeros((len(rows), self.steps.before.shape[1]))
        candidate = candidate.with_rows(rows, AffineMap(blank, model.rest.numpy()[rows]))
        return with_sparse(model, self.unthinned, with_flags(model, self.steps, candidate))

    def loss(self, candidate: Candidate) -> float:
        return candidate.surprise(self.source.dynamics, self.held_out)

    def best(self, *candidates: Candidate) -> Candidate:
        return min(candidates, key=self.loss)

    def distance(self, one: Candidate, other: Candidate) -> float:
        """The median over channels of the root mean square difference, in deviations."""
        difference = one.affine(self.steps.after) - other.affine(self.steps.after)
        return float(np.median(np.sqrt(np.mean(difference**2, axis=0)) / self.source.spread[1]))

    def suffices(self, simple: Candidate, rich: Candidate, nats: float) -> bool:
        """Whether the simpler map explains held-out steps to within `nats` a step.

        Where the physics differ a little, a richer map bends to hide some of that and scores
        better for being wrong. So the more it leaves unexplained, the more it has to win by.
        """
        model = self.source.dynamics
        allowance = nats * (1 / len(model.smooth) + 0.04)
        if self.distance(simple, rich) < 0.06:
            allowance += min(0.4, 3 * strain(model, rich.affine, self.held_out))
        return self.loss(simple) - self.loss(rich) < allowance

    def tamed(self, dense: Candidate) -> Candidate:
        """A direction that hardly moved may have huge weights, and new steps may move it."""
        model, seen = self.source.dynamics, self.train.observations
        margin = 2 * model.deviation.numpy()
        outputs = dense.affine(seen).clip(model.low.numpy() - margin, model.high.numpy() + margin)
        return replace(dense, affine=Frame.whitening(seen).regress(seen, outputs))

    def simplified(self, candidate: Candidate) -> Candidate:
        """Leave exactly as they are, up to sign, all the channels that the steps allow."""
        model, seen = self.source.dynamics, self.steps.observations
        copies, distances = self._nearest_copies(candidate)
        bent = 0.1 * (strain(model, candidate.affine, self.held_out) > 0.05)
        errors = standard_errors(self.source, self.train, candidate)
        reach = self._beyond_chance(candidate, copies) / (
            NEAR + bent + 3 * errors.value.clip(max=0.1)
        )
        reach[np.isinf(distances)] = np.inf
        # One channel of many can be near a copy by chance. Only a pattern is worth a bold guess.
        if np.mean(reach < 1) < 0.3:
            reach = distances / (NEAR / 3)
        choices = {tuple(reach < share): None for share in (1, 0.3) if (reach < share).any()}
        attempts = (
            attempt
            for rows in choices
            for attempt in self._with_copies(candidate, copies, np.array(rows))
            if self.suffices(fit(model, self.train, attempt, 3), candidate, 0.25)
        )
        if (negligible := distances < NEAR / 3).any():
            otherwise = self._with_copies(candidate, copies, negligible)[-1]
        else:
            otherwise = candidate
        simple = next(attempts, otherwise)
        if isinstance(simple.transform, AffineMap):
            # Weights on directions that hardly move need every step, and settle slowly.
            simple = fit(model, self.unthinned.thinned(2 * MOST_STEPS), simple, 20)
            simple = without_flukes(model, self.unthinned, simple)
        else:
            simple = fit(model, self.steps, simple, 5)
        simple = self._without_chance_offsets(simple, errors.offset)
        # A channel that has not moved, and reads what it should, is presumed healthy.
        idle = ~moving(simple.affine(seen)) & (distances < NEAR)
        return _frozen(simple, np.flatnonzero(idle), copies)

    def _without_chance_offsets(self, candidate: Candidate, errors: np.ndarray) -> Candidate:
        """Where only scattered resets fix a zero, and it may be where it was, leave it there."""
        weight, bias = candidate.affine.weight, candidate.affine.bias
        is_chance = (errors > NEAR * self.source.spread[1]) & (np.abs(bias) < 3 * errors)
        return replace(candidate, affine=AffineMap(weight, np.where(is_chance, 0, bias)))

    def _nearest_copies(self, candidate: Candidate) -> tuple[AffineMap, np.ndarray]:
        """For each row, the plain copy of a channel that is nearest to it, and how near."""
        seen, weight = self.steps.observations, candidate.affine.weight
        outputs, rows = candidate.affine(seen), np.arange(len(weight))
        in_place = np.minimum(rows, seen.shape[1] - 1)
        index = np.where(
            moving(outputs), np.abs(weight * seen.std(axis=0)).argmax(axis=1), in_place
        )
        sign = np.where(weight[rows, index] < 0, -1.0, 1.0)
        copies = AffineMap(np.eye(seen.shape[1])[index] * sign[:, None], np.zeros(len(weight)))
        distances = np.sqrt(np.mean((copies(seen) - outputs) ** 2, axis=0)) / self.source.spread[1]
        # Where most channels changed places, nothing says that a silent one kept its own.
        is_placed = moving(outputs) | keeps_places(candidate, self.steps)
        return copies, np.where(is_placed, distances, np.inf)

    def _beyond_chance(self, candidate: Candidate, copies: AffineMap) -> np.ndarray:
        """Each row's distance from its copy, less the offset that a few resets could fake.

        Only resets fix the zero of a position that the dynamics ignore.
        """
        model, seen = self.source.dynamics, self.steps.observations
        difference = (copies(seen) - candidate.affine(seen)) / self.source.spread[1]
        scatter = np.zeros(len(model.mean))
        scatter[model.smooth] = model.first_deviation * model.deviation[model.smooth]
        chance = 3 * scatter / self.source.spread[1] / np.sqrt(len(self.steps.firsts))
        offset = np.abs(difference.mean(axis=0)) - chance.clip(max=0.3)
        return np.hypot(difference.std(axis=0), offset.clip(min=0))

    def _with_copies(
        self, candidate: Candidate, copies: AffineMap, rows: np.ndarray
    ) -> list[Candidate]:
        if candidate.free is not None:
            return [_frozen(candidate, np.flatnonzero(rows), copies)]
        # The channels left may mix among themselves alone, or draw on the others too.
        attempts = []
        seen = self.steps.observations
        for columns in (~copies.weight[rows].any(axis=0), np.ones(seen.shape[1], dtype=bool)):
            weight = candidate.affine.weight * columns
            bias = candidate.affine.bias + (candidate.affine.weight - weight) @ seen.mean(axis=0)
            free = np.tile(columns, (len(rows), 1))
            sparse = Candidate(AffineMap(weight, bias), free, candidate.gains)
            attempts.append(_frozen(sparse, np.flatnonzero(rows), copies))
        return attempts


def _without_repeats(steps: Transitions) -> Transitions:
    """Thin out long stays in one spot, which repeat one error of the model many times over."""
    place = Frame.standardising(steps.observations)(steps.before)
    cells = np.hstack([place / 0.2, steps.actions / 0.5]).round()
    cell = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    chance = MOST_REPEATS / np.bincount(cell)[cell]
    return steps.take(np.random.default_rng(0).random(len(steps)) < chance)


def _frozen(candidate: Candidate, rows: np.ndarray, copies: AffineMap) -> Candidate:
    candidate = candidate.with_rows(rows, AffineMap(copies.weight[rows], copies.bias[rows]))
    if candidate.free is not None:
        candidate.free[rows] = False
    return candidate
