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
"""In standard errors."""
MOSTLY_NEW = 0.15
CONTRADICTED = 0.05
"""What another action or ending must save, as a share of the change's size."""


@dataclass(frozen=True, eq=False)
class Surprise:
    """How each of the target's steps compares with the source's nearest."""

    costs: np.ndarray
    """The squared distance."""
    limits: np.ndarray
    """The most that it can be."""
    contradicts: np.ndarray
    """Whether the source has the same change, but only with another action or another ending."""
    endings: np.ndarray

    @property
    def share(self) -> float:
        """0 where the source has every step, and 1 where it has none or nothing moves."""
        return float(self.costs.sum() / self.limits.sum()) if self.limits.any() else 1.0

    def lead(self, other: "Surprise") -> int:
        """By how many steps it contradicts the source less."""
        return int(other.contradicts.sum() - self.contradicts.sum())

    def contradicts_less(self, other: "Surprise") -> bool:
        differing = np.sum(self.contradicts != other.contradicts)
        return bool(self.lead(other) > CONVINCING * np.sqrt(differing))

    def is_more_familiar(self, other: "Surprise") -> bool:
        """Whether many of the steps are new to the source only by the other.

        A few prove nothing. Behind a map that takes the decoy for the goal, the policy walks to
        the decoy, and the wrong camera makes those steps look the more familiar.
        """
        gains, limits = (other.costs - self.costs)[~self.endings], self.limits[~self.endings]
        return gains.sum() > max(CONVINCING * np.linalg.norm(gains), MOSTLY_NEW * limits.sum())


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
        levels, contradicts = self.atlas.format.levels, np.zeros(len(pairs), dtype=bool)
        for tile, (known_before, known_after, known_labels) in enumerate(self._known):
            steps = np.flatnonzero(counted[:, tile])
            if not (len(steps) and len(known_labels)):
                continue
            ours = _features(levels(known_before), levels(known_after), seen[tile])
            theirs = _features(before[steps, tile], after[steps, tile], seen[tile])
            distances, size = _squares(theirs, ours), sizes[steps, tile]
            unlabelled = distances.min(axis=1)
            distances += FAR * size[:, None] * _squares(labels[steps], known_labels)
            costs[steps, tile] = cost = distances.min(axis=1).clip(0, size)
            contradicts[steps] |= cost > 3 * unlabelled + CONTRADICTED * size
        return Surprise(costs.sum(axis=1), (sizes * counted).sum(axis=1), contradicts, endings)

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
