"""The one objective: the target's steps beside the source's, under any hypothesis."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode, ObservationLayout
from tail_dist.faults import Fault, Hypothesis, Stage, Structure
from tail_dist.faults.fault import ANY_FAULT, WORTH
from tail_dist.methods.identify.likelihood import Likelihood
from tail_dist.methods.identify.replays import Replays, until_fall
from tail_dist.methods.source.simulators import Replayer, Simulator

REPLAYS = 4
"""Of each episode, for each hypothesis."""
MOST_REPLAYED_STEPS, MOST_WINDOWS = 120, 24
QUICK_EPISODES = 2
PLAIN_GAIN, MOST_DISPERSION = 150.0, 3.0
"""Faults that gain more than this are gross, and raise further prices in proportion."""
LOCAL_SHARE = 1 / 3
EXPLAINED = 1.0
"""The misfit, in nats a step and channel, up to which a hypothesis explains the steps."""
RESET_SPREAD = 2.5


class Objective:
    """loss = weight × Σ negative log-likelihood + Σ price, where the weight is WORTH / (WORTH + N).

    It also serves faults as their `Clues`, for the best `hypothesis` so far.
    """

    def __init__(
        self,
        structure: Structure,
        layout: ObservationLayout,
        simulator: Simulator,
        episodes: Sequence[Episode],
        hypothesis: Hypothesis,
        own_misfit: np.ndarray | float = 0.0,
    ) -> None:
        """`episodes` come most telling first. `own_misfit` is a model's, on the source's steps."""
        self.structure, self.layout, self.simulator = structure, layout, simulator
        self.own_misfit = own_misfit
        self.whole = [episode.observations for episode in episodes[:MOST_WINDOWS]]
        self.episodes = _windows(episodes, simulator)
        rows = np.arange(max(episode.steps for episode in self.episodes) + 1)
        self.logged = np.stack(
            [
                np.where(
                    rows[:, None] > each.steps, np.nan, each.observations[rows.clip(max=each.steps)]
                )
                for each in self.episodes
            ],
            axis=1,
        )
        self.actions = np.stack(
            [each.actions[rows[:-1].clip(max=each.steps - 1)] for each in self.episodes], axis=1
        )
        self._replays = Replays(simulator, structure, self.actions)
        self._fit_noise(hypothesis)

    def at(self, hypothesis: Hypothesis) -> "Objective":
        """With this as the best so far: replays start and scatter as it says."""
        other = self.about(hypothesis)
        if hypothesis != self._best:
            other._fit_noise(hypothesis)
        return other

    def about(self, hypothesis: Hypothesis) -> "Objective":
        """The same clues and noise model, for another hypothesis."""
        other = copy(self)
        other.hypothesis = hypothesis
        return other

    def _fit_noise(self, hypothesis: Hypothesis) -> None:
        self.hypothesis = self._best = hypothesis
        self._starts = self._read_starts(hypothesis)
        self._known: dict[Hypothesis, np.ndarray] = {}
        for name in ("_null", "margin"):
            vars(self).pop(name, None)
        least, self.counted = self._in_target()
        [best] = self.predictions([hypothesis], len(self.actions), REPLAYS)
        self.likelihood = Likelihood.of(self.logged, least, self.stand_ins(), best)
        self.rows = self.likelihood.rows
        self.weight = WORTH / (WORTH + self.rows)
        # Far from the policy's usual motion the gap is imitated worse, and a second fault or an
        # odd value may stand in for some of it. So after a gross fault those take more evidence.
        self.dispersion = 1.0
        if hypothesis.named:
            sound = Hypothesis(tuple(f for f in hypothesis if not f.price or f.resizes))
            gain = np.subtract(*self.by_channel([sound, hypothesis]).sum(axis=1))
            self.dispersion = np.clip(gain / PLAIN_GAIN, 1, MOST_DISPERSION)

    def __call__(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        pairs = zip(hypotheses, self.by_channel(hypotheses), strict=True)
        return np.array([losses.sum() + self.price(each) for each, losses in pairs])

    def price(self, hypothesis: Hypothesis) -> float:
        named = sum(max(fault.price, 0) for fault in hypothesis if not fault.is_catch_all)
        return hypothesis.price + (self.dispersion - 1) * np.clip(named - ANY_FAULT, 0, 1e9)

    def by_channel(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        """(hypotheses, target channels) the likelihood's part of the loss."""
        if new := [each for each in dict.fromkeys(hypotheses) if each not in self._known]:
            losses = self._losses(self.predictions(new, len(self.actions), REPLAYS))
            self._known |= dict(zip(new, losses, strict=True))
        return np.array([self._known[each] for each in hypotheses])

    def losses(self, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
        episodes = QUICK_EPISODES if self.simulator.is_replay else None
        return self._losses(self.predictions(hypotheses, steps, 1, episodes))

    def expected(self, hypothesis: Hypothesis) -> np.ndarray:
        [replays] = self.replays([hypothesis], len(self.actions), REPLAYS)
        return hypothesis.show(replays)[: len(self.logged)].mean(axis=1)

    def predictions(
        self, hypotheses: Sequence[Hypothesis], steps: int, count: int, episodes: int | None = None
    ) -> list[np.ndarray]:
        """For each, its replays as the target would show them."""
        replays = self.replays(hypotheses, steps, count, episodes)
        return [self._shown(*pair)[: steps + 1] for pair in zip(hypotheses, replays, strict=True)]

    def replays(
        self, hypotheses: Sequence[Hypothesis], steps: int, count: int, episodes: int | None = None
    ) -> list[np.ndarray]:
        """For each, (steps + 1, count, episodes, channels) the source's own readings."""

        def starts(hypothesis: Hypothesis) -> np.ndarray:
            # A fault of the sensors alone is not worth replays of its own.
            is_shared = self.simulator.is_replay and hypothesis.acting == self._best.acting
            return (self._starts if is_shared else self._read_starts(hypothesis))[:episodes]

        return self._replays.of([(each, starts(each)) for each in hypotheses], steps, count)

    def stand_ins(self) -> np.ndarray:
        """The best one's replays with varied gaps."""
        return self._shown(self._best, self._replays.stand_ins(self._best, self._starts))

    def start_errors(self, hypothesis: Hypothesis) -> np.ndarray:
        if not isinstance(self.simulator, Replayer):
            return np.zeros(self.logged.shape[-1])
        resets = hypothesis.show(self.simulator.resets[None])[0]
        errors = self.logged[0].mean(axis=0) - resets.mean(axis=0)
        spread = resets.std(axis=0) / np.sqrt(len(self.episodes)) + 0.02 * self.likelihood.deviation
        return np.where(np.abs(errors) > RESET_SPREAD * spread, errors, 0)

    def support(self, fault: Fault, hypothesis: Hypothesis, without: Hypothesis) -> float:
        """How far the evidence for one fault of a hypothesis exceeds its price.

        Any change of the actions sends a replay down another path, which may happen to suit the
        log. So a local fault must earn part of its price in its own witnesses, and for any other
        the remaining channels count only beyond the `margin`.
        """
        gains = np.subtract(*self.by_channel([without, hypothesis]))
        is_witness = self._witnesses(fault, hypothesis)
        direct, others = gains[is_witness].sum(), gains[~is_witness].sum()
        price = self.price(hypothesis) - self.price(without)
        if fault.is_local:
            support = min(direct + others - price, direct - min(LOCAL_SHARE * price, price))
        else:
            support = direct + min(others, 0) + max(others - self.margin, 0) - price
        if not self.simulator.is_replay and self.layout.size == self.structure.size:
            # Some fault will always mimic a model's own error, so there must be more to explain.
            mended = np.minimum(self.misfit_of(without), gains / (self.weight * self.rows))
            is_amiss = mended[is_witness].max() > EXPLAINED
            return support if is_amiss else min(support, -1.0)
        return support

    def _witnesses(self, fault: Fault, hypothesis: Hypothesis) -> np.ndarray:
        """(target channels,) where the fault shows directly, wherever those channels have gone."""
        marks = np.zeros((2, 1, self.structure.size))
        marks[0, :, self.structure.stacked(fault.witnesses)] = 1
        outer = Hypothesis(tuple(each for each in hypothesis if each.stage >= Stage.WIRING))
        return (outer.show(marks[0]) != outer.show(marks[1]))[0] | (fault.stage >= Stage.WIRING)

    def sensor_noise(self, hypothesis: Hypothesis) -> np.ndarray:
        """(channels,) the deviation of white noise that would make the log as rough as it is."""
        structure = self.structure
        # A third difference has 20 times the noise's variance, and a square 0.455 times its mean.
        rough, *smooth = (
            np.nanmedian(np.diff(hypothesis.read(each), 3, axis=0) ** 2, axis=(0, 1))
            for each in (self.logged, *self.likelihood.best.swapaxes(0, 1))
        )
        noise = np.sqrt(np.nan_to_num(rough - 1.5 * smooth[0]).clip(0) / (20 * 0.455))
        excess, pooled = rough - 1.5 * np.fmax.reduce(smooth), np.zeros(structure.size)
        for term in structure.terms.values():
            # Like sensors are alike in noise, and a roughness that only some have is motion.
            pooled[term] = np.minimum(np.median(noise[term]), structure.deviation[term] / 2)
        # So may all of it be, unless some term is rougher than in every replay.
        return pooled * any(np.median(excess[term]) > 0 for term in structure.terms.values())

    @cached_property
    def margin(self) -> float:
        """By how much the loss of one healthy stand-in may beat that of another."""
        replays = self.likelihood.best
        return 1.5 * float(self._losses(np.split(replays, REPLAYS, axis=1)).sum(axis=1).std(ddof=1))

    @property
    def misfit(self) -> np.ndarray:
        return self.misfit_of(self.hypothesis)

    def misfit_of(self, hypothesis: Hypothesis) -> np.ndarray:
        excess = self.by_channel([hypothesis])[0] - self._null
        return excess / (self.weight * self.rows) - self.own_misfit

    @property
    def is_explained(self) -> bool:
        return self.mean_misfit(self.hypothesis) < EXPLAINED

    def mean_misfit(self, hypothesis: Hypothesis) -> float:
        return float(self.misfit_of(hypothesis).sum() / max(self.counted.sum(), 1))

    @cached_property
    def _null(self) -> np.ndarray:
        """(target channels,) the loss that a stand-in has, when it is taken for the log."""
        replays, losses = self.likelihood.best, []
        for draw in range(REPLAYS):
            likelihood = self.likelihood.of_replay(replays[:, draw])
            own = likelihood.losses(np.delete(replays, draw, axis=1))
            losses.append(own * self.rows / likelihood.rows)
        return self.weight * self.counted * np.mean(losses, axis=0)

    def _in_target(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each target channel: the source's deviation in its unit, and its weight."""
        structure, width = self.structure, self.logged.shape[-1]
        is_sensed = np.isin(np.arange(structure.size), structure.stacked(structure.sensed))
        nudges = structure.deviation * np.stack([0 * is_sensed, 1 + 0 * is_sensed, is_sensed])
        outer = Hypothesis(tuple(fault for fault in self._best if fault.stage >= Stage.WIRING))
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
        return until_fall(np.where(self.counted > 0, own, logged), replays)

    def _losses(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        losses = np.array([self.likelihood.losses(expected) for expected in predictions])
        return self.weight * self.counted * losses

    def _read_starts(self, hypothesis: Hypothesis) -> np.ndarray:
        starts = hypothesis.read(self.logged[:1])[0]
        if starts.shape[-1] == self.structure.size:
            return starts
        return np.tile(self.structure.mean, (len(starts), 1))


def own_losses(objectives: Sequence[Objective]) -> np.ndarray:
    """Of each one's hypothesis under its own noise model, over the steps that all of them count."""
    is_common = np.all([np.isfinite(each.likelihood.logged) for each in objectives], axis=0)
    weight, losses = WORTH / (WORTH + is_common[..., 0].sum()), []
    counted = np.min([each.counted for each in objectives], axis=0)
    strictest = max(objectives, key=lambda each: each.dispersion)
    for each in objectives:
        [replays] = each.predictions([each.hypothesis], len(each.actions), REPLAYS)
        common = replace(each.likelihood, logged=np.where(is_common, each.logged, np.nan))
        if each.hypothesis.includes(each._best):
            replays = np.concatenate([replays, each.stand_ins()], axis=1)
        own = common.full_losses(replays)
        losses.append(weight * own @ counted + strictest.price(each.hypothesis))
    return np.array(losses)


def _windows(episodes: Sequence[Episode], simulator: Simulator) -> list[Episode]:
    """The starts of a few episodes for a replay, and pieces from all over them for a model."""
    length, episodes = simulator.window, [episode for episode in episodes if episode.steps]
    if simulator.is_replay:
        heads = [episode.head(length) for episode in episodes]
        taken = np.cumsum([0] + [head.steps for head in heads])
        return heads[: min(int(np.searchsorted(taken, MOST_REPLAYED_STEPS)), MOST_WINDOWS)]
    places = [(each, at) for each in episodes for at in range(0, max(each.steps - 3, 1), length)]
    chosen = np.linspace(0, len(places) - 1, min(len(places), MOST_WINDOWS)).astype(int)
    return [
        Episode(each.observations[at : at + length + 1], each.actions[at : at + length])
        for each, at in (places[row] for row in chosen)
    ]
