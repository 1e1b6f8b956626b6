"""What we know about a source that shows images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import FieldMaps, FrameMap, Transform
from tail_dist.maps.fields import Part
from tail_dist.methods.frames.formats import Feed, matching_feeds
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.tail.frames import FrameScaling
from tail_dist.rollout.requests import Drive, EpisodeRequest

STEPS, LEAST_STEPS, MOST_VALUES = 8000, 1500, 2**26
"""Large frames get fewer steps, so that they stay within so many values."""


class FrameSource(Source):
    wave = 8

    def __init__(self, problem: Problem, settings: SourceSettings) -> None:
        super().__init__(problem, settings)
        self._layouts = problem.source.observations, problem.target.observations
        self._feeds, self.target_feeds = matching_feeds(*self._layouts)
        self.reference_steps = min(STEPS, max(MOST_VALUES // self._layouts[0].size, LEAST_STEPS))
        self.vectors = [span for field, span in self._layouts[0].spans if not field.is_image]

    @cached_property
    def feeds(self) -> list[Feed]:
        return [feed.measured([*self.reference, *self.random], 1e-6) for feed in self._feeds]

    @cached_property
    def nothing(self) -> Transform | None:
        ours, theirs = ([(f.path, f.shape) for f in each.fields] for each in self._layouts)
        if [shape for _, shape in ours] != [shape for _, shape in theirs] or (
            ours[1:] and ours != theirs
        ):
            return None
        pairs = zip(self.feeds, self.target_feeds, strict=True)
        return self.joined([(b, FrameMap.identity(a.format, b.format.dtype)) for a, b in pairs])

    def joined(self, maps: Sequence[tuple[Feed, FrameMap]]) -> Transform:
        """For each of the source's cameras, the target's and its map -> a map for all the keys."""
        ours, theirs = self._layouts
        if not (ours.fields[1:] or theirs.fields[1:]):
            return maps[0][1]
        places = {field.path: span for field, span in theirs.spans}
        cameras = (Part(feed.span.start, feed.span.stop, own) for feed, own in maps)
        return FieldMaps(
            tuple(
                next(cameras) if f.is_image else Part(places[f.path].start, places[f.path].stop)
                for f in ours.fields
            ),
            theirs.size,
        )

    @cached_property
    def random(self) -> list[Episode]:
        rng = np.random.default_rng(1)
        if self.is_live:
            return self._random_episodes(self.used_actions, 100, self.reference_steps // 2, rng)
        # A recording cannot be stepped. Its frames in any order are as far from the policy's.
        frames = np.concatenate([episode.observations[:20] for episode in self.reference[:100]])
        return [
            replace(episode, observations=rng.choice(frames, episode.steps + 1))
            for episode in self.reference[:8]
        ]

    @cached_property
    def shaken(self) -> list[Episode]:
        """The policies, with noisy actions. The reference stays out, to be a fair test."""
        if not self.is_live:
            return [each for at, each in enumerate(self.reference) if at % 8 != 7]
        policies, rng = len(self.problem.policies), np.random.default_rng(5)

        def request() -> EpisodeRequest:
            drive = Drive(int(rng.integers(policies)), action_noise=0.1)
            return EpisodeRequest.draw(drive, min(self.problem.horizon, 300), rng)

        return self._gather(request, self.reference_steps // 2)

    def sample(self, count: int) -> np.ndarray:
        """(count, channels) observations from all over, but not of the reference."""
        rng, every = np.random.default_rng(6), [*self.random, *self.shaken]
        episodes = (every[at] for at in rng.integers(len(every), size=count))
        return np.stack([each.observations[rng.integers(each.steps + 1)] for each in episodes])

    def features(self, observations: np.ndarray) -> np.ndarray:
        """Each camera's block means, and each vector in deviations, all with the same weight."""
        scalings, deviations = self._scales
        parts = [
            scaling.standardise(torch.tensor(observations[:, feed.span])).numpy()
            for feed, scaling in zip(self.feeds, scalings, strict=True)
        ]
        parts += [
            observations[:, at] / own for at, own in zip(self.vectors, deviations, strict=True)
        ]
        joined = np.hstack([part / np.sqrt(part.shape[1]) for part in parts])
        return joined * np.sqrt(joined.shape[1] / len(parts))

    @cached_property
    def _scales(self) -> tuple[list[FrameScaling], list[np.ndarray]]:
        sample = self.sample(256)
        scalings = [FrameScaling.of_frames(own.format, sample[:, own.span]) for own in self.feeds]
        deviations = [sample[:, span].std(axis=0) for span in self.vectors]
        return scalings, [np.where(each > 1e-9, each, 1) for each in deviations]
