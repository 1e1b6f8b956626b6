"""What each tile of the source's frames can look like.

Whole frames seldom recur, but tiles do. So a frame that the source never showed can still be
pieced together from its tiles, whatever policy led to it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import FrameFormat
from tail_dist.maps.camera import Camera, Colouring, View

TILES_A_SIDE = 5
MOST_LOOKS = 256
COMMON_LOOKS = 32
TRIMMED = 0.75
"""The share of frames that a misfit counts. The worst may hold a tile that the atlas lacks."""


class Atlas:
    def __init__(self, form: FrameFormat, episodes: Sequence[Episode]) -> None:
        self.format = form
        self.tiles = _tiles(form.size)
        """(tiles, pixels of one)"""
        self._places = np.unique(self.tiles, return_index=True)[1]
        frames = np.concatenate([form.newest(episode.observations) for episode in episodes])
        order = np.random.default_rng(0).permutation(len(frames))
        sample = form.levels(frames[order[:256]])
        self.mean, self.background = sample.mean(axis=0), np.median(sample, axis=0)
        looks = [_commonest(np.take(frames, tile, axis=1)[order]) for tile in self.tiles]
        most = max(map(len, looks))
        self.looks = form.levels(np.stack([each[np.arange(most) % len(each)] for each in looks]))
        """(tiles, looks, pixels of one, colours), the commonest first."""

    def mosaic(self, camera: Camera, shown: np.ndarray) -> np.ndarray:
        """For each target frame, the source frame that the camera shows most like it."""
        looks = camera.colouring(self.looks)
        nearest = _distances(*self._unwarped(camera.view, shown), looks, looks**2).argmin(axis=2)
        pieces = self.looks[np.arange(len(self.tiles)), nearest.T]
        return np.take(pieces.reshape(len(shown), -1, pieces.shape[-1]), self._places, axis=1)

    def residuals(self, camera: Camera, shown: np.ndarray) -> np.ndarray:
        """What the mosaics leave unexplained. It is 0 in the pixels that are not visible."""
        return (shown - camera(self.mosaic(camera, shown))) * camera.view.visible[:, None]

    def misfit(self, camera: Camera, shown: np.ndarray, share: float = TRIMMED) -> float:
        """The mean square of the residuals over the visible pixels, in the best frames."""
        if not camera.view.visible.any():
            return np.inf
        squares = np.sort((self.residuals(camera, shown) ** 2).mean(axis=(1, 2)))
        kept = squares[: int(np.ceil(share * len(squares)))]
        return float(kept.mean() / camera.view.visible.mean())

    def rough_misfits(
        self, views: Sequence[View], colourings: Sequence[Colouring], shown: np.ndarray
    ) -> np.ndarray:
        """(views, colourings), quickly: by the commonest looks, and in the source's pixels."""
        unwarped = [self._unwarped(view, shown) for view in views]
        misfits = np.empty((len(views), len(colourings)))
        for column, colouring in enumerate(colourings):
            looks = colouring(self.looks[:, :COMMON_LOOKS])
            squares = looks**2
            for row, (tiles, seen) in enumerate(unwarped):
                nearest = _distances(tiles, seen, looks, squares).min(axis=2)
                total = nearest.sum() + np.vdot(tiles, tiles)
                misfits[row, column] = total / len(shown) / seen.sum() if seen.any() else np.inf
        return misfits

    def _unwarped(self, view: View, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The frames' tiles (tiles, N, values), and which of the values are seen."""
        tiles = np.take(view.backward(shown), self.tiles, axis=1).swapaxes(0, 1)
        seen = np.repeat(view.seen[self.tiles], shown.shape[-1], axis=1).astype(np.float32)
        return np.ascontiguousarray(tiles).reshape(*tiles.shape[:2], -1), seen[..., None]


def _distances(
    tiles: np.ndarray, seen: np.ndarray, looks: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """(tiles, N, looks) squared distances, less the tiles' own squares."""
    flat = (*looks.shape[:2], -1)
    return (
        squares.reshape(flat) @ seen - 2 * (looks.reshape(flat) @ tiles.swapaxes(1, 2))
    ).swapaxes(1, 2)


def _tiles(size: tuple[int, int]) -> np.ndarray:
    """Where a side does not divide, neighbours overlap."""

    def spans(length: int) -> np.ndarray:
        side = -(-length // TILES_A_SIDE)
        starts = np.linspace(0, length - side, TILES_A_SIDE).round().astype(int)
        return starts[:, None] + np.arange(side)

    rows, columns = map(spans, size)
    pixels = rows[:, None, :, None] * size[1] + columns[:, None, :]
    return pixels.reshape(TILES_A_SIDE**2, -1)


def _commonest(tiles: np.ndarray) -> np.ndarray:
    common = Counter(tile.tobytes() for tile in tiles).most_common(MOST_LOOKS)
    joined = b"".join(content for content, _ in common)
    return np.frombuffer(joined, tiles.dtype).reshape(-1, *tiles.shape[1:])
