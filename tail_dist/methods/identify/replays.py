"""The target's actions, sent through a hypothesis to the source. Each is replayed only once."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice

import numpy as np

from tail_dist.faults import Hypothesis, Structure
from tail_dist.faults.physics import with_random_gap
from tail_dist.methods.source.simulators import Simulator
from tail_dist.rollout.requests import Script

MOTOR_SPREAD = 0.04
"""Replays after the first have slightly different motors, as they have different resets."""
ACTION_NOISE = 0.1
LEAST_ROWS = 6
TOPPLING, SUDDEN = 1 / 3, 20
"""A replay that falls is no guide to a robot that the policy holds up, for this share of its
steps after the first few."""


class Replays:
    """Its arrays are (steps + 1, replays, episodes, the source's channels)."""

    def __init__(
        self, simulator: Simulator, structure: Structure, actions: np.ndarray, lengths: np.ndarray
    ) -> None:
        """`actions` are (steps, episodes, ...) as they were sent, and padded past `lengths`."""
        self.simulator, self.structure, self.actions = simulator, structure, actions
        # A model is quicker on scripts that are all as long.
        self.lengths = lengths if simulator.is_replay else np.full_like(lengths, len(actions))
        self._done: dict[tuple, np.ndarray] = {}
        self._in_gap = cache(
            lambda acting, draw: with_random_gap(acting, structure, np.random.default_rng(-draw))
        )
        self._change = cache(partial(_change, actions))

    def of(
        self, wanted: Sequence[tuple[Hypothesis, np.ndarray]], steps: int, draws: Sequence[int]
    ) -> list[np.ndarray]:
        """For each hypothesis and its (episodes, channels) starts. They run as one batch.

        Draw 0 is exact, and later ones have slightly different motors. Those under 0 are
        stand-ins: each has a reality gap of its own, the same for every hypothesis.
        """
        steps, keys, jobs = min(steps, len(self.actions)), [], {}
        for hypothesis, starts in wanted:
            acting, first = hypothesis.acting, starts.tobytes()
            for draw in draws:
                own = self._in_gap(acting, draw) if draw < 0 else acting
                keys.append(key := (own, first, steps, draw))
                if key not in self._done and key not in jobs:
                    script = self._script(own, self.actions[:steps, : len(starts)], draw)
                    jobs[key] = script, starts, max(draw, -1 - draw)
        if jobs:
            self._done |= dict(zip(jobs, self._run(list(jobs.values()), steps), strict=True))
        return [
            np.stack([self._done[key] for key in keys[at : at + len(draws)]], axis=1)
            for at in range(0, len(keys), len(draws))
        ]

    def _run(self, jobs: Sequence[tuple[Script, np.ndarray, int]], steps: int) -> list[np.ndarray]:
        """(steps + 1, episodes, channels) for each script, its starts and its draw."""
        shares = (self.lengths[: len(jobs[0][1])] / steps).clip(max=1)
        scripts = [
            Script(script.actions[: math.ceil(share * len(script.actions)), at], script.feedback)
            for script, _, _ in jobs
            for at, share in enumerate(shares)
        ]
        starts = np.concatenate([starts for _, starts, _ in jobs])
        draws = np.repeat([draw for _, _, draw in jobs], len(shares)).tolist()
        states = iter(self.simulator.respond(starts, scripts, draws))
        # A replay that has fallen, or has outlasted its episode, stays where it is.
        return [
            np.stack([each.take(rows, 0, mode="clip") for each in islice(states, len(shares))], 1)
            for rows in (np.arange(len(script.actions) + 1) for script, _, _ in jobs)
        ]

    def _script(self, hypothesis: Hypothesis, sent: np.ndarray, draw: int) -> Script:
        if not draw or self.structure.actions.is_discrete:
            return hypothesis.drive(Script(sent))
        if draw < 0:
            return hypothesis.drive(Script(sent + self._change(draw)[: len(sent), : sent.shape[1]]))
        felt, spec = hypothesis.drive(Script(sent)), self.structure.actions
        change = self._change(draw) * felt.actions
        # At a bound a motor could only be weaker, and the replays' mean would be so too.
        room = np.minimum(spec.high - felt.actions, felt.actions - spec.low).clip(0)
        return Script(felt.actions + change.clip(-room, room), felt.feedback)


def _change(actions: np.ndarray, draw: int) -> np.ndarray:
    """A stand-in's noise in all the actions, or else the share by which each motor differs."""
    rng = np.random.default_rng([abs(draw), draw < 0])
    if draw < 0:
        return ACTION_NOISE * actions.std(axis=0) * rng.standard_normal(actions.shape)
    return MOTOR_SPREAD * rng.standard_normal(actions.shape[-1:])


def until_fall(shown: np.ndarray, states: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """What is `shown` of these replays, with NaN once one falls or reaches its length.

    The first few rows always count.
    """
    rows = np.arange(len(shown))[:, None, None]
    lasted = (states != states[-1]).any(axis=-1).sum(axis=0) * rows.max() / (len(states) - 1)
    has_fallen = lasted < lengths[: states.shape[2]].clip(max=rows.max())
    lasted -= has_fallen * TOPPLING * (lasted - SUDDEN).clip(0)
    is_over = (rows > lasted) & (rows >= LEAST_ROWS)
    return np.where(is_over[..., None], np.nan, shown)
