"""The target's actions, sent through a hypothesis to the source. Each is replayed only once."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from tail_dist.faults import Hypothesis, Structure
from tail_dist.faults.physics import with_random_gap
from tail_dist.methods.source.simulators import Simulator
from tail_dist.rollout.requests import Script

MOTOR_SPREAD = 0.04
"""Replays after the first have slightly different motors, as they have different resets."""
STAND_INS, ACTION_NOISE = 20, 0.1
LEAST_ROWS = 6
TOPPLING, SUDDEN = 1 / 3, 20
"""A replay that falls is no guide to a robot that the policy holds up, for this share of its
steps after the first few."""


class Replays:
    """Its arrays are (steps + 1, replays, episodes, the source's channels)."""

    def __init__(self, simulator: Simulator, structure: Structure, actions: np.ndarray) -> None:
        """`actions` are (steps, episodes, ...) as they were sent."""
        self.simulator, self.structure, self.actions = simulator, structure, actions
        self._done: dict[tuple, np.ndarray] = {}

    def of(
        self, wanted: Sequence[tuple[Hypothesis, np.ndarray]], steps: int, count: int
    ) -> list[np.ndarray]:
        """For each hypothesis and its (episodes, channels) starts. They run as one batch."""
        steps = min(steps, len(self.actions))
        keys = [(each.acting, starts.tobytes(), steps, count) for each, starts in wanted]
        missing = {key: own for key, own in zip(keys, wanted, strict=True) if key not in self._done}
        felt = {
            key: hypothesis.drive(Script(self.actions[:steps, : len(starts)]))
            for key, (hypothesis, starts) in missing.items()
        }
        # A fault of the control rate changes how many steps the source takes.
        for _, group in groupby(felt, lambda key: felt[key].actions.shape[:2]):
            batch = list(group)
            jobs = [
                (self._with_motors(felt[key], draw), missing[key][1], draw)
                for key in batch
                for draw in range(count)
            ]
            self._done |= dict(zip(batch, np.split(self._run(jobs), len(batch), 1), strict=True))
        return [self._done[key] for key in keys]

    def stand_ins(self, hypothesis: Hypothesis, starts: np.ndarray) -> np.ndarray:
        """Replays that each have a reality gap of their own."""
        if (key := (hypothesis.acting, starts.tobytes())) not in self._done:
            rng, jobs, sent = np.random.default_rng(0), [], self.actions
            for draw in range(STAND_INS):
                if not self.structure.actions.is_discrete:
                    noise = self.actions.std(axis=0) * rng.standard_normal(sent.shape)
                    sent = self.actions + ACTION_NOISE * noise
                script = with_random_gap(hypothesis, self.structure, rng).drive(Script(sent))
                jobs.append((script, starts, draw))
            self._done[key] = self._run(jobs)
        return self._done[key]

    def _run(self, jobs: Sequence[tuple[Script, np.ndarray, int]]) -> np.ndarray:
        episodes = len(jobs[0][1])
        scripts = [
            Script(script.actions[:, at], script.feedback)
            for script, _, _ in jobs
            for at in range(episodes)
        ]
        starts = np.concatenate([starts for _, starts, _ in jobs])
        draws = np.repeat([draw for _, _, draw in jobs], episodes).tolist()
        states = self.simulator.respond(starts, scripts, draws)
        return states.reshape(len(states), len(jobs), episodes, -1)

    def _with_motors(self, script: Script, draw: int) -> Script:
        if not draw or self.structure.actions.is_discrete:
            return script
        spec, sent = self.structure.actions, script.actions
        change = MOTOR_SPREAD * np.random.default_rng(draw).standard_normal(spec.size) * sent
        # At a bound a motor could only be weaker, and the replays' mean would be so too.
        room = np.minimum(spec.high - sent, sent - spec.low).clip(0)
        return Script(sent + change.clip(-room, room), script.feedback)


def until_fall(shown: np.ndarray, states: np.ndarray) -> np.ndarray:
    """What is `shown` of these replays, with NaN once one has fallen, and so stands still."""
    rows = np.arange(len(shown))[:, None, None]
    lasted = (states != states[-1]).any(axis=-1).sum(axis=0) * rows.max() / (len(states) - 1)
    lasted -= (lasted < rows.max()) * TOPPLING * (lasted - SUDDEN).clip(0)
    has_fallen = (rows > lasted) & (rows >= LEAST_ROWS)
    return np.where(has_fallen[..., None], np.nan, shown)
