"""From the target episodes so far to the best map so far."""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, ChannelMap, NeuralMap
from tail_dist.methods.learned.estimate import Estimate, Uncertainty
from tail_dist.methods.learned.frames import moving
from tail_dist.methods.learned.ladder import Ladder
from tail_dist.methods.learned.neural import fit_network, regress_network
from tail_dist.methods.learned.paired import Pairs, exact_map
from tail_dist.methods.learned.search import Lead, Search
from tail_dist.methods.learned.uncertainty import out_of_reach, uncertainty
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.likelihood import misses_persist, strain
from tail_dist.methods.source.transitions import Transitions

BENT = 0.6
"""A strain above which a network is worth a try."""


class Identifier:
    """Keeps its best maps between calls, so each new batch of episodes only refines them."""

    def __init__(self, source: Source, rng: np.random.Generator) -> None:
        self.source, self.rng = source, rng
        self._lead: Lead | None = None
        self._network: NeuralMap | None = None
        self._networks_left = 3
        self._first: list[Episode] = []

    def estimate(
        self, episodes: Sequence[Episode], *, afresh: bool = False, may_bend: bool = False
    ) -> Estimate:
        """`afresh` repeats the global search too. `may_bend` lets a network compete."""
        self.source.problem.reporter.phase("Fitting the map")
        if self.source.is_repeatable and (estimate := self.paired(episodes)):
            return estimate
        model = self.source.dynamics
        self.source.problem.reporter.phase("Fitting the map")
        seen = np.concatenate([episode.observations for episode in episodes])
        if not (len(model.smooth) and moving(seen).any()):
            return Estimate(Pairs.of(self.source, episodes).regression(), strain=np.inf)

        leads = [self._lead] if self._lead else []
        if afresh or not leads:
            leads.append(Search(self.source, episodes, self.rng).run())
        ladders = [
            Ladder.of(self.source, Transitions.of(lead.reading(episodes), self.source.actions))
            for lead in leads
        ]
        climbs = [
            (ladder, *ladder.climb(lead)) for ladder, lead in zip(ladders, leads, strict=True)
        ]
        ladder, self._lead, chosen = min(climbs, key=lambda climb: climb[0].loss(climb[2]))

        unexplained = strain(model, chosen.affine, ladder.held_out)
        if may_bend and self._networks_left and unexplained > BENT:
            steps = Transitions.of(self._lead.reading(episodes), self.source.actions)
            # A network would take weaker motors for a bend, so what the gains explain is none.
            felt = strain(model, chosen.affine, chosen.as_felt(ladder.held_out))
            if felt > BENT and (self._network or misses_persist(model, chosen.affine, steps)):
                self._bend(ladder, chosen.affine, min(felt, unexplained))
        if self._network is not None:
            unexplained = strain(model, self._network, ladder.held_out)
            return Estimate(self._network, self._lead.reading, unexplained)
        self._first = self._first or list(episodes)
        unsteered = Transitions.of(self._lead.reading(self._first), self.source.actions)
        errors = uncertainty(self.source, ladder.steps, unsteered, chosen)
        return Estimate(chosen.transform, self._lead.reading, unexplained, errors)

    def _bend(self, ladder: Ladder, affine: AffineMap, affine_strain: float) -> None:
        """Fit a network. It can hide a little of any fault, so it must remove much of this one."""
        model = self.source.dynamics
        network = fit_network(model, ladder.train, ladder.held_out, self._network or affine)
        if network and strain(model, network, ladder.held_out) < 0.7 * affine_strain:
            self._network, self._networks_left = network, self._networks_left - 1
        else:
            self._networks_left = 0

    def paired(self, episodes: Sequence[Episode]) -> Estimate | None:
        pairs = Pairs.of(self.source, episodes)
        if (exact := exact_map(pairs)) is not None:
            assert isinstance(exact, ChannelMap | AffineMap)
            unseen = out_of_reach(self.source, exact.as_affine(), pairs.shown)
            return Estimate(exact, uncertainty=Uncertainty(unseen, 0 * unseen, 0 * unseen))
        if pairs.is_one_to_one and (network := regress_network(pairs)) is not None:
            return Estimate(network)
        return None
