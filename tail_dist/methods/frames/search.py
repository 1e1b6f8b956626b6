"""Every camera that explains the target's frames, the simplest first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.maps.camera import Camera, Colouring, View
from tail_dist.methods.frames import starts
from tail_dist.methods.frames.atlas import TRIMMED
from tail_dist.methods.frames.fitting import polished
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.occlusion import covered_pixels
from tail_dist.methods.frames.source import FrameSource

ROUNDING = (0.6 / 255) ** 2
"""A misfit that rounding to 8 bits accounts for."""
AS_GOOD = 1.5
FITTED = 1.15
"""The handicap of a fitted view or colouring against a plain one."""
NEAR = 2.5
"""How much worse than the best a first guess may be, and still get a fit."""
FRAMES = 24
CLEAREST = 0.3
"""The share of the frames by which a camera stays in the running.

In a few episodes, many frames may hold a tile that the atlas lacks and has in a mirror.
"""
LEADS = 3


class Search:
    def __init__(self, source: FrameSource, footage: Footage) -> None:
        self.source, self.footage, self.atlas = source, footage, source.atlas
        self.shown = footage.frames[:FRAMES]
        self.mixes = starts.usual_mixes(source.format.colours, self.shown)
        self.plain = [each for mix in self.mixes for each in starts.plain_colourings(mix)]

    def run(self) -> list[Camera]:
        covered = np.zeros(self.footage.format.size, dtype=bool)
        if perfect := self._perfect(covered):
            return perfect
        views = starts.aligned_views(self.atlas, self.shown, covered)
        exact = starts.exact_views(self.source.format.size, covered)
        views = _apart([*views, *exact])
        lead = self._lead(views)
        covered = covered_pixels(self.source, self.footage, lead)
        if covered.any() and (perfect := self._perfect(covered)):
            return perfect
        lead = covering(lead, covered)
        colourings = self._colourings(lead)
        views = self._views([replace(view, covered=covered) for view in views], lead, colourings[0])
        return self._as_good([Camera(view, each) for view in views for each in colourings])

    def _perfect(self, covered: np.ndarray) -> list[Camera]:
        """The plain cameras that leave nothing but rounding."""
        views = starts.exact_views(self.source.format.size, covered)
        rough = self.atlas.rough_misfits(views, self.plain, self.shown)
        near = np.argwhere(rough <= rough.min() + 2 * self.shown.var(axis=0).mean() + ROUNDING)
        cameras = [Camera(views[row], self.plain[column]) for row, column in near]
        fitting = [each for each in cameras if self._misfit(each, CLEAREST) <= ROUNDING]
        fitting.sort(key=self._misfit)
        return fitting if fitting and self._misfit(fitting[0]) <= ROUNDING else []

    def _lead(self, views: Sequence[View]) -> Camera:
        colourings = [
            *self.plain,
            *(each for mix in self.mixes for each in self._toned(mix, views[0])),
        ]
        rough = self.atlas.rough_misfits(views, colourings, self.shown)
        cameras = [
            polished(self.atlas, Camera(views[row], colourings[rough[row].argmin()]), self.shown)
            for row in np.argsort(rough.min(axis=1))[:LEADS]
        ]
        return min(cameras, key=self._score)

    def _colourings(self, lead: Camera) -> list[Colouring]:
        """One fit from each usual mix, since a fit cannot swap two colours."""
        fits = [lead]
        for mix in self.mixes:
            guesses = [*starts.plain_colourings(mix), *self._toned(mix, lead.view)]
            rough = self.atlas.rough_misfits([lead.view], guesses, self.shown)[0]
            fits.append(
                polished(self.atlas, Camera(lead.view, guesses[rough.argmin()]), self.shown)
            )
        view = min(fits, key=self._score).view
        cameras = [Camera(view, each) for each in (*self.plain, *(fit.colouring for fit in fits))]
        kept: list[Colouring] = []
        looks = self.atlas.looks[:, :8]
        for camera in self._as_good(cameras):
            if all(np.abs(camera.colouring(looks) - each(looks)).max() > 0.06 for each in kept):
                kept.append(camera.colouring)
        return kept

    def _views(self, views: Sequence[View], lead: Camera, colouring: Colouring) -> list[View]:
        guesses = _apart([lead.view, *views])
        rough = self.atlas.rough_misfits([*guesses, *views], [colouring], self.shown)[:, 0]
        limit = NEAR * rough[len(guesses) :].min()
        fits = [
            polished(self.atlas, Camera(view, colouring), self.shown).view
            for view, misfit in zip(guesses, rough, strict=False)
            if misfit <= limit or view is lead.view
        ]
        exact = starts.exact_views(self.source.format.size, lead.view.covered)
        cameras = [Camera(view, colouring) for view in (*exact, *map(starts.snapped, fits))]
        return _apart([camera.view for camera in self._as_good(cameras)])

    def _toned(self, mix: np.ndarray, view: View) -> list[Colouring]:
        ours, theirs = view.forward(self.atlas.mean), self.shown.mean(axis=0)
        return starts.toned_colourings(mix, ours[view.visible], theirs[view.visible])

    def _as_good(self, cameras: Sequence[Camera]) -> list[Camera]:
        """The best first."""
        scores = np.array([[self._score(each), self._score(each, CLEAREST)] for each in cameras])
        is_kept = (scores <= AS_GOOD * FITTED * scores.min(axis=0)).any(axis=1)
        return [cameras[at] for at in np.argsort(scores[:, 0], kind="stable") if is_kept[at]]

    def _misfit(self, camera: Camera, share: float = TRIMMED) -> float:
        return max(self.atlas.misfit(camera, self.shown, share), ROUNDING)

    def _score(self, camera: Camera, share: float = TRIMMED) -> float:
        is_plain = any(camera.colouring is each for each in self.plain)
        handicap = FITTED ** (2 - is_plain - camera.view.is_exact)
        return self._misfit(camera, share) * handicap


def covering(camera: Camera, covered: np.ndarray) -> Camera:
    return replace(camera, view=replace(camera.view, covered=covered))


def _apart(views: Sequence[View]) -> list[View]:
    """Without those that put no pixel further than one from where an earlier view does."""
    kept: list[View] = []
    for view in views:
        if all(_distance(view, other) > 1 for other in kept):
            kept.append(view)
    return kept


def _distance(one: View, other: View) -> float:
    """About the most that a pixel moves between the two."""
    turn = np.abs(one.matrix - other.matrix).max() * max(one.target_size) / 2
    return float(turn + np.abs(one.shift - other.shift).max())
