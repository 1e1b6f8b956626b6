"""A stand-in for what a fault loses: the true observation, estimated from the last few steps.

It is trained by DAgger in the source with the fault: act behind the estimator, and fit it again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.faults.physics import Physics
from tail_dist.maps import Chain, Recall, Transform, UndoMap
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.regression import Regression
from tail_dist.methods.identify.rehearsal import Faulty
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge

FRAMES = 3
"""Earlier observations that it sees."""
ROUNDS, EPISODE_STEPS, LANES = 7, 1000, 8
ROUND_STEPS, ROUND_READINGS = (8000, 24000), 400_000
"""A round takes this many readings, within these steps: a small body is cheap to simulate."""
SHAKEN, STEADY = 0.25, 0.05
"""The noise on the actions, in their deviations: of the healthy policy, and of a rehearsal."""
LOST_STEPS = 10
DOUBT = (0.01, 0.1)
"""By how much strength and lag vary: the misfit, within these. A tight fit leaves no gap."""
HEAD_START = 0.01
CLOSE_ENOUGH = 0.04
"""A gap at which a rehearsal cannot be told from the source's own episodes."""


def with_estimator(
    judge: Judge, hypothesis: Hypothesis, inverse: UndoMap, objective: Objective
) -> UndoMap:
    """The best in rehearsal of `inverse` alone, a linear estimator after it, and networks."""
    source, trainer = judge.source, _Trainer(judge.source, hypothesis, inverse, objective)

    def score(rehearsal: list[Episode]) -> float:
        """An episode can do no worse than fail, however far it then strays."""
        gaps = [judge.behaviour([[episode]], False)[0] for episode in rehearsal]
        falls = [judge.yardsticks[0].is_fall(episode) for episode in rehearsal]
        return float(np.minimum(np.add(gaps, falls), 1).mean())

    # A sound driver shows what the estimator will see once it works, and the bare fault does not.
    scores = {inverse: score(trainer.collect(inverse, STEADY, share=0.25, is_kept=False))}
    trainer.collect(None, SHAKEN)
    for round_ in range(ROUNDS):
        if min(scores.values()) < CLOSE_ENOUGH:
            break
        source.problem.reporter.phase(f"Training an estimator, round {round_ + 1}")
        undo = trainer.fit(with_network=round_ > 0)
        scores[undo] = score(trainer.collect(undo, STEADY, share=0.6))
        # A fall begins with a stumble, and a steady rehearsal shows too few of those.
        trainer.collect(undo, SHAKEN, share=0.3)
    # Rehearsals are few, so a near tie goes to the one that has learned from more.
    return list(scores)[np.argmin([*scores.values()] - HEAD_START * np.arange(len(scores)))]


class _Trainer:
    def __init__(
        self, source: Source, hypothesis: Hypothesis, inverse: UndoMap, objective: Objective
    ) -> None:
        self.source, self.structure, self.rng = source, source.structure, np.random.default_rng(0)
        self.hypothesis, self.inverse = hypothesis, inverse
        self.noise = objective.sensor_noise(hypothesis)
        self.doubt = np.clip(objective.mean_misfit(hypothesis), *DOUBT)
        self.ahead = sum(fault.foresight for fault in hypothesis)
        late = max(getattr(fault, "steps", 0) for fault in hypothesis)
        self.recall = Recall(FRAMES, actions=FRAMES + max(late, self.ahead, 1))
        self.inputs: list[np.ndarray] = []
        self.misses: list[np.ndarray] = []
        """What the estimator must add to the latest observation."""
        self.regression: Regression | None = None

    def collect(
        self, undo: UndoMap | None, shake: float, share: float = 1, is_kept: bool = True
    ) -> list[Episode]:
        """Rehearse behind a map, or else with a sound driver. Each batch has another gap."""
        source, structure, rng, episodes = self.source, self.structure, self.rng, list[Episode]()
        fitted = self.hypothesis.of_kind(Physics)[0]
        total = share * np.clip(ROUND_READINGS / structure.size, *ROUND_STEPS)
        for _ in range(6):
            if sum(episode.steps for episode in episodes) >= total:
                break
            physics = replace(
                fitted,
                strength=fitted.strength * (1 + self.doubt * rng.uniform(-0.5, 0.5)),
                lag=rng.uniform(0, fitted.lag + self.doubt),
            )
            faulty = Faulty(
                source.problem.policies[0],
                structure,
                Hypothesis() + physics if undo is None else self.hypothesis + physics,
                undo or source.undo_map(source.identity),
                memory=24,
                sensor_noise=rng.uniform(0.7, 1.5) * self.noise,
                action_noise=shake * structure.action_deviation,
            )
            # Whole episodes, since a policy that gathers speed meets new states late.
            steps = min(EPISODE_STEPS, source.problem.horizon)
            batch = faulty.run(source, LANES * (1 + (steps < 300)), steps, rng)
            episodes += batch
            if not is_kept:
                continue
            record = faulty.retraced(batch)
            true, chosen = np.array(record.true), np.array(record.chosen)
            if undo is None:  # Behind the fault, these would have been chosen that much sooner.
                self._keep(batch, true, self.hypothesis.show(true), np.roll(chosen, -self.ahead, 0))
            else:
                self._keep(batch, true, np.array(record.shown), chosen)
        return episodes

    def fit(self, with_network: bool) -> UndoMap:
        """Once there is a network, it is trained further and the linear part stays."""
        if self.regression is None or not self.regression.layers:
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
        chain = Chain([self.inverse.transform, self.recall, *estimator])
        return replace(self.inverse, transform=chain)

    def _keep(
        self, episodes: Sequence[Episode], true: np.ndarray, shown: np.ndarray, chosen: np.ndarray
    ) -> None:
        running, rows = replace(self._behind(), action_map=None).start(), []
        for observation, action in zip(shown, chosen, strict=True):
            rows.append(running.observation(observation))
            running.action(action)
        inputs, wanted = np.array(rows), true.copy()
        for fault in (fault for fault in self.hypothesis if fault.foresight):
            at = self.structure.stacked(fault.witnesses)
            wanted[..., at] = np.roll(wanted[..., at], -fault.foresight, axis=0)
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
