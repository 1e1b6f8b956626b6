"""The best map so far, with how far it can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, NeuralMap, Transform
from tail_dist.methods.learned.anchors import anchors_of
from tail_dist.methods.learned.candidate import Candidate, action_map, as_taken
from tail_dist.methods.learned.neural import fit_network, may_be_bent
from tail_dist.methods.learned.objective import Objective, misfit
from tail_dist.methods.learned.paired import Pairs
from tail_dist.methods.learned.search import fitted, refit, search
from tail_dist.methods.learned.selection import NEAR, select
from tail_dist.methods.learned.uncertainty import (
    UNDETERMINED,
    Uncertainty,
    out_of_reach,
    uncertainty,
)
from tail_dist.methods.learned.whitening import moving, regression, standardising
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions

FIT_STEPS = 3000
BENT = 0.6
"""A misfit above which a network is worth a try."""
MOST_REPEATS = 6


@dataclass(frozen=True, eq=False)
class Estimate:
    transform: Transform
    actions: ActionMap | None = None
    misfit: float = np.inf
    uncertainty: Uncertainty | None = None

    @property
    def undetermined(self) -> np.ndarray:
        return self.uncertainty.open_channels() if self.uncertainty else np.zeros(0, dtype=int)

    @property
    def unsettled(self) -> np.ndarray:
        """Those of the undetermined channels that more trials may settle."""
        return self.uncertainty.open_channels(False) if self.uncertainty else self.undetermined

    @property
    def unfed(self) -> np.ndarray:
        """The source channels that the map holds constant."""
        if not isinstance(self.transform, ChannelMap | AffineMap):
            return np.zeros(0, dtype=int)
        return np.flatnonzero(~self.transform.as_affine().weight.any(axis=1))

    @property
    def form(self) -> list[object]:
        """Equal for maps that differ in their numbers alone."""
        ours, actions = self.transform, self.actions
        parts = [] if actions is None else [actions.index, actions.sign]
        if isinstance(ours, ChannelMap):
            parts += [np.sign(ours.as_affine().weight), ours.untouched]
        elif isinstance(ours, AffineMap):
            parts.append(ours.weight != 0)
        return [type(ours), *(np.asarray(part).tolist() for part in parts)]


class Estimator:
    """Keeps each family's best map between calls, so that new episodes only refine them."""

    def __init__(self, source: Source, rng: np.random.Generator) -> None:
        self.source, self.rng = source, rng
        self._leads: list[Candidate] = []
        self._network: NeuralMap | None = None
        self._networks_left = 3

    def __call__(
        self, episodes: Sequence[Episode], *, afresh: bool = False, may_bend: bool = False
    ) -> Estimate:
        """`afresh` repeats the global search too. `may_bend` lets a network compete."""
        source = self.source
        if source.is_repeatable and (estimate := self.paired(episodes)):
            return estimate
        model, steps = source.dynamics, _without_repeats(Transitions.of(episodes, source.actions))
        source.problem.reporter.phase("Fitting the map")
        if not (len(model.smooth) and moving(steps.observations).any()):
            pairs = Pairs(source, episodes)
            return Estimate(regression(pairs.shown, pairs.states))
        objective = Objective(model, steps.in_stretches(FIT_STEPS), stretches=True)
        fields = [self._leads] if self._leads else []
        fields += [search(source, episodes, self.rng)] if afresh or not fields else []
        fits = (refit(source, objective, each) for each in fields)
        self._leads = min(fits, key=lambda leads: min(map(objective, leads)))
        chosen = select(source, objective, self._leads)
        actions = action_map(chosen.order, source.actions)
        if may_bend and self._networks_left and objective.misfit(chosen) > BENT:
            self._bend(objective, steps, chosen)
        if self._network is not None:
            return Estimate(self._network, actions, _misfit(objective, chosen, self._network))
        # Replays hold for one order of the actions, so they join only once that is chosen.
        if anchors := anchors_of(source, as_taken(episodes, actions), chosen):
            objective = Objective(model, objective.steps, stretches=True, anchors=anchors)
            chosen = fitted(source, objective, chosen, 12)
        errors, bias = uncertainty(source, objective, chosen), chosen.affine.bias
        # Where only scattered resets fix a zero, and it may be where it was, it stays there.
        is_chance = (errors.offset > NEAR * source.spread[1]) & (np.abs(bias) < 3 * errors.offset)
        is_chance |= _is_unconfirmed(source, chosen.affine, episodes)
        affine = AffineMap(chosen.affine.weight, np.where(is_chance, 0, bias))
        return Estimate(_simplest_form(affine), actions, objective.misfit(chosen), errors)

    def paired(self, episodes: Sequence[Episode]) -> Estimate | None:
        self.source.problem.reporter.phase("Fitting the map")
        pairs = Pairs(self.source, episodes)
        if (exact := pairs.exact_map()) is None:
            return Estimate(network, None, 0) if (network := pairs.network()) else None
        unseen = out_of_reach(self.source, exact, pairs.shown)
        return Estimate(_simplest_form(exact), None, 0, Uncertainty(unseen, 0 * unseen, 0 * unseen))

    def _bend(self, objective: Objective, steps: Transitions, affine: Candidate) -> None:
        """A network can hide a little of any fault, so on held-out steps it must remove much."""
        if not may_be_bent(objective, affine):
            return
        is_held = np.arange(len(steps)) // max(1, min(20, len(steps) // 16)) % 4 == 0
        model = self.source.dynamics
        train, held_out = (
            Objective(model, steps.take(rows).thinned(FIT_STEPS)) for rows in (~is_held, is_held)
        )
        network = fit_network(train, affine, self._network or affine.affine)
        assert isinstance(network, NeuralMap)
        if _misfit(held_out, affine, network) < 0.7 * held_out.misfit(affine):
            self._network, self._networks_left = network, self._networks_left - 1
        else:
            self._networks_left = 0


def _is_unconfirmed(source: Source, affine: AffineMap, episodes: Sequence[Episode]) -> np.ndarray:
    """(channels,) mere copies with a slight offset that the first observations do not call for.

    A model leans a little on a position that the dynamics ignore, and so feigns to know its zero.
    """
    ours = np.stack([each.observations[0] for each in source.reference])
    theirs = np.stack([each.observations[0] for each in episodes]) @ affine.weight.T
    error = ours.std(axis=0) * np.sqrt(1 / len(ours) + 1 / len(theirs))
    is_copy = np.abs(np.abs(affine.weight).sum(axis=1) - 1) < NEAR
    is_slight = np.abs(affine.bias) < UNDETERMINED * source.spread[1]
    return is_copy & is_slight & (np.abs(theirs.mean(axis=0) - ours.mean(axis=0)) < 3 * error)


def _misfit(objective: Objective, candidate: Candidate, network: NeuralMap) -> float:
    model, steps = objective.model, objective.steps
    before, after = (model.states(network(each)) for each in (steps.before, steps.after))
    return misfit(model, before, objective.mapped(candidate, objective.point(candidate))[1], after)


def _without_repeats(steps: Transitions) -> Transitions:
    """Thin out long stays in one spot, which repeat one error of the model many times over."""
    steps = steps.in_stretches(10 * FIT_STEPS)
    place = standardising(steps.observations)(steps.before)
    cells = np.hstack([place / 0.2, steps.actions / 0.5]).round()
    cell = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    # A stretch is kept or dropped whole, with the mean of its steps' chances.
    luck = np.random.default_rng(0).random(steps.stretch.max() + 1)[steps.stretch]
    margins = np.bincount(steps.stretch, MOST_REPEATS / np.bincount(cell)[cell] - luck)
    return steps.take(margins[steps.stretch] > 0)


def _simplest_form(affine: AffineMap) -> AffineMap | ChannelMap:
    """The same map, as a channel map if no row draws on more than one channel."""
    if np.count_nonzero(affine.weight, axis=1).max() > 1:
        return affine
    index = np.abs(affine.weight).argmax(axis=1)
    return ChannelMap(index, affine.weight.sum(axis=1), affine.bias, affine.weight.shape[1])
