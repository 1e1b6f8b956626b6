"""A stand-in for what a fault loses: the true observation, estimated from the last few steps.

It is trained by DAgger in the source with the fault: act behind the estimator, and fit it again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.faults.late_actions import LateActions
from tail_dist.faults.physics import Physics
from tail_dist.maps import Chain, Recall, Transform, UndoMap, fused, operations_of
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.regression import Regression
from tail_dist.methods.identify.rehearsal import Faulty, idle_start
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge

FRAMES = 3
"""Earlier observations that it sees."""
ROUNDS, EPISODE_STEPS, LANES, MOST_BATCHES, LOST_STEPS = 7, 1000, 16, 6, 10
STEPS, READINGS = (7000, 30000), 320_000
"""A rehearsal takes this many readings, within these steps: a small body is cheap to simulate."""
SHAKEN, STEADY = 1.2, 0.1
"""The size of the kicks to the actions, in their deviations."""
LEAST_MISFIT, GAPS, MOST_DOUBT = 0.15, 10, 0.25
"""Past that misfit, an episode has so many gaps in turn, whose width is the misfit up to that."""
LOUDER, HEAD_START = 1.3, 0.015
CLOSE, CLOSE_TO_SOUND = 0.03, 0.01
"""A rehearsal is good enough at this gap, or within that of a sound driver's."""


def with_estimator(
    judge: Judge, hypothesis: Hypothesis, inverse: UndoMap, objective: Objective
) -> UndoMap:
    """The best in rehearsal of `inverse` alone, a linear estimator after it, and networks."""
    source, trainer = judge.source, _Trainer(judge.source, hypothesis, inverse, objective)

    def rehearsed(undo: UndoMap | None) -> np.ndarray:
        """Each episode's gap. It can do no worse than fail, however far it then strays."""
        episodes = trainer.collect(undo, STEADY, np.random.default_rng(0))
        gaps = [judge.behaviour([[episode]], False)[0] for episode in episodes]
        return np.minimum(np.add(gaps, [*map(judge.nulls[0].is_fall, episodes)]), 1)

    scores = {inverse: rehearsed(inverse).mean()}
    # A sound driver shows what the estimator will see once it works, and how well it can do.
    undo, sound = None, rehearsed(None)
    goal = max(CLOSE, (sound * (sound < 1)).mean() + CLOSE_TO_SOUND)  # Its falls excuse none.
    for round_ in range(ROUNDS):
        # A line that rehearses well may still fall under the parts of a gap that none imitates.
        if min(scores.values()) < goal and not (round_ == 1 and trainer.doubt):
            break
        source.problem.reporter.phase(f"Training an estimator, round {round_ + 1}")
        # A fall begins with a stumble, and a steady rehearsal shows too few of those.
        trainer.collect(undo if round_ > 1 else None, SHAKEN, trainer.rng)
        undo = trainer.fit(with_network=round_ > 0)
        scores[undo] = rehearsed(undo).mean()
    # Rehearsals are few, so a near tie goes to the one that has learned from more.
    return list(scores)[np.argmin([*scores.values()] - HEAD_START * np.arange(len(scores)))]


class _Trainer:
    def __init__(
        self, source: Source, hypothesis: Hypothesis, inverse: UndoMap, objective: Objective
    ) -> None:
        self.source, self.structure = source, source.structure
        self.rng = np.random.default_rng(source.problem.seed)
        self.hypothesis, self.inverse = hypothesis, inverse
        self.noise = LOUDER * objective.sensor_noise(hypothesis)  # Motion hides a part of it.
        # A few steps give a fitted gap even where there is none, and a fast runner feels it.
        self.physics, self.doubt = Physics(self.structure), 0.0
        if objective.mean_misfit(hypothesis + self.physics) > LEAST_MISFIT:
            self.physics = hypothesis.of_kind(Physics)[0]
            self.doubt = np.clip(objective.mean_misfit(hypothesis), 0, MOST_DOUBT)
        self.ahead = sum(fault.foresight for fault in hypothesis)
        late = max(getattr(fault, "steps", 0) for fault in hypothesis)
        self.recall = Recall(FRAMES, actions=FRAMES + max(late, self.ahead, 1))
        self.inputs: list[np.ndarray] = []
        self.misses: list[np.ndarray] = []
        """What the estimator must add to the latest observation."""
        self.regression: Regression | None = None

    def collect(
        self, undo: UndoMap | None, kicks: float, order: np.random.Generator
    ) -> list[Episode]:
        """Rehearse behind a map, or else with a sound driver. `order` shuffles the gaps."""
        source, structure, episodes = self.source, self.structure, list[Episode]()
        # Whole episodes, since a policy that gathers speed meets new states late.
        steps = min(EPISODE_STEPS, source.problem.horizon)
        idle = idle_start(self.hypothesis) if undo is None else []
        for _ in range(MOST_BATCHES):
            if sum(each.steps for each in episodes) >= np.clip(READINGS / structure.size, *STEPS):
                break
            shares = order.permuted(np.linspace([-0.5, 0], [0.5, 1], GAPS), axis=0)
            strengths = self.physics.strength * (1 + self.doubt * shares[:, 0])
            lags = (self.physics.lag + self.doubt) * shares[:, 1]
            gaps = [Physics(structure, *each) for each in zip(strengths, lags, strict=True)]
            faulty = Faulty(
                source.problem.policies[0],
                structure,
                Hypothesis() if undo is None else self.hypothesis,
                undo or source.undo_map(source.identity),
                memory=24,
                sensor_noise=self.noise,
                kicks=kicks * structure.action_deviation,
                gaps=idle + [gaps[step * GAPS // steps] for step in range(len(idle), steps)],
            )
            episodes += (batch := faulty.run(source, LANES, steps, self.rng))
            if undo is self.inverse:  # An estimator that works will never see such steps.
                break
            record = faulty.retraced(batch)
            true, chosen = np.array(record.true), np.array(record.chosen)
            if undo is None:  # Behind the fault, these would have been chosen that much sooner.
                self._keep(batch, true, self.hypothesis.show(true), np.roll(chosen, -self.ahead, 0))
            else:
                self._keep(batch, true, np.array(record.shown), chosen)
        return episodes

    def fit(self, with_network: bool) -> UndoMap:
        """Once there is a network, it is trained further and the linear part stays."""
        if self.regression is None or self.regression.network is None:
            inputs, misses = np.concatenate(self.inputs), np.concatenate(self.misses)
            size, echoes = self.structure.size, [echo.channel for echo in self.structure.echoes]
            columns = np.arange(inputs.shape[1])
            # An echo shows whichever action the deploy loop feeds back, so it cannot be relied on.
            is_echo = np.isin(columns % size, echoes) & (columns < size * (1 + FRAMES))
            self.regression = Regression(inputs, misses, ~is_echo, self.structure.deviation)
        if with_network:
            self.regression.train(self.inputs, self.misses, self.source.problem.device)
        return self._behind(self.regression.as_map())

    def _behind(self, *estimator: Transform) -> UndoMap:
        acting = [step for own in self.hypothesis.of_kind(LateActions) for step in own.levelling()]
        acting += operations_of(self.inverse.action_map)
        chain = Chain([self.inverse.transform, self.recall, *estimator])
        return self.source.undo_map(chain, fused(acting) if acting else None)

    def _keep(
        self, episodes: Sequence[Episode], true: np.ndarray, shown: np.ndarray, chosen: np.ndarray
    ) -> None:
        running, rows = replace(self._behind(), action_map=None).start(), []
        for observation, action in zip(shown, chosen, strict=True):
            rows.append(running.observation(observation))
            running.action(action)
        inputs, wanted = np.array(rows), true.copy()
        sensed = self.structure.stacked(self.structure.sensed)
        wanted[..., sensed] = np.roll(wanted[..., sensed], -self.ahead, axis=0)
        # The last steps before a fall are beyond saving, and their errors would drown the rest.
        ends = [each.steps - self.ahead - LOST_STEPS * each.terminated for each in episodes]
        is_kept = np.arange(len(true))[:, None] <= ends
        # So are those far from all that the policy knows, as when a runner lies on its back.
        low, high = self.source.envelope
        is_kept &= ((low <= true) & (true <= high)).all(axis=-1)
        self.inputs.append(inputs[is_kept].astype(np.float32))
        self.misses.append(
            (wanted - inputs[..., : self.structure.size])[is_kept].astype(np.float32)
        )
