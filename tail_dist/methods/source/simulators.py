"""What the source does under given actions: by replay, or else by a linear model of it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Protocol

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.faults import Structure
from tail_dist.faults.fault import earlier
from tail_dist.rollout.requests import Domain, EpisodeRequest, Script

RESETS = 256
"""How many of the source's resets a replay chooses among."""
LAGS = 4
RIDGE = 3e-3


class Simulator(Protocol):
    window: int
    """The most steps for which its answer is of use."""
    is_replay: bool
    """A replay begins at a reset, and a model wherever it is told to."""

    def respond(
        self, starts: np.ndarray, scripts: Sequence[Script], draws: Sequence[int]
    ) -> list[np.ndarray]:
        """(steps + 1, channels) for each script, from (scripts, channels) first observations.

        Each draw is another reset near the start. A replay that falls is shorter.
        """


class Replayer:
    window, is_replay = 50, True

    def __init__(self, source: Domain, structure: Structure) -> None:
        self.source, self.structure = source, structure

    @cached_property
    def resets(self) -> np.ndarray:
        """(RESETS, channels) the first observation of each seed."""
        idle = Script(self.structure.actions.sample(np.random.default_rng(0), 0))
        episodes = self.source.collect([EpisodeRequest(idle, 0, seed) for seed in range(RESETS)])
        return np.stack([episode.observations[0] for episode in episodes])

    def respond(
        self, starts: np.ndarray, scripts: Sequence[Script], draws: Sequence[int]
    ) -> list[np.ndarray]:
        sensed = self.structure.sensed
        distinct, which = np.unique(starts, axis=0, return_inverse=True)
        misses = (self.resets - distinct[:, None])[..., sensed] / self.structure.deviation[sensed]
        seeds = np.argsort(np.log1p(misses**2).sum(axis=-1))[which, draws].tolist()
        requests = [
            EpisodeRequest(script, len(script.actions), seed)
            for script, seed in zip(scripts, seeds, strict=True)
        ]
        return [episode.observations for episode in self.source.collect(requests)]


class LinearModel:
    """x′ = x + W [x, a, the actions before, 1] over the sensed channels, by ridge regression.

    Motions differ between recordings, and in each the joints move in step. So what a joint takes
    from the others is shrunk, by as much as predicts held-out episodes best.
    """

    window, is_replay = 10, False

    def __init__(self, episodes: Sequence[Episode], structure: Structure) -> None:
        self.structure, sensed, spec = structure, structure.sensed, structure.actions
        episodes = [episode for episode in episodes if episode.steps]
        states = np.concatenate([episode.observations for episode in episodes])
        self._state_range = _widened(states, structure.deviation)
        sent = np.concatenate([self._features(episode.actions) for episode in episodes])
        self._action_range = _widened(sent, structure.action_deviation)
        inputs, changes = self._steps(episodes)

        is_foreign = np.zeros((inputs.shape[1], len(sensed)), dtype=bool)
        joints = structure.joints
        for motor, channels in zip(joints.motors, joints.sensors.T, strict=True):
            own = np.isin(sensed, channels)
            rows = np.r_[own, np.tile(np.arange(spec.size) == motor, LAGS), True]
            is_foreign[np.ix_(~rows, own)] = True

        after = np.concatenate([episode.observations[1:] for episode in episodes])
        self._lag_range = np.quantile(
            after[:, joints.positions] - self._targets(sent), [0.05, 0.95], axis=0
        )
        self._lag_range += np.outer([-1, 1], structure.deviation[joints.positions])

        patterns, kinds = np.unique(is_foreign.T, axis=0, return_inverse=True)

        def fit(rows: slice, shrinkage: float) -> np.ndarray:
            x, y = inputs[rows], changes[rows]
            gram, moments = x.T @ x / len(x), x.T @ y / len(x)
            weights = np.zeros(moments.shape)
            for kind, pattern in enumerate(patterns):
                penalty = np.diag(RIDGE + shrinkage * pattern)
                weights[:, kinds == kind] = np.linalg.solve(
                    gram + penalty, moments[:, kinds == kind]
                )
            return weights

        def held_out_error(shrinkage: float) -> float:
            halves = np.s_[: len(inputs) // 2], np.s_[len(inputs) // 2 :]
            misses = [inputs[b] @ fit(a, shrinkage) - changes[b] for a, b in (halves, halves[::-1])]
            return float(np.log(np.mean(np.concatenate(misses) ** 2, axis=0) + 1e-30).sum())

        shrinkage = min((0.0, 0.1, 1e3), key=held_out_error)
        # An impact is beyond any line, so its step counts for less.
        squares = (inputs @ fit(np.s_[:], shrinkage) - changes) ** 2
        weights = 1 / (1 + np.mean(squares / (np.median(squares, axis=0) + 1e-30), axis=1))
        inputs, changes = (
            np.sqrt(weights / weights.mean())[:, None] * x for x in (inputs, changes)
        )
        self._weights = fit(np.s_[:], shrinkage)

    def step_loss(self, episodes: Sequence[Episode]) -> float:
        """In nats a step, of each from the one before: Laplace errors of the likeliest size."""
        inputs, changes = self._steps(episodes)
        return float(np.log(np.abs(inputs @ self._weights - changes).mean(axis=0) + 1e-30).sum())

    def respond(
        self, starts: np.ndarray, scripts: Sequence[Script], draws: Sequence[int]
    ) -> list[np.ndarray]:
        # A fault of the control rate changes how many steps the source takes.
        runs = groupby(zip(starts, scripts, strict=True), lambda pair: len(pair[1].actions))
        return [each for _, run in runs for each in self._rolled_out(*zip(*run, strict=True))]

    def _rolled_out(self, starts: Sequence[np.ndarray], scripts: Sequence[Script]) -> np.ndarray:
        """(scripts, steps + 1, channels), of equally long scripts."""
        structure, size = self.structure, self.structure.actions.size
        sent = self._lagged(np.stack([script.actions for script in scripts], axis=1))
        none = np.zeros((size, structure.size))
        feedback = np.stack([none if each.feedback is None else each.feedback for each in scripts])
        states = [np.clip(starts, *self._state_range)]
        if structure.joints.are_servos:
            # A servo that tracked well has not shown what it does about a large error.
            at, bounds = (
                structure.joints.positions,
                self._targets(sent[0]) + self._lag_range[:, None],
            )
            states[0][:, at] = states[0][:, at].clip(*bounds).clip(*self._state_range[:, at])
        for actions in sent:
            state = states[-1].copy()
            actions = actions + np.tile((feedback @ state[..., None])[..., 0], LAGS)
            actions = actions.clip(*np.tile(self._action_range, LAGS))
            state[:, structure.sensed] += self._inputs(state, actions) @ self._weights
            states.append(state.clip(*self._state_range))
        return np.stack(states, axis=1)

    def _steps(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
        inputs = [
            self._inputs(each.observations[:-1], self._lagged(each.actions)) for each in episodes
        ]
        changes = [
            np.diff(each.observations[:, self.structure.sensed], axis=0) for each in episodes
        ]
        return np.concatenate(inputs), np.concatenate(changes)

    def _targets(self, actions: np.ndarray) -> np.ndarray:
        return self.structure.joints.reach * actions[:, self.structure.joints.motors]

    def _features(self, actions: np.ndarray) -> np.ndarray:
        spec = self.structure.actions
        return spec.encode(actions) if spec.is_discrete else actions

    def _lagged(self, actions: np.ndarray) -> np.ndarray:
        sent = self._features(actions)
        return np.concatenate([earlier(sent, lag, sent[0]) for lag in range(LAGS)], axis=-1)

    def _inputs(self, states: np.ndarray, lagged: np.ndarray) -> np.ndarray:
        structure = self.structure
        standard = ((states - structure.mean) / structure.deviation)[:, structure.sensed]
        actions = lagged / np.tile(structure.action_deviation, LAGS)
        return np.column_stack([standard, actions, np.ones(len(states))])


def _widened(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """(2, columns) bounds beyond which the source has surely never been."""
    slack = np.ptp(values, axis=0) + 10 * deviation
    return np.stack([values.min(axis=0) - slack, values.max(axis=0) + slack])
