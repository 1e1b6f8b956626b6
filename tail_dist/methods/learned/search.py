"""The global search: race the closed-form guesses under the source's dynamics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate, fit
from tail_dist.methods.learned.matching import Matcher
from tail_dist.methods.learned.readings import Reading, likely_delay, neighbours
from tail_dist.methods.learned.wiring import nearest_wiring
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.likelihood import strain
from tail_dist.methods.source.transitions import Transitions

REPLAYS = 4
MOST_REPLAYED_STEPS = 3000
MOST_DENSE_UNKNOWNS = 2500
"""Past this many weights, a dense fit takes too long and needs too many target steps."""
MOST_MIRRORED = 10
"""With more channels than this, each is tied to too many others to be mirrored unnoticed."""
RELAXED = 0.15
"""A strain under which the dynamics need no better explanation."""
CLEARLY_BETTER = 0.08
"""The fall in surprise that an action map or a delay must bring."""
LUCK = 3.5
"""Divided by the root of the number of readings: the fall that a mirror image can get by chance."""


@dataclass(frozen=True, eq=False)
class Lead:
    """The best map of each family under one reading of the episodes."""

    reading: Reading
    wiring: Candidate
    dense: Candidate | None

    @property
    def candidates(self) -> list[Candidate]:
        return [self.wiring] if self.dense is None else [self.wiring, self.dense]


class Search:
    def __init__(
        self, source: Source, episodes: Sequence[Episode], rng: np.random.Generator
    ) -> None:
        self.source, self.model, self.rng = source, source.dynamics, rng
        # A bounded share of the steps, from the episodes' starts, where replays still keep pace.
        kept = [episode for episode in episodes if episode.steps][: MOST_REPLAYED_STEPS // 15]
        self.episodes = [each.head(max(25, MOST_REPLAYED_STEPS // len(kept))) for each in kept]
        self.channels = kept[0].observations.shape[1]
        self.may_be_dense = len(self.model.smooth) * self.channels <= MOST_DENSE_UNKNOWNS
        # Few channels have many local optima, and quick fits.
        self.field = int(np.clip(100 // len(self.model.smooth), 2, 16))

    def run(self) -> Lead:
        replays = self._replay(self.episodes)
        plain = self._lead(Reading(), replays)
        best, steps = self._best(plain), self._steps(Reading())
        if strain(self.model, best.affine, steps) < RELAXED:
            return plain
        rivals = self._with_other_actions(best, replays)
        if delay := likely_delay(replays, self.episodes, self.source.actions):
            late = Reading(delay=delay)
            if read := late(self.episodes):
                rivals.append((late, self._best(self._lead(late, self._replay(read)))))
        scores = [self._surprise(*rival) for rival in rivals]
        margin = max(CLEARLY_BETTER, LUCK / np.sqrt(len(steps) * len(self.model.smooth)))
        if min(scores, default=np.inf) > self._surprise(Reading(), best) - margin:
            return plain
        # A symmetric body has mirror solutions. The one that changes least is the likeliest.
        bar = min(scores) + CLEARLY_BETTER / 4
        mirrors = [rival for rival, score in zip(rivals, scores, strict=True) if score < bar]
        reading, start = min(mirrors, key=lambda rival: rival[0].changes)
        if not (reading.changes or reading.delay):
            reading = Reading()
        return self._lead(reading, self._replay(reading(self.episodes)), start)

    def _lead(self, reading: Reading, replays: Sequence[Episode], *known: Candidate) -> Lead:
        episodes, steps = reading(self.episodes), self._steps(reading)
        originals = [episode for episode in episodes for _ in range(REPLAYS)]
        field = Matcher(replays, episodes, True).guesses(originals, self.rng)[: self.field]
        field += [start for start in known if start.free is not None]
        if len(self.model.mean) == self.channels:
            identity = np.eye(self.channels)
            field.append(Candidate(AffineMap(identity, np.zeros(self.channels)), identity != 0))
        wiring = self._unmirrored(steps, self._race(steps, field))
        if not self.may_be_dense:
            return Lead(reading, wiring, None)
        field = [Candidate(start.affine) for start in (wiring, *known)]
        field += Matcher(replays, episodes, False).guesses(originals, self.rng)[: self.field]
        dense = self._unmirrored(steps, self._race(steps, field))
        projected = fit(self.model, steps, nearest_wiring(self.model, steps, dense), 6)
        wiring = min(wiring, projected, key=lambda entry: entry.surprise(self.model, steps))
        return Lead(reading, wiring, dense)

    def _with_other_actions(
        self, plain: Candidate, replays: Sequence[Episode]
    ) -> list[tuple[Reading, Candidate]]:
        """The most promising pairs of an action map and an observation map, each polished."""
        spec, field = self.source.domain.actions, [(Reading(), plain)]
        for by_channel in (True, False)[: 1 + self.may_be_dense]:
            matcher = Matcher(replays, self.episodes, by_channel)
            for guess, actions in matcher.guesses_with_actions(
                spec, self.rng, max(3, self.field // 2)
            ):
                if (reading := Reading(actions)).changes:
                    field.append((reading, fit(self.model, self._steps(reading), guess, 4)))
        field.sort(key=lambda entry: self._surprise(*entry))
        leading = {reading.key for reading, _ in field[:3]}
        outsiders = [entry for entry in field if entry[0].key not in leading]
        return [self._polished(*entry) for entry in (*field[:3], *outsiders[:1])]

    def _polished(self, reading: Reading, candidate: Candidate) -> tuple[Reading, Candidate]:
        """Improve the map and the actions' wiring in turn."""
        for _ in range(2 * self.source.actions.size):
            candidate = fit(self.model, self._steps(reading), candidate, 4)
            options = [reading, *neighbours(reading, self.source.domain.actions)]
            best = options[np.argmin([self._surprise(option, candidate) for option in options])]
            if best is reading:
                break
            reading = best
        return reading, candidate

    def _race(self, steps: Transitions, field: list[Candidate]) -> Candidate:
        """Fit all a little, and the better ones more."""
        for iterations, keep in ((3, max(2, len(field) // 3)), (5, 2), (10, 1)):
            field = [fit(self.model, steps, candidate, iterations) for candidate in field]
            field = sorted(field, key=lambda entry: entry.surprise(self.model, steps))[:keep]
        return field[0]

    def _unmirrored(self, steps: Transitions, best: Candidate) -> Candidate:
        """A position and its speed, both negated, agree with each other: try the mirror images."""
        model, smooth = self.model, self.model.smooth.numpy()
        if len(smooth) > MOST_MIRRORED or strain(model, best.affine, steps) < RELAXED:
            return best
        pulls = model.linear[: len(smooth)].abs().fill_diagonal_(0)
        middle = model.mean[smooth] + model.deviation[smooth] * model.first_mean
        for pair in {tuple(sorted(each)) for each in enumerate(pulls.argmax(dim=0).tolist())}:
            rows, affine = smooth[list(pair)], best.affine
            mirror = AffineMap(
                -affine.weight[rows], 2 * middle[list(pair)].numpy() - affine.bias[rows]
            )
            rival = fit(model, steps, best.with_rows(rows, mirror), 5)
            if rival.surprise(model, steps) < best.surprise(model, steps):
                best = fit(model, steps, rival, 8)
        return best

    def _best(self, lead: Lead) -> Candidate:
        return min(lead.candidates, key=lambda entry: self._surprise(lead.reading, entry))

    def _surprise(self, reading: Reading, candidate: Candidate) -> float:
        return candidate.surprise(self.model, self._steps(reading))

    def _steps(self, reading: Reading) -> Transitions:
        return Transitions.of(reading(self.episodes), self.source.actions).thinned(600)

    def _replay(self, episodes: Sequence[Episode]) -> list[Episode]:
        scripts = [episode.actions for episode in episodes for _ in range(REPLAYS)]
        return self.source.replay(scripts, self.rng)
