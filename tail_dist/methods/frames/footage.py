"""A domain's episodes, boiled down to what the search for a camera looks at."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import LUMA, FrameFormat

MOST_FRAMES = 48
MOST_STEPS = 160
MOST_NOISE = 0.15


class Footage:
    """The newest frame of each stack, from 0 to 1. It is made grey where the source is."""

    def __init__(self, form: FrameFormat, episodes: Sequence[Episode], most_colours: int) -> None:
        self.format, self.episodes = form, episodes
        self.colours = min(form.colours, most_colours)

    def levels(self, values: np.ndarray) -> np.ndarray:
        pixels = self.format.levels(values)
        if self.colours < self.format.colours:
            pixels = pixels @ LUMA[:, None].astype(np.float32)
        return pixels.clip(0, 1)

    def pixels(self, observations: np.ndarray) -> np.ndarray:
        """(..., channels) -> (..., pixels, colours)"""
        return self.levels(self.format.newest(observations))

    @cached_property
    def observations(self) -> np.ndarray:
        """(frames, channels), distinct, and from as many episodes as can be."""
        rng = np.random.default_rng(0)
        share = -(-4 * MOST_FRAMES // len(self.episodes))
        chosen = [
            (turn, rng.random(), episode.observations[at])
            for episode in self.episodes
            for turn, at in enumerate(rng.permutation(episode.steps + 1)[:share])
        ]
        distinct = {row.tobytes(): row for *_, row in sorted(chosen, key=lambda each: each[:2])}
        return np.stack(list(distinct.values())[:MOST_FRAMES])

    @cached_property
    def frames(self) -> np.ndarray:
        """(frames, pixels, colours)"""
        return self.pixels(self.observations)

    @cached_property
    def still(self) -> np.ndarray:
        """(pixels,) those that never change by more than the noise, in any frame."""
        low = np.min([episode.observations.min(axis=0) for episode in self.episodes], axis=0)
        high = np.max([episode.observations.max(axis=0) for episode in self.episodes], axis=0)
        reach = (self.pixels(high) - self.pixels(low)).max(axis=1)
        return reach <= min(0.02 + 2 * np.quantile(reach, 0.1), MOST_NOISE)

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distinct steps: frames (N, 2, pixels, colours), actions, and which ended the episode.

        Up to half are endings, since those alone may tell a goal from a decoy.
        """
        rng = np.random.default_rng(0)
        places = [(each, at) for each in self.episodes for at in range(each.steps)]
        kinds: tuple[dict, dict] = {}, {}
        for place in rng.permutation(len(places)):
            episode, at = places[place]
            ends = episode.terminated and at == episode.steps - 1
            if len(kinds[ends]) < (MOST_STEPS // 2 if ends else MOST_STEPS):
                pair, action = episode.observations[at : at + 2], episode.actions[at]
                kinds[ends][pair.tobytes(), action.tobytes()] = pair, action, ends
        chosen = [*kinds[True].values(), *kinds[False].values()][:MOST_STEPS]
        pairs, actions, endings = map(np.array, zip(*chosen, strict=True))
        return self.pixels(pairs), actions, endings
