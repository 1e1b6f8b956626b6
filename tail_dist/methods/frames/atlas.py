"""What each tile of the source's frames can look like, and what leads from one look to the next.

Whole frames seldom recur, even in a replay, but tiles do. So a frame that the source never showed
can still be pieced together from its tiles.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.formats import Feed

LEAST_TILE, MOST_TILES = 8, 12
"""Pixels along a tile's side, and tiles along a frame's."""
MOST_LOOKS = 160
MOST_GAIN = 0.7
PRIOR_ACTIONS, PRIOR_ENDINGS = 4.0, 0.5
"""The steps that a label's overall rate counts for, beside those of one change."""


def labels_of(episode: Episode, actions: ActionSpec) -> np.ndarray:
    """(T, actions + 1) from 0 to 1: what was sent in each step, and whether it was the end."""
    sent = actions.encode(episode.actions)
    ends = episode.terminated * (np.arange(episode.steps) == episode.steps - 1)
    return np.column_stack([sent if actions.is_discrete else (sent.clip(-1, 1) + 1) / 2, ends])


class Atlas:
    def __init__(
        self, feed: Feed, scripted: Sequence[Episode], driven: Sequence[Episode], spec: ActionSpec
    ) -> None:
        """A policy's actions follow from its frames, so only `scripted` tells what actions do."""
        form, episodes = feed.format, [*scripted, *driven]
        self.tiles = _tiles(form.size)
        """(tiles, pixels of one)"""
        self._places = np.unique(self.tiles, return_index=True)[1]
        frames = np.concatenate([feed.newest(episode.observations) for episode in episodes])
        rng = np.random.default_rng(0)
        sample = form.levels(frames[rng.integers(len(frames), size=256)])
        self.background = np.median(sample, axis=0)
        looks, numbers = zip(*(_looks(frames[:, tile], rng) for tile in self.tiles), strict=True)
        most = max(map(len, looks))
        self.looks = form.levels(np.stack([each[np.arange(most) % len(each)] for each in looks]))
        """(tiles, looks, pixels of one, colours), the commonest first."""
        # A change tells the same wherever it shows, so tiles share their looks' numbers.
        kinds = np.unique(_rows(np.concatenate(self.looks)), return_inverse=True)[1]
        self._kinds: np.ndarray = kinds.reshape(self.looks.shape[:2])

        lasts = np.cumsum([episode.steps + 1 for episode in episodes]) - 1
        firsts, seen = np.delete(np.arange(len(frames)), lasts), np.transpose(numbers)
        changes = self._changes(seen[firsts], seen[firsts + 1])
        labels = np.concatenate([labels_of(episode, spec) for episode in episodes])
        counted = np.ones_like(labels)
        counted[sum(episode.steps for episode in scripted) :, :-1] = 0
        self._usual = np.average(labels, axis=0, weights=counted + 1e-9).clip(0.01, 0.99)
        # The change -1 has no steps, and so the usual rates.
        self._known, steps = np.unique(np.r_[-1, changes.ravel()]), np.nonzero(changes >= 0)[0]
        sums = np.zeros((len(self._known), 2, labels.shape[1]))
        rows = np.searchsorted(self._known, changes[changes >= 0])
        np.add.at(sums, rows, np.stack([labels * counted, counted], axis=1)[steps])
        prior = np.r_[[PRIOR_ACTIONS] * spec.size, PRIOR_ENDINGS]
        self._rates = (sums[:, 0] + prior * self._usual) / (sums[:, 1] + prior)

    @cached_property
    def colours(self) -> np.ndarray:
        """(count, colours) every one that the looks hold."""
        pixels = self.looks.reshape(-1, self.looks.shape[-1])
        return pixels[np.unique(_rows(pixels), return_index=True)[1]]

    def nearest(
        self, camera: Camera, shown: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(frames, tiles) the looks that the camera shows most like `shown`, and their misses."""
        view, count = camera.view, len(self.tiles)
        looks = camera.colouring(self.looks[:, :most])
        looks = looks.reshape(count, looks.shape[1], -1)
        tiles = np.take(view.backward(shown), self.tiles, axis=1).reshape(len(shown), count, -1)
        seen = np.repeat(view.seen[self.tiles], shown.shape[-1], axis=1).astype(np.float32)
        distances = looks**2 @ seen[..., None] - 2 * (looks @ tiles.transpose(1, 2, 0))
        # Of looks that the camera shows alike, the commonest wins whatever the rounding.
        distances += 1e-5 * np.arange(looks.shape[1], dtype=np.float32)[:, None]
        return distances.argmin(axis=1).T, distances.min(axis=1).T + (tiles**2).sum(axis=2)

    def mosaic(self, camera: Camera, shown: np.ndarray, most: int = MOST_LOOKS) -> np.ndarray:
        """For each frame of the target, the source's frame that those looks make up."""
        pieces = self.looks[np.arange(len(self.tiles)), self.nearest(camera, shown, most)[0]]
        return np.take(pieces.reshape(len(shown), -1, pieces.shape[-1]), self._places, axis=1)

    def step_losses(self, camera: Camera, pairs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(steps,) -log p(labels | how the tiles changed) / p(labels).

        The action's part is a mean over the tiles that change, and any one may foretell an ending.
        An ending can only count against a camera, and an action little for it: behind a map that
        takes a decoy for the goal, the wrong camera makes the policy's steps the more familiar.
        """
        looks, misses = self.nearest(camera, pairs.reshape(-1, *pairs.shape[2:]), MOST_LOOKS)
        changes, moved = self._changes(looks[::2], looks[1::2]), looks[::2] != looks[1::2]
        # A look that the atlas lacks would pass for another.
        misses = misses[::2] + misses[1::2]
        changes[misses > 3 * np.median(misses[moved] if moved.any() else 0) + 0.05] = -1
        rows = np.searchsorted(self._known, changes) % len(self._known)
        rates, usual = self._rates[rows * (self._known[rows] == changes)], self._usual
        rates[..., -1] = np.max(rates[..., -1], axis=1, where=moved, initial=1e-3)[:, None]
        sent = labels[:, None]
        losses = sent * np.log(usual / rates) + (1 - sent) * np.log((1 - usual) / (1 - rates))
        actions = losses[..., :-1].sum(axis=2).clip(-MOST_GAIN).sum(axis=1)
        return actions / np.maximum(moved.sum(axis=1), 1) + losses[:, 0, -1].clip(0)

    def _changes(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """(steps, tiles) a number for each change of look, and -1 for none or a rare look."""
        tiles, most = np.arange(len(self.tiles)), self._kinds.shape[1]
        first, second = (self._kinds[tiles, each % most] for each in (before, after))
        changes = first * self._kinds.size + second
        return np.where((before != after) & (np.maximum(before, after) < MOST_LOOKS), changes, -1)


def _tiles(size: tuple[int, int]) -> np.ndarray:
    """Where a side does not divide, neighbours overlap."""

    def spans(length: int) -> np.ndarray:
        side = min(length, max(LEAST_TILE, -(-length // MOST_TILES)))
        starts = np.linspace(0, length - side, -(-length // side)).round().astype(int)
        return starts[:, None] + np.arange(side)

    rows, columns = map(spans, size)
    pixels = rows[:, None, :, None] * size[1] + columns[:, None, :]
    return pixels.reshape(len(rows) * len(columns), -1)


def _rows(values: np.ndarray) -> np.ndarray:
    """(N,) each row as one value, which sorts far sooner."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    return rows.view(f"V{rows[0].nbytes}")[:, 0]


def _looks(tiles: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One tile in every frame -> its commonest looks, and the rank of each frame's look."""
    _, firsts, kinds, counts = np.unique(_rows(tiles), True, True, True)
    order = np.argsort(rng.random(len(counts)) - counts)
    return tiles[firsts[order[:MOST_LOOKS]]], np.argsort(order)[kinds]
