"""What we know about a source that shows images."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import FrameFormat
from tail_dist.maps import FrameMap
from tail_dist.methods.frames.atlas import Atlas
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.formats import matching_formats, measured
from tail_dist.methods.frames.motion import Motions
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.rollout.requests import Drive, EpisodeRequest

STEPS = 8000
MOST_VALUES = 2**28
"""Large frames get fewer steps, so that they stay within this."""


class FrameSource(Source):
    """An atlas of its frames' tiles stands in the place of a dynamics model."""

    is_repeatable = False

    def __init__(self, problem: Problem, settings: SourceSettings) -> None:
        super().__init__(problem, settings)
        self._format, self.target_format = matching_formats(
            problem.source.observations, problem.target.observations
        )

    @cached_property
    def nothing(self) -> FrameMap | None:
        ours, theirs = self.format, self.target_format
        return FrameMap.identity(ours, theirs.dtype) if ours.shape == theirs.shape else None

    @cached_property
    def format(self) -> FrameFormat:
        return measured(self._format, [*self.reference, *self.random], overshoot=1e-6)

    @cached_property
    def random(self) -> list[Episode]:
        rng = np.random.default_rng(1)
        if self.is_live:
            return self._random_episodes(self.used_actions, 100, min(1600, self._steps // 4), rng)
        # A recording cannot be stepped. Its frames in any order are as far from the policy's.
        frames = np.concatenate([episode.observations[:20] for episode in self.reference[:100]])
        return [
            Episode(rng.choice(frames, episode.steps + 1), episode.actions)
            for episode in self.reference[:8]
        ]

    @cached_property
    def probes(self) -> list[Episode]:
        if not self.is_live:
            return self.reference
        return self._random_episodes(
            self.used_actions, 25, self._steps // 2, np.random.default_rng(3)
        )

    @cached_property
    def varied(self) -> list[Episode]:
        """Probes, and policies with noisy actions. The reference stays out, to be a fair test."""
        if not self.is_live:
            return self.reference
        policies, rng = len(self.problem.policies), np.random.default_rng(5)

        def request() -> EpisodeRequest:
            drive = Drive(int(rng.integers(policies)), action_noise=0.1)
            return EpisodeRequest.draw(drive, min(self.problem.horizon, 200), rng)

        return [*self.probes, *self._gather(request, self._steps // 2)]

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.format, self.varied)

    @cached_property
    def motions(self) -> Motions:
        return Motions(self.atlas, self.varied, self.actions)

    @cached_property
    def own_errors(self) -> tuple[float, float]:
        """What `errors` gives for the source's own episodes."""
        return self.errors(FrameMap.identity(self.format, self.format.dtype), self.reference)

    def errors(self, transform: FrameMap, episodes: Sequence[Episode]) -> tuple[float, float]:
        """The shares that are like nothing in the source: of what moves, and of the steps."""
        footage, camera = Footage(transform.target, episodes, self.format.colours), transform.camera
        unexplained = self.atlas.residuals(camera, footage.frames).var(axis=0).sum()
        moving = footage.frames[:, camera.view.visible].var(axis=0).sum()
        share = min(unexplained / moving, 1) if moving > 1e-6 else 0
        return float(share), self.motions.surprise(transform, footage).share

    def strain(self, transform: FrameMap, episodes: Sequence[Episode]) -> float:
        """By how much the worse of the two errors exceeds the source's own."""
        return float(np.max(np.subtract(self.errors(transform, episodes), self.own_errors)))

    @cached_property
    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """One deviation serves every pixel, since most of them never move."""
        frames = self.sample(256)
        deviation = np.sqrt(frames.var(axis=0, dtype=np.float32).mean()) or 1.0
        return frames.mean(axis=0), np.full(frames.shape[1], deviation)

    def sample(self, count: int) -> np.ndarray:
        """(count, channels) observations from all over the varied episodes."""
        rng = np.random.default_rng(6)
        episodes = (self.varied[at] for at in rng.integers(len(self.varied), size=count))
        return np.stack([each.observations[rng.integers(each.steps + 1)] for each in episodes])

    @property
    def _steps(self) -> int:
        return min(STEPS, MOST_VALUES // self.domain.observations.size)
