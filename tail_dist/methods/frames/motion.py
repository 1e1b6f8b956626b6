"""What each action does to a tile in the source, and whether it ends the episode.

A symmetric scene looks right in a mirror, and a goal looks like a decoy in the wrong colours.
Only steps tell such cameras apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.maps import FrameMap
from tail_dist.methods.frames.atlas import Atlas
from tail_dist.methods.frames.footage import Footage

MOST_MOTIONS = 1500
"""For each tile."""
BUSIEST = 2
"""A step is judged by this many tiles: those that it changes most."""
FAR = 4.0
"""The cost of another action or another ending, as a multiple of the change's own size."""
CONVINCING = 2.5


@dataclass(frozen=True, eq=False)
class Surprise:
    """For each step, the squared distance to the source's nearest, and the most that it can be."""

    costs: np.ndarray
    limits: np.ndarray

    @property
    def share(self) -> float:
        """0 where the source has every step, and 1 where it has none or nothing moves."""
        return float(self.costs.sum() / self.limits.sum()) if self.limits.any() else 1.0

    def beats(self, other: "Surprise") -> bool:
        """Whether enough of the steps favour this one, and by more than the noise."""
        gains = other.costs - self.costs
        noise = 0.25 * np.median(self.costs) + 0.01 * self.limits.mean()
        gains = gains[np.abs(gains) > noise]
        return bool(gains.sum() > CONVINCING * np.linalg.norm(gains))


class Motions:
    def __init__(self, atlas: Atlas, episodes: Sequence[Episode], actions: ActionSpec) -> None:
        self.atlas, self.actions = atlas, actions
        frames = np.concatenate([atlas.format.newest(each.observations) for each in episodes])
        lasts = np.cumsum([episode.steps + 1 for episode in episodes]) - 1
        firsts = np.delete(np.arange(len(frames)), lasts)
        endings = np.isin(firsts + 1, lasts[[episode.terminated for episode in episodes]])
        labels = self._labels(np.concatenate([each.actions for each in episodes]), endings)
        # Endings come first, so that no cap drops them.
        order = np.lexsort([np.random.default_rng(0).random(len(firsts)), ~endings])
        self._known = []
        for tile in atlas.tiles:
            values = np.take(frames, tile, axis=1).reshape(len(frames), -1)
            moved = (values[firsts] != values[firsts + 1]).any(axis=1)
            distinct = {
                (values[firsts[at] : firsts[at] + 2].tobytes(), labels[at].tobytes()): at
                for at in order[moved[order]]
            }
            kept = np.array(list(distinct.values())[:MOST_MOTIONS], dtype=int)
            self._known.append((values[firsts[kept]], values[firsts[kept] + 1], labels[kept]))

    def surprise(self, transform: FrameMap, footage: Footage) -> Surprise:
        pairs, actions, endings = footage.steps
        frames = self._read(transform, pairs.reshape(-1, *pairs.shape[2:]))
        tiles = np.take(frames, self.atlas.tiles, axis=1)
        before, after = (tiles[at::2].reshape(len(pairs), tiles.shape[1], -1) for at in (0, 1))
        sizes = ((after - before) ** 2).sum(axis=2)
        counted = (sizes >= np.sort(sizes, axis=1)[:, [-BUSIEST]]) & (sizes > 1e-4)
        labels, costs = self._labels(actions, endings), sizes * counted
        seen = transform.camera.view.seen[self.atlas.tiles].repeat(frames.shape[-1], axis=1)
        for tile, (known_before, known_after, known_labels) in enumerate(self._known):
            steps = np.flatnonzero(counted[:, tile])
            if not (len(steps) and len(known_labels)):
                continue
            known = _features(
                *map(self.atlas.format.levels, (known_before, known_after)), seen[tile]
            )
            distances = _squares(
                _features(before[steps, tile], after[steps, tile], seen[tile]), known
            )
            distances += FAR * sizes[steps, tile, None] * _squares(labels[steps], known_labels)
            costs[steps, tile] = distances.min(axis=1).clip(0, sizes[steps, tile])
        return Surprise(costs.sum(axis=1), (sizes * counted).sum(axis=1))

    def _read(self, transform: FrameMap, shown: np.ndarray) -> np.ndarray:
        """Source frames. The mosaic gives what the camera loses, and the residual what it lacks."""
        camera = transform.camera
        mosaic, exponent = self.atlas.mosaic(camera, shown), 1 / camera.colouring.gamma
        residual = shown**exponent - camera(mosaic) ** exponent
        frames = mosaic + camera.view.backward(residual) @ transform.unmix
        return frames * camera.view.seen[:, None]

    def _labels(self, actions: np.ndarray, endings: np.ndarray) -> np.ndarray:
        encoded = self.actions.encode(actions)
        if not self.actions.is_discrete:
            # Continuous actions never recur, and near ones do much the same.
            encoded = encoded / (2 * np.sqrt(FAR * self.actions.size))
        return np.column_stack([encoded, endings]).astype(np.float32)


def _features(before: np.ndarray, after: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The change counts for more than the scene round it."""
    return np.hstack([0.5 * before * seen, (after - before) * seen])


def _squares(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
