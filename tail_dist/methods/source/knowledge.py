"""Everything that we know about the source, each part gathered when it is first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, ChannelMap, UndoMap
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.dynamics import Dynamics, Steps
from tail_dist.methods.source.probes import random_actions
from tail_dist.methods.source.training import dynamics_for
from tail_dist.methods.source.transitions import Transitions
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script

WAVE = 16
"""Episodes asked for at once."""
LEAST_REFERENCE_STEPS = 8000


class Source:
    """Its seeds do not depend on the run's, so every run on one source shares one cached model."""

    def __init__(self, problem: Problem, settings: SourceSettings) -> None:
        self.problem, self.settings = problem, settings
        self.domain, self.actions = problem.source, problem.source.actions
        self.is_live = not self.domain.recorded
        self.identity = ChannelMap.identity(self.domain.observations.size)
        self._size = int(np.clip(self.domain.observations.size, 4, 20))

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
    def random(self) -> list[Episode]:
        """Episodes of random actions: what a policy that does not work looks like."""
        rng = np.random.default_rng(1)
        if not self.is_live:
            steps = min(self.problem.horizon, 50)
            return self.replay([self.probe(steps, rng) for _ in range(WAVE)], rng)
        return self._random_episodes(200, WAVE * min(200, self.problem.horizon), rng)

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

    @cached_property
    def usual_states(self) -> np.ndarray:
        """(states, channels): a sample of what the policies see."""
        return Transitions.of(self.reference, self.actions).thinned(4000).after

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
    def dynamics(self) -> Dynamics:
        episodes = self._varied_episodes() if self.is_live else self.domain.recorded
        self.problem.reporter.phase("Learning the source's dynamics")
        steps = Transitions.of(episodes, self.actions).thinned(200_000)
        updates = self._size * self.settings.updates_per_channel
        return dynamics_for(steps, updates, self.problem.device, self.problem.cache)

    def probe(self, steps: int, rng: np.random.Generator, amplitude: float = 1.0) -> np.ndarray:
        """Random actions, among those whose effect the source can show."""
        actions = random_actions(self.actions, steps, rng, amplitude)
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
        model, longest = self.dynamics, max(map(len, scripts))
        actions = torch.zeros(len(scripts), longest, self.actions.size)
        for row, script in enumerate(scripts):
            actions[row, : len(script)] = torch.tensor(self.actions.encode(script))
        firsts = np.stack([episode.observations[0] for episode in self.domain.recorded])
        firsts = rng.choice(firsts, len(scripts))
        states = [model.states(firsts)]
        unknown = torch.zeros(len(scripts), 2 * len(model.flags))
        for step in range(longest):
            standstill = Steps(states[-1], actions[:, step], states[-1], unknown)
            states.append((states[-1] - model.misses(standstill)).clamp(-1e3, 1e3))
        observations = np.repeat(firsts[:, None], longest + 1, axis=1)
        smooth = torch.stack(states, dim=1) * model.deviation[model.smooth]
        observations[..., model.smooth.numpy()] = (smooth + model.mean[model.smooth]).numpy()
        return [
            Episode(observations[row, : len(script) + 1], script)
            for row, script in enumerate(scripts)
        ]

    def _whole_episodes(self, policy: int) -> list[Episode]:
        rng, horizon = np.random.default_rng([0, policy]), self.problem.horizon
        steps = min(LEAST_REFERENCE_STEPS, 20 * horizon)
        return self._gather(lambda: EpisodeRequest.draw(Drive(policy), horizon, rng), steps)

    def _random_episodes(self, length: int, steps: int, rng: np.random.Generator) -> list[Episode]:
        length = min(length, self.problem.horizon)

        def request() -> EpisodeRequest:
            amplitude = min(1.0, rng.uniform(0.2, 2))
            script = Script(random_actions(self.actions, length, rng, amplitude))
            return EpisodeRequest.draw(script, length, rng)

        return self._gather(request, steps)

    def _varied_episodes(self) -> list[Episode]:
        """The states that a repair passes through: probes, a confused policy, a working one."""
        rng, steps = np.random.default_rng(3), self._size * self.settings.steps_per_channel
        # The reference episodes stay out, so that they can show how well the model generalises.
        episodes = [*self.random, *self._random_episodes(25, steps // 4, rng)]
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
            drive = Drive(policy, undo, action_noise=2 * most * rng.random())
            return EpisodeRequest.draw(drive, min(length, self.problem.horizon), rng)

        return self._gather(request, steps)

    def _gather(self, request: Callable[[], EpisodeRequest], steps: int) -> list[Episode]:
        self.problem.reporter.phase("Running the source")
        episodes: list[Episode] = []
        while sum(episode.steps for episode in episodes) < steps:
            episodes += self.domain.collect([request() for _ in range(WAVE)])
        return episodes
