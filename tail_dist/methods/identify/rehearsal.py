"""The source with faults put in: a free copy of the target, in which the truth can be seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis, Structure
from tail_dist.faults.physics import GAP, MOST_LAG, Physics
from tail_dist.maps import RunningMap, UndoMap
from tail_dist.methods.identify.diagnosis import TIGHT
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.assessment import Controls
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.transport import dtw_matrix

FAILURE_STEPS, EPISODES = 100, 4
CONTROLS, STRENGTHS = 8, np.linspace(*GAP, 16).tolist()
"""A gait can change abruptly with the load, so the strengths lie close together."""
KICKED = 0.02
"""The share of actions that get noise. On all, it would keep a runner from its full speed."""


@dataclass
class Record:
    """Some episodes so far. Each list has a row (episodes, ...) a step."""

    running: RunningMap
    policy_state: Any = None
    true: list[np.ndarray] = field(default_factory=list)
    shown: list[np.ndarray] = field(default_factory=list)
    chosen: list[np.ndarray] = field(default_factory=list)
    sent: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Faulty:
    """A policy behind a map behind faults. To the source, all that is just another policy."""

    policy: Policy
    structure: Structure
    hypothesis: Hypothesis
    undo: UndoMap
    memory: int
    """The steps that the faults look back over, unless one never forgets."""
    sensor_noise: np.ndarray | float = 0.0
    kicks: np.ndarray | float = 0.0
    """The deviation of the noise that a few actions get."""
    gaps: Sequence[Physics] = ()
    """The physics of the first steps, one each, in place of the hypothesis's."""

    def act(
        self, observations: np.ndarray, state: Any = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, Record]:
        record, spec = state or Record(self.undo.start()), self.structure.actions
        true = observations + self.sensor_noise * _noise(
            observations, self.structure.size, self.structure
        )
        for channel, action, lag, scale, offset in self.structure.echoes:
            if lag <= len(record.sent) and not spec.is_discrete:
                true[:, channel] = scale * record.sent[-lag][:, action] + offset
        record.true.append(true)
        record.shown.append(self.hypothesis.show(np.array(record.true[-self.memory :]))[-1])
        seen = record.running.observation(record.shown[-1])
        chosen, record.policy_state = self.policy.act(seen, record.policy_state)
        if not spec.is_discrete:
            noise = _noise(-observations, 1 + spec.size, self.structure)
            is_kicked = noise[:, :1] > np.sqrt(2) * np.cos(np.pi * KICKED)
            chosen = spec.clip(chosen + is_kicked * self.kicks * noise[:, 1:])
        record.chosen.append(chosen)
        record.sent.append(record.running.action(chosen))
        acting = self.hypothesis.plus(self.gaps[len(record.sent) - 1 : len(record.sent)])
        since = 0 if any(fault.never_forgets for fault in acting) else -self.memory
        felt = acting.drive(Script(np.array(record.sent[since:])))
        if felt.feedback is None:
            return spec.clip(felt.actions[-1]), record
        return spec.clip(felt.actions[-1] + observations @ felt.feedback.T), record

    def run(
        self, source: Source, count: int, steps: int, rng: np.random.Generator
    ) -> list[Episode]:
        drive = Drive(self)
        return source.domain.collect([EpisodeRequest.draw(drive, steps, rng) for _ in range(count)])

    def retraced(self, episodes: Sequence[Episode]) -> Record:
        """What went on inside while it drove these episodes. One that has ended stands still."""
        record = Record(self.undo.start())
        for step in range(max(episode.steps for episode in episodes) + 1):
            self.act(
                np.stack([each.observations[min(step, each.steps)] for each in episodes]), record
            )
        return record


def _noise(observations: np.ndarray, width: int, structure: Structure) -> np.ndarray:
    """Of variance 1, and a function of the observations, so that an episode can be retraced."""
    phases = (observations / structure.deviation).sum(axis=1, keepdims=True)
    return np.sqrt(2) * np.sin(1e4 * phases * np.sqrt(2 + np.arange(width)))


def idle_start(hypothesis: Hypothesis) -> list[Physics]:
    """No force until late actions arrive. No map mends that, and it can change a whole gait."""
    return [Physics(fault.structure, 0) for fault in hypothesis for _ in range(fault.foresight)]


def failure_distance(source: Source, hypothesis: Hypothesis, run: Episode) -> float:
    """From the bare policy's run in the target to the nearest in the source with these faults.

    It is the paper's cost, a step and channel, in deviations.
    """
    structure, steps = source.structure, min(run.steps, FAILURE_STEPS)
    bare = source.undo_map(source.identity)
    faulty = Faulty(source.problem.policies[0], structure, hypothesis, bare, steps)
    episodes = faulty.run(source, EPISODES, steps, np.random.default_rng(0))
    paths = [
        run.head(steps).observations,
        *(hypothesis.show(each.observations) for each in episodes),
    ]
    real, *simulated = ((path / structure.deviation)[:, structure.sensed] for path in paths)
    return float(dtw_matrix([real], simulated).min() / len(real) / np.sqrt(len(structure.sensed)))


def controls(source: Source, objective: Objective) -> Controls:
    """Runs a policy behind a sound driver, with the target's noise and a reality gap.

    A gap that shows in the steps has parts that no replay imitates, such as friction. Then servos
    take each strength that counts as healthy in turn, and otherwise the one that was fitted.
    """
    structure, found = source.structure, objective.hypothesis
    gaps = [Hypothesis(tuple(fault for fault in found if fault not in found.named))]
    if structure.joints.are_servos and objective.mean_misfit(found) > TIGHT:
        gaps = [gaps[0] + Physics(structure, each, MOST_LAG / 4) for each in STRENGTHS]
    # Not the objective itself, whose replays would stay in memory for the whole run.
    return partial(_controls, source, gaps, objective.sensor_noise(found), idle_start(found))


def _controls(
    source: Source,
    gaps: Sequence[Hypothesis],
    noise: np.ndarray,
    start: Sequence[Physics],
    policy: int,
) -> list[Episode]:
    actor, bare = source.problem.policies[policy], source.undo_map(source.identity)
    rng, seen = np.random.default_rng(0), []
    for gap in gaps:
        faulty = Faulty(actor, source.structure, gap, bare, 2, noise, gaps=start)
        episodes = faulty.run(source, max(2, CONTROLS // len(gaps)), source.problem.horizon, rng)
        # An episode echoes what the motors got, and lacks the noise.
        shown = np.array(faulty.retraced(episodes).shown).swapaxes(0, 1)
        seen += [
            replace(each, observations=own[: each.steps + 1])
            for each, own in zip(episodes, shown, strict=True)
        ]
    return seen
