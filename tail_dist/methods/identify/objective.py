"""The one objective: the target's steps beside the source's, under any hypothesis."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode, ObservationLayout
from tail_dist.faults import Fault, Hypothesis, Stage, Structure
from tail_dist.faults.fault import WORTH
from tail_dist.methods.identify.likelihood import Likelihood
from tail_dist.methods.source.simulators import Replayer, Simulator
from tail_dist.rollout.requests import Script

STAND_INS = 4
"""Replays of each episode, from different resets and with slightly different motors."""
MOTOR_SPREAD = 0.04
MOST_REPLAYED_STEPS, MOST_WINDOWS = 120, 24
QUICK_EPISODES = 2
BEYOND_LUCK = 150.0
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
        second: "Objective | None" = None,
        own_misfit: np.ndarray | float = 0.0,
    ) -> None:
        """`episodes` come most telling first. `own_misfit` is a model's, on the source's steps."""
        self.structure, self.layout, self.simulator = structure, layout, simulator
        self.second, self.own_misfit = second, own_misfit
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
        self.rows = sum(episode.steps + 1 for episode in self.episodes)
        self.weight = WORTH / (WORTH + self.rows)
        width = self.logged.shape[-1]
        is_alike = width == structure.size
        is_sensed = np.isin(np.arange(width), structure.stacked(structure.sensed))
        self.counted = (is_sensed | (not is_alike)) / len(structure.copies)
        least = structure.deviation if is_alike else np.full(width, structure.deviation.min())
        self.likelihood = Likelihood.of(self.logged, least)
        self.move_to(hypothesis)

    def move_to(self, hypothesis: Hypothesis) -> None:
        """Take this as the best so far. Replays then start where it says that the log did."""
        self.hypothesis = hypothesis
        self._starts = self._read_starts(hypothesis)
        self._replays: dict[tuple[Hypothesis, int, int, int], np.ndarray] = {}
        self._known: dict[Hypothesis, np.ndarray] = {}
        for name in ("_null", "misfit", "margin"):
            vars(self).pop(name, None)

    def about(self, hypothesis: Hypothesis) -> "Objective":
        """The same clues, for a hypothesis that is not the best."""
        other = copy(self)
        other.hypothesis = hypothesis
        return other

    def __call__(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        return self.by_channel(hypotheses).sum(axis=1) + [each.price for each in hypotheses]

    def by_channel(self, hypotheses: Sequence[Hypothesis]) -> np.ndarray:
        """(hypotheses, target channels) the likelihood's part of the loss."""
        if new := [each for each in dict.fromkeys(hypotheses) if each not in self._known]:
            losses = self._losses(self.predictions(new, len(self.actions), STAND_INS))
            self._known |= dict(zip(new, losses, strict=True))
        return np.array([self._known[each] for each in hypotheses])

    def losses(self, hypotheses: Sequence[Hypothesis], steps: int) -> np.ndarray:
        return self._losses(self.predictions(hypotheses, steps, 1, QUICK_EPISODES))

    def expected(self, hypothesis: Hypothesis) -> np.ndarray:
        return self.predictions([hypothesis], len(self.actions), STAND_INS)[0].mean(axis=1)

    def predictions(
        self, hypotheses: Sequence[Hypothesis], steps: int, count: int, episodes: int | None = None
    ) -> list[np.ndarray]:
        """For each, (steps + 1, count, episodes, target channels): replays as the target shows."""
        replays = self.replays(hypotheses, steps, count, episodes)
        rows = 1 + min(steps, len(self.actions))
        return [h.show(own)[:rows] for h, own in zip(hypotheses, replays, strict=True)]

    def replays(
        self, hypotheses: Sequence[Hypothesis], steps: int, count: int, episodes: int | None = None
    ) -> list[np.ndarray]:
        """For each, (steps + 1, count, episodes, channels). They run as one batch."""
        is_replay = self.simulator.is_replay
        sent = self.actions[:steps, : episodes if is_replay else None]
        keys = [(h.acting if is_replay else h, len(sent), count, sent.shape[1]) for h in hypotheses]
        missing = [key for key in dict.fromkeys(keys) if key not in self._replays]
        starts, scripts, draws = [], [], []
        for hypothesis, *_ in missing:
            own = self._starts if is_replay else self._read_starts(hypothesis)
            felt = hypothesis.drive(Script(sent))
            for draw in range(count):
                for episode in range(sent.shape[1]):
                    starts.append(own[episode])
                    scripts.append(
                        Script(self._stand_in(felt.actions[:, episode], draw), felt.feedback)
                    )
                    draws.append(draw)
        # A fault of the control rate changes how many steps the source takes.
        lengths = np.array([len(script.actions) for script in scripts])
        for length in np.unique(lengths):
            at = np.flatnonzero(lengths == length)
            answers = self.simulator.respond(
                np.array(starts)[at], [scripts[i] for i in at], [draws[i] for i in at]
            )
            answers = answers.reshape(length + 1, -1, count, sent.shape[1], self.structure.size)
            owners = np.unique(at // (count * sent.shape[1]))
            self._replays |= {missing[own]: answers[:, i] for i, own in enumerate(owners)}
        return [self._replays[key] for key in keys]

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
        the remaining channels count only beyond the `margin`. Slight support must hold in the
        `second` objective too, whose errors are of another kind.
        """
        gains = np.subtract(*self.by_channel([without, hypothesis]))
        is_witness = self._witnesses(fault, hypothesis)
        direct, others = gains[is_witness].sum(), gains[~is_witness].sum()
        price = hypothesis.price - without.price
        if fault.is_local:
            support = min(direct + others - price, direct - LOCAL_SHARE * price)
        else:
            support = direct + min(others, 0) + max(others - self.margin, 0) - price
        if not self.simulator.is_replay and self.layout.size == self.structure.size:
            # Some fault will always mimic a model's own error, so there must be more to explain.
            mended = np.minimum(self.misfit_of(without), gains / (self.weight * self.rows))
            is_amiss = mended[is_witness].max() > EXPLAINED
            return support if is_amiss else min(support, -1.0)
        if not 0 < support < BEYOND_LUCK or self.second is None or fault.needs_start:
            return support
        gains = np.subtract(*self.second.by_channel([without, hypothesis]))
        return min(
            support, gains[is_witness if fault.is_local else ...].sum() - LOCAL_SHARE * price
        )

    def _witnesses(self, fault: Fault, hypothesis: Hypothesis) -> np.ndarray:
        """(target channels,) where the fault shows directly, wherever those channels have gone."""
        marks = np.zeros((2, 1, self.structure.size))
        marks[0, :, self.structure.stacked(fault.witnesses)] = 1
        outer = Hypothesis(tuple(each for each in hypothesis if each.stage >= Stage.WIRING))
        return (outer.show(marks[0]) != outer.show(marks[1]))[0] | (fault.stage >= Stage.WIRING)

    def sensor_noise(self, hypothesis: Hypothesis) -> np.ndarray:
        """(channels,) the deviation of white noise that would make the log as rough as it is."""
        structure = self.structure
        logged, replayed = (
            hypothesis.read(each) for each in (self.logged, self._stand_ins()[:, 0])
        )
        # A third difference has 20 times the noise's variance, and a square 0.455 times its mean.
        rough, smooth = (
            np.nanmedian(np.diff(x, 3, axis=0) ** 2, axis=(0, 1)) for x in (logged, replayed)
        )
        noise = np.sqrt(np.nan_to_num(rough - 1.5 * smooth).clip(0) / (20 * 0.455))
        pooled = np.zeros(structure.size)
        for term in structure.terms.values():
            # Like sensors are alike in noise, and a roughness that only some have is motion.
            pooled[term] = np.minimum(np.median(noise[term]), structure.deviation[term] / 2)
        return pooled

    @cached_property
    def margin(self) -> float:
        """By how much the loss of one healthy stand-in may beat that of another."""
        replays = self._stand_ins()
        return 1.5 * float(
            self._losses(np.split(replays, STAND_INS, axis=1)).sum(axis=1).std(ddof=1)
        )

    @cached_property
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
        replays, losses = self._stand_ins(), []
        for draw in range(STAND_INS):
            logged = replays[:, draw] + 0 * self.logged
            likelihood = Likelihood(logged, self.likelihood.deviation, self.likelihood.persistence)
            losses.append(likelihood.losses(np.delete(replays, draw, axis=1)))
        return self.weight * self.counted * np.mean(losses, axis=0)

    def _stand_ins(self) -> np.ndarray:
        return self.predictions([self.hypothesis], len(self.actions), STAND_INS)[0]

    def _losses(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        losses = np.array([self.likelihood.losses(expected) for expected in predictions])
        return self.weight * self.counted * losses

    def _read_starts(self, hypothesis: Hypothesis) -> np.ndarray:
        starts = hypothesis.read(self.logged[:1])[0]
        if starts.shape[-1] == self.structure.size:
            return starts
        return np.tile(self.structure.mean, (len(starts), 1))

    def _stand_in(self, actions: np.ndarray, draw: int) -> np.ndarray:
        if not draw or self.structure.actions.is_discrete:
            return actions
        gains = 1 + MOTOR_SPREAD * np.random.default_rng(draw).standard_normal(actions.shape[-1])
        return gains * actions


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
