"""Everything that we know about the source, each part gathered when it is first needed."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.faults import Structure
from tail_dist.maps import AffineMap, ChannelMap, Transform, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.simulators import LinearModel, Replayer, Simulator
from tail_dist.methods.source.structure import find_structure
from tail_dist.methods.source.transitions import Transitions
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

if TYPE_CHECKING:
    from tail_dist.methods.source.dynamics import Dynamics

WAVE = 16
"""Episodes asked for at once."""


class Source:
    """Its seeds do not depend on the run's, so every run on one source shares one cached model."""

    wave, reference_steps = WAVE, 8000

    def __init__(self, problem: Problem, settings: SourceSettings) -> None:
        self.problem, self.settings = problem, settings
        self.domain = problem.source
        self.is_live = not self.domain.recorded
        self.identity = ChannelMap.identity(self.domain.observations.size)
        self._size = int(np.clip(self.domain.observations.size, 4, 20))

    @property
    def nothing(self) -> Transform | None:
        """The map that does nothing, where there is one."""
        is_alike = self.domain.observations.size == self.problem.target.observations.size
        return self.identity if is_alike else None

    def undo_map(self, transform: Transform, action_map: Any = None) -> UndoMap:
        undo = self.problem.undo_map(transform, action_map)
        if action_map is None or self.domain.observations.has_image:
            return undo
        return replace(undo, echoes=self.structure.echoes)

    @cached_property
    def behaviour(self) -> list[list[Episode]]:
        """For each policy, whole episodes as it should run: what the target is compared with."""
        if not self.is_live:
            return [list(self.domain.recorded)] * max(1, len(self.problem.policies))
        return [self._whole_episodes(index) for index in range(len(self.problem.policies))]

    @cached_property
    def reference(self) -> list[Episode]:
        return [episode for episodes in self.behaviour for episode in episodes]

    @cached_property
    def used_actions(self) -> ActionSpec:
        """The range that the policy uses of each action. Every probe of the target keeps to it."""
        taken = np.concatenate([episode.actions for episode in self.reference])
        return self.domain.actions.narrowed_to(taken)

    @cached_property
    def actions(self) -> ActionSpec:
        """± the largest of them, for all: a rewired target and a trial may need that much."""
        largest = np.abs([self.used_actions.low, self.used_actions.high]).max(initial=0)
        return self.domain.actions.narrowed_to(
            np.outer([-largest, largest], np.ones(self.domain.actions.size))
        )

    @cached_property
    def envelope(self) -> np.ndarray:
        """(2, channels) what the policies see in the source, and as much again on either side."""
        seen = np.concatenate([episode.observations for episode in self.reference])
        slack = np.full(seen.shape[1], np.inf)
        sensed = self.structure.sensed
        slack[sensed] = np.maximum(np.ptp(seen, axis=0), 4 * self.structure.deviation)[sensed]
        return np.stack([seen.min(axis=0) - slack, seen.max(axis=0) + slack])

    @cached_property
    def random(self) -> list[Episode]:
        """Episodes of random actions: what a policy that does not work looks like."""
        rng = np.random.default_rng(1)
        if not self.is_live:
            steps = min(self.problem.horizon, 50)
            return self.replay([self.probe(steps, rng) for _ in range(WAVE)], rng)
        return self._random_episodes(
            self.used_actions, 200, WAVE * min(200, self.problem.horizon), rng
        )

    @cached_property
    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean under the policies, and the deviation that errors are measured in."""
        usual, random = (
            np.concatenate([episode.observations for episode in episodes])
            for episodes in (self.reference, self.random if self.is_live else self.reference)
        )
        # A policy that holds a channel still would otherwise make its least wobble look huge.
        deviation = np.maximum(usual.std(axis=0), 0.25 * random.std(axis=0))
        return usual.mean(axis=0), np.where(deviation > 1e-9, deviation, 1)

    def features(self, observations: np.ndarray) -> np.ndarray:
        """(T, channels) -> what episodes are compared by."""
        return observations / self.spread[1]

    @cached_property
    def usual_states(self) -> np.ndarray:
        """(states, channels): a sample of what the policies see."""
        return Transitions.of(self.reference, self.actions).thinned(4000).after

    @cached_property
    def structure(self) -> Structure:
        return find_structure(self)

    @cached_property
    def simulator(self) -> Simulator:
        return Replayer(self.domain, self.structure) if self.is_live else self.linear_model

    @cached_property
    def linear_model(self) -> LinearModel:
        episodes = [*self.reference, *self.random] if self.is_live else self.domain.recorded
        return LinearModel(episodes, self.structure)

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether the same actions always give the same observations, whatever the reset."""
        if not self.is_live:
            return False
        rng = np.random.default_rng(2)
        scripts = [episode.actions[:100] for episode in (*self.reference[:1], *self.random[:3])]
        return all(
            np.array_equal(first.observations, other.observations)
            for first, *others in (self.replay([script] * 8, rng) for script in scripts)
            for other in others
        )

    @cached_property
    def dynamics(self) -> "Dynamics":
        """Cached by the episodes that every run takes, which show the simulator and the policy."""
        from tail_dist.methods.source.training import cached, train

        def learn() -> "Dynamics":
            episodes = self._varied_episodes() if self.is_live else self.domain.recorded
            self.problem.reporter.phase("Learning the source's dynamics")
            steps = Transitions.of(episodes, self.actions).thinned(200_000)
            return train(steps, self._size * self.settings.updates_per_channel, self.problem.device)

        known = [*self.reference, *self.random] if self.is_live else self.domain.recorded
        key = [part for each in known for part in (each.observations, each.actions)]
        key += [each.actions for each in self.problem.target.recorded if self.is_live]
        key.append(np.array([*astuple(self.settings), self.problem.horizon]))
        key.append(np.array([self.actions.size, *self.actions.low, *self.actions.high]))
        return cached(learn, key, self.problem.cache)

    def probe(self, steps: int, rng: np.random.Generator, amplitude: float = 1.0) -> np.ndarray:
        """Random actions, among those whose effect the source can show."""
        actions = random_actions(self.used_actions, steps, rng, amplitude)
        if self.is_live or not self.actions.is_discrete:
            return actions
        taken = np.concatenate([episode.actions for episode in self.domain.recorded])
        choices, counts = np.unique(taken, return_counts=True)
        shown = choices[counts >= min(20, counts.max() / 3)]
        return np.where(np.isin(actions, shown), actions, rng.choice(shown, steps))

    def replay(self, scripts: Sequence[np.ndarray], rng: np.random.Generator) -> list[Episode]:
        """The source's response to each action sequence, from a reset of its own."""
        if not self.is_live:
            return self._imagine(scripts, rng)
        return self.domain.collect(
            [EpisodeRequest.draw(Script(script), len(script), rng) for script in scripts]
        )

    def _imagine(self, scripts: Sequence[np.ndarray], rng: np.random.Generator) -> list[Episode]:
        """A recorded source cannot be stepped, so its model stands in."""
        firsts = np.stack([episode.observations[0] for episode in self.domain.recorded])
        return self.dynamics.imagine(rng.choice(firsts, len(scripts)), scripts, self.actions)

    def _whole_episodes(self, policy: int) -> list[Episode]:
        rng, horizon = np.random.default_rng([0, policy]), self.problem.horizon
        steps = min(self.reference_steps, 20 * horizon)
        return self._gather(lambda: EpisodeRequest.draw(Drive(policy), horizon, rng), steps)

    def _random_episodes(
        self, spec: ActionSpec, length: int, steps: int, rng: np.random.Generator
    ) -> list[Episode]:
        length = min(length, self.problem.horizon)

        def request() -> EpisodeRequest:
            amplitude = min(1.0, rng.uniform(0.2, 2))
            script = Script(random_actions(spec, length, rng, amplitude))
            return EpisodeRequest.draw(script, length, rng)

        return self._gather(request, steps)

    def _varied_episodes(self) -> list[Episode]:
        """The states that a repair passes through: probes, a confused policy, a working one."""
        rng, steps = np.random.default_rng(3), self._size * self.settings.steps_per_channel
        # The reference episodes stay out, so that they can show how well the model generalises.
        episodes = [*self.random, *self._random_episodes(self.actions, 25, steps // 4, rng)]
        for policy in range(len(self.problem.policies)):
            share = steps // len(self.problem.policies)
            episodes += self._shaken_episodes(policy, 0.4, 200, share // 4, rng)
            episodes += self._shaken_episodes(policy, 0.1, 600, share // 2, rng)
        if log := [each for each in self.problem.target.recorded if each.steps]:
            episodes += self._replayed_episodes(log, steps // 2, rng)
        return episodes

    def _replayed_episodes(
        self, log: Sequence[Episode], steps: int, rng: np.random.Generator
    ) -> list[Episode]:
        """A failing policy holds the robot in corners that only its own actions lead to."""

        def request() -> EpisodeRequest:
            actions = log[int(rng.integers(len(log)))].actions[: self.problem.horizon]
            return EpisodeRequest.draw(Script(actions), len(actions), rng)

        return self._gather(request, steps)

    def _shaken_episodes(
        self, policy: int, most: float, length: int, steps: int, rng: np.random.Generator
    ) -> list[Episode]:
        """The policy with noisy actions, behind maps that are wrong by up to `most` deviations."""
        (mean, deviation), layout = self.spread, self.domain.observations

        def request() -> EpisodeRequest:
            size = most * rng.random()
            mixing = size * rng.standard_normal((layout.size, layout.size)) / layout.size**0.5
            weight = np.eye(layout.size) + deviation[:, None] * mixing / deviation
            undo = UndoMap(AffineMap(weight, mean - weight @ mean), layout, layout)
            drive = Drive(policy, undo, action_noise=2 * most * rng.random(), limits=self.actions)
            return EpisodeRequest.draw(drive, min(length, self.problem.horizon), rng)

        return self._gather(request, steps)

    def _gather(self, request: Callable[[], EpisodeRequest], steps: int) -> list[Episode]:
        self.problem.reporter.phase("Running the source")
        episodes: list[Episode] = []
        while sum(episode.steps for episode in episodes) < steps:
            episodes += self.domain.collect([request() for _ in range(self.wave)])
        return episodes


def random_actions(
    spec: ActionSpec, steps: int, rng: np.random.Generator, amplitude: float = 1.0
) -> np.ndarray:
    """Uniform actions, each held for one to three steps so that slow channels move too."""
    actions = np.repeat(spec.sample(rng, steps), rng.integers(1, 4, steps), axis=0)[:steps]
    return actions if spec.is_discrete else spec.centre + amplitude * (actions - spec.centre)
