"""The one objective: the target's steps beside the source's, under any hypothesis."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode, ObservationLayout
from tail_dist.faults import Hypothesis, Linear, Stage
from tail_dist.faults.fault import ANY_FAULT, WORTH, worth
from tail_dist.methods.identify.likelihood import MEDIAN_SQUARE, Likelihood
from tail_dist.methods.identify.replays import Replays, until_fall
from tail_dist.methods.identify.windows import MOST_WINDOWS, side_by_side, windows
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.simulators import Replayer, Simulator
from tail_dist.rollout.requests import Script

ONE, REPLAYS, SCORED, STAND_INS = range(1), range(4), range(-8, 4), range(-20, 0)
"""The draws of `Replays` for the solver, the misfit, the loss and the noise model."""
QUICK_EPISODES, QUICK_STEPS = 2, 64
EXPLAINED = 1.0
"""The misfit, in nats a step and channel, up to which a hypothesis explains the steps."""
RESET_SPREAD = 2.5
WITNESSES = 4
"""About as many channels as show a local fault."""


class Objective:
    """loss = weight × Σ negative log-likelihood + Σ price, where the weight is WORTH / (WORTH + N).

    It also serves faults as their `Clues`, for the best `hypothesis` so far.
    """

    def __init__(
        self,
        source: Source,
        layout: ObservationLayout,
        simulator: Simulator,
        episodes: Sequence[Episode],
        hypothesis: Hypothesis,
        own_misfit: np.ndarray | float = 0.0,
    ) -> None:
        """`episodes` come most telling first. `own_misfit` is a model's, on the source's steps."""
        self.source, self.layout, self.simulator = source, layout, simulator
        self.structure, self.own_misfit = source.structure, own_misfit
        self.whole = [episode.observations for episode in episodes[:MOST_WINDOWS]]
        self._heads = [episode.head(2 * WORTH) for episode in episodes[:QUICK_EPISODES]]
        self.episodes = windows(episodes, simulator)
        self.logged, self.actions = side_by_side(self.episodes)
        lengths = np.array([each.steps for each in self.episodes])
        self._replays = Replays(simulator, self.structure, self.actions, lengths)
        self._centre_on(hypothesis)

    def at(self, hypothesis: Hypothesis) -> "Objective":
        """With this as the best so far: replays start and scatter as it says."""
        other = self.about(hypothesis)
        if hypothesis != self._best:
            other._centre_on(hypothesis)
        return other

    def about(self, hypothesis: Hypothesis) -> "Objective":
        """The same clues and noise model, for another hypothesis."""
        other = copy(self)
        other.hypothesis = hypothesis
        return other

    def _centre_on(self, hypothesis: Hypothesis) -> None:
        self.hypothesis = self._best = hypothesis
        self._starts = self._read_starts(hypothesis)
        self._known: dict[tuple[Hypothesis, range], np.ndarray] = {}
        self._deviation, self.counted = self._in_target()
        for name in ("likelihood", "worth", "_null", "margin", "tolerance", "is_complete"):
            vars(self).pop(name, None)

    @cached_property
    def likelihood(self) -> Likelihood:
        [stand_ins] = self.predictions([self._best], STAND_INS)
        [best] = self.predictions([self._best], REPLAYS)
        return Likelihood.of(self.logged, self._deviation, stand_ins, best)

    @cached_property
    def worth(self) -> float:
        return worth(self.likelihood.rows)

    @property
    def weight(self) -> float:
        return self.worth / self.likelihood.rows

    def __call__(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        pairs = zip(hypotheses, self.by_channel(hypotheses, SCORED), strict=True)
        return np.array([losses.sum() + each.price for each, losses in pairs])

    def by_channel(self, hypotheses: Sequence[Hypothesis], draws: range = REPLAYS) -> np.ndarray:
        """(hypotheses, target channels) the likelihood's part of the loss."""
        if new := [each for each in dict.fromkeys(hypotheses) if (each, draws) not in self._known]:
            losses = self.losses_of(self.predictions(new, draws))
            self._known |= {(each, draws): own for each, own in zip(new, losses, strict=True)}
        return np.array([self._known[each, draws] for each in hypotheses])

    def losses(self, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
        episodes = QUICK_EPISODES if self.simulator.is_replay else None
        # Few steps do not even out one replay's luck, and they leave time for more replays.
        rows = self._replays.lengths[:episodes].clip(max=steps).sum()
        count = int(np.clip(QUICK_STEPS // rows, 1, len(REPLAYS)))
        return self.losses_of(self.predictions(hypotheses, range(1 - count, 1), steps, episodes))

    def losses_of(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        losses = np.array([self.likelihood.losses(expected) for expected in predictions])
        return self.weight * self.counted * losses

    def step_loss(self, hypothesis: Hypothesis) -> float:
        linear = Hypothesis(tuple(hypothesis.of_kind(Linear)))
        seen = [
            Episode(linear.read(each.observations), linear.drive(Script(each.actions)).actions)
            for each in self._heads
        ]
        return worth(sum(each.steps for each in seen)) * self.source.linear_model.step_loss(seen)

    def expected(self, hypothesis: Hypothesis) -> np.ndarray:
        [replays] = self.replays([hypothesis], REPLAYS)
        return hypothesis.show(replays)[: len(self.logged)].mean(axis=1)

    def predictions(
        self,
        hypotheses: Sequence[Hypothesis],
        draws: range,
        steps: int | None = None,
        episodes: int | None = None,
    ) -> list[np.ndarray]:
        """For each, its replays as the target would show them."""
        pairs = zip(hypotheses, self.replays(hypotheses, draws, steps, episodes), strict=True)
        return [self._shown(*pair)[: steps and steps + 1] for pair in pairs]

    def replays(
        self,
        hypotheses: Sequence[Hypothesis],
        draws: range,
        steps: int | None = None,
        episodes: int | None = None,
    ) -> list[np.ndarray]:
        """For each, (steps + 1, draws, episodes, channels) the source's own readings."""

        def starts(hypothesis: Hypothesis) -> np.ndarray:
            # A fault of the sensors alone is not worth replays of its own.
            is_shared = self.simulator.is_replay and hypothesis.acting == self._best.acting
            return (self._starts if is_shared else self._read_starts(hypothesis))[:episodes]

        wanted = [(each, starts(each)) for each in hypotheses]
        return self._replays.of(wanted, steps or len(self.actions), draws)

    def start_errors(self, hypothesis: Hypothesis) -> np.ndarray:
        if not isinstance(self.simulator, Replayer):
            return np.zeros(self.logged.shape[-1])
        resets = hypothesis.show(self.simulator.resets[None])[0]
        errors = self.logged[0].mean(axis=0) - resets.mean(axis=0)
        spread = resets.std(axis=0) / np.sqrt(len(self.episodes)) + 0.02 * self.likelihood.deviation
        return np.where(np.abs(errors) > RESET_SPREAD * spread, errors, 0)

    def sensor_noise(self, hypothesis: Hypothesis) -> np.ndarray:
        """(channels,) the deviation of white noise that would make the log as rough as it is."""
        structure = self.structure
        if len(self.logged) <= 3:
            return np.zeros(structure.size)
        # A third difference has 20 times the noise's variance, and the median is robust to impacts.
        rough, *smooth = (
            np.nanmedian(np.diff(hypothesis.read(each), 3, axis=0) ** 2, axis=(0, 1))
            for each in (self.logged, *self.likelihood.best.swapaxes(0, 1))
        )
        usual = np.nanmedian(smooth, axis=0)
        noise = np.sqrt(np.nan_to_num(rough - 1.2 * usual).clip(0) / (20 * MEDIAN_SQUARE))
        excess, pooled = rough - 1.5 * np.fmax.reduce(smooth), np.zeros(structure.size)
        for term in structure.terms.values():
            # Like sensors are alike in noise, and it shows best in those that move least.
            calm = term[np.argsort(usual[term])[: max(3, len(term) // 3)]]
            pooled[term] = np.minimum(np.median(noise[calm]), structure.deviation[term] / 2)
        # All of it may be motion, unless some term is rougher than in every replay.
        return pooled * any(np.median(excess[term]) > 0 for term in structure.terms.values())

    @cached_property
    def margin(self) -> float:
        """By how much the loss of one healthy stand-in may beat that of another."""
        replays = np.split(self.likelihood.best, len(REPLAYS), axis=1)
        return 1.5 * float(self.losses_of(replays).sum(axis=1).std(ddof=1))

    @property
    def misfit(self) -> np.ndarray:
        return self.misfit_of(self.hypothesis)

    def misfit_of(self, hypothesis: Hypothesis) -> np.ndarray:
        return self.by_channel([hypothesis])[0] / self.worth - self._null - self.own_misfit

    @property
    def is_explained(self) -> bool:
        return self.mean_misfit(self.hypothesis) < self.tolerance

    @cached_property
    def is_complete(self) -> bool:
        """Whether too little is left to pay for another fault, in all channels or in the worst."""
        left = self.worth * np.sort(self.misfit_of(self._best))
        return max(left.sum(), left[-WITNESSES:].sum()) < ANY_FAULT

    def mean_misfit(self, hypothesis: Hypothesis) -> float:
        return float(self.misfit_of(hypothesis).sum() / self._count)

    @cached_property
    def tolerance(self) -> float:
        """The mean misfit up to which the steps are explained. A robot's sensors may be noisy."""
        if not self.structure.joints.are_servos or self.layout.size != self.structure.size:
            return EXPLAINED
        best, [replays] = self._best, self.replays([self._best], REPLAYS)
        noise = self.sensor_noise(best) * np.random.default_rng(0).standard_normal(replays.shape)
        # Noise would hide that a fallen replay stands still.
        noisy = self._shown(best, replays + noise) + 0 * self.likelihood.best
        excess = self.counted * self.likelihood.null(noisy) - self._null
        return EXPLAINED + excess.sum() / self._count

    @cached_property
    def _null(self) -> np.ndarray:
        """(target channels,) the loss a step that a healthy target has."""
        return self.counted * self.likelihood.null(self.likelihood.best)

    @property
    def _count(self) -> float:
        return max(self.counted.sum(), 1)

    def _in_target(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each target channel: the source's deviation in its unit, and its weight."""
        structure, width = self.structure, self.logged.shape[-1]
        is_sensed = np.isin(np.arange(structure.size), structure.stacked(structure.sensed))
        nudges = structure.deviation * np.stack([0 * is_sensed, 1 + 0 * is_sensed, is_sensed])
        outer = self._best.outside(Stage.FILTER)
        still, *moved = outer.show(structure.mean + nudges)
        if len(still) != width:
            return np.full(width, structure.deviation.min()), np.ones(width)
        deviation, sensed = np.abs(moved - still)
        # A channel that nothing feeds must answer for moving.
        counted = ((sensed > 0) | (deviation == 0)) / len(structure.copies)
        return np.where(deviation > 0, deviation, structure.deviation.min()), counted

    def _shown(self, hypothesis: Hypothesis, replays: np.ndarray) -> np.ndarray:
        shown = hypothesis.show(replays)
        logged = np.nan_to_num(self.logged[: len(shown), None, : replays.shape[2]])
        # A target of another width has nothing in common with the source until a fault says how.
        own = shown[: len(logged)] if shown.shape[-1] == logged.shape[-1] else 0 * shown[..., :1]
        # A replay echoes what its motors got, and has commands of its own. Neither is an error.
        return until_fall(np.where(self.counted > 0, own, logged), replays, self._replays.lengths)

    def _read_starts(self, hypothesis: Hypothesis) -> np.ndarray:
        starts = hypothesis.read(self.logged[:1])[0]
        if starts.shape[-1] == self.structure.size:
            return starts
        return np.tile(self.structure.mean, (len(starts), 1))
