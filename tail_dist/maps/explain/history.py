"""Recognising a stack of frames that is laid out in another way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tail_dist.maps.explain.wording import runs

TIME_MAJOR, TERM_MAJOR = "time-major", "term-major"
MOST_MISMATCH = 0.25
"""How much a channel's statistics may differ between frames, relative to its deviation."""


@dataclass(frozen=True)
class Restacking:
    frames: int
    widths: tuple[int, ...]
    """The channels in each term of a frame."""
    source: str
    target: str
    reversed: bool

    def __str__(self) -> str:
        meaning = {TIME_MAJOR: "frame after frame", TERM_MAJOR: "each term's frames together"}
        phrases = []
        if self.source != self.target:
            phrases.append(
                f"{self.target} ({meaning[self.target]}) where the source is "
                f"{self.source} ({meaning[self.source]})"
            )
        if self.reversed:
            phrases.append("in reverse time order (newest first, if the source has oldest first)")
        return (
            f"{self.frames} frames of {sum(self.widths)} channels, stacked {', and '.join(phrases)}"
        )


def find_restacking(order: np.ndarray, statistics: np.ndarray | None) -> Restacking | None:
    """`order[j]` is the source channel at place j; `statistics` is (2, size) means and deviations.

    A transposition reads two ways, so the statistics decide: a term is alike in every frame.
    """
    candidates = list(_candidates(order))
    if statistics is None:
        return next((each for each in candidates if each.frames > 2), None)

    def mismatch(candidate: Restacking) -> float:
        places = np.argsort(_layout(candidate.source, candidate.frames, candidate.widths, False))
        by_frame = statistics[:, places].reshape(2, candidate.frames, -1)
        return float(np.mean(by_frame.std(axis=1).sum(axis=0) / (by_frame[1].mean(axis=0) + 1e-12)))

    best = min(candidates, key=mismatch, default=None)
    return best if best is not None and mismatch(best) < MOST_MISMATCH else None


def _candidates(order: np.ndarray) -> Iterator[Restacking]:
    size = len(order)
    for frames, side in product(range(2, size // 2 + 1), (order, np.argsort(order))):
        if size % frames:
            continue
        # On a term-major side, each term shows as one run of neighbours a frame.
        widths = tuple(map(len, runs(side)[::frames]))
        if sum(widths) * frames != size:
            continue
        layouts = (TIME_MAJOR, TERM_MAJOR)
        for source, target, flip in product(layouts, layouts, (False, True)):
            places = np.argsort(_layout(source, frames, widths, False))
            is_change = flip or (source != target and len(widths) > 1)
            if is_change and (places[_layout(target, frames, widths, flip)] == order).all():
                yield Restacking(frames, widths, source, target, flip)


def _layout(name: str, frames: int, widths: Sequence[int], flip: bool) -> np.ndarray:
    """For each place in a layout, that channel's place when time-major and oldest first."""
    grid = np.arange(frames * sum(widths)).reshape(frames, -1)[:: -1 if flip else 1]
    if name == TIME_MAJOR:
        return grid.ravel()
    return np.concatenate([term.ravel() for term in np.split(grid, np.cumsum(widths), axis=1)])
