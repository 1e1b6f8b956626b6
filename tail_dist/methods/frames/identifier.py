"""From the target's frames so far to the best map for them so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import FrameFormat
from tail_dist.maps import FrameMap
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.fitting import polished
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.formats import OVERSHOOT, measured
from tail_dist.methods.frames.occlusion import covered_pixels
from tail_dist.methods.frames.rehearsal import RoundTrip, changed_actions
from tail_dist.methods.frames.retouching import retouched
from tail_dist.methods.frames.search import ROUNDING, Search, covering
from tail_dist.methods.frames.source import FrameSource

HARMLESS = 0.01
"""The share of changed actions under which a map needs no network."""
POOR_FIT = 0.2
"""The strain above which the camera may be the wrong one."""
CLEAR_LEAD = 2
"""In steps that contradict the source."""
MOST_CANDIDATES = 96
MOST_SEARCHES = 2


@dataclass(frozen=True, eq=False)
class FrameEstimate:
    transform: FrameMap
    strain: float = np.inf
    rival_cameras: tuple[Camera, ...] = ()
    """Those that explain the frames and the steps as well as the map's own."""


class FrameIdentifier:
    """Keeps its cameras between calls. New steps rule some out, and a map stays until one must."""

    def __init__(self, source: FrameSource, rng: np.random.Generator) -> None:
        self.source, self.rng = source, rng
        self._cameras: list[Camera] = []
        self._map: FrameMap | None = None
        self._searches = 0

    def estimate(self, episodes: Sequence[Episode], afresh: bool = False) -> FrameEstimate:
        """`afresh` repeats the search, as do frames that the camera no longer explains."""
        source = self.source
        source.problem.reporter.phase("Fitting the camera")
        form = measured(source.target_format, episodes, OVERSHOOT)
        footage = Footage(form, episodes, source.format.colours)
        if self._map is None or self._map.target != form:
            self._map, afresh = None, True
        elif self._searches < MOST_SEARCHES and not afresh:
            afresh = source.strain(self._map, episodes) > POOR_FIT
        if afresh:
            self._searches += 1
            self._cameras = Search(source, footage).run()[:MOST_CANDIDATES]
        self._cameras = self._unrefuted(self._cameras, footage)
        self._cameras[0] = best = self._updated(self._cameras[0], footage)
        if self._map is None or self._map.camera is not best:
            self._map = self._simplest(self._plain(best, form), footage)
        strain = source.strain(self._map, episodes)
        return FrameEstimate(self._map, strain=strain, rival_cameras=tuple(self._cameras[1:]))

    def _plain(self, camera: Camera, form: FrameFormat) -> FrameMap:
        return FrameMap(self.source.format, form, camera, self.source.atlas.background)

    def _unrefuted(self, cameras: list[Camera], footage: Footage) -> list[Camera]:
        """Without those that the steps rule out, and with those last that they speak against."""
        if len(cameras) == 1:
            return cameras
        surprises = {
            each: self.source.motions.surprise(self._plain(each, footage.format), footage)
            for each in cameras
        }
        best = min(surprises.values(), key=lambda each: each.share)
        kept = [each for each in cameras if not best.is_more_familiar(surprises[each])]
        best = min((surprises[each] for each in kept), key=lambda each: each.contradicts.sum())
        kept = [each for each in kept if not best.contradicts_less(surprises[each])]
        return sorted(kept, key=lambda each: best.lead(surprises[each]) >= CLEAR_LEAD)

    def _updated(self, camera: Camera, footage: Footage) -> Camera:
        """The same object, unless the new frames show more or call for a clearly better fit."""
        atlas, shown, old = self.source.atlas, footage.frames, camera.view.covered
        covered = covered_pixels(self.source, footage, covering(camera, np.zeros_like(old)))
        if (covered != old).mean() > 0.002:
            camera = covering(camera, covered)
        if (misfit := atlas.misfit(camera, shown)) <= ROUNDING:
            return camera
        fitted = polished(atlas, camera, shown)
        return fitted if atlas.misfit(fitted, shown) < 0.6 * misfit else camera

    def _simplest(self, plain: FrameMap, footage: Footage) -> FrameMap:
        """With a network only where the policy needs one, and does better behind it."""
        source = self.source
        if plain.family == "exact":
            return plain
        changed = changed_actions(source, RoundTrip(plain, plain.camera))
        if changed <= HARMLESS:
            return plain
        source.problem.reporter.phase("Training a network for what the camera loses")
        network = retouched(plain, source, footage, int(self.rng.integers(2**31)))
        helps = changed_actions(source, RoundTrip(network, plain.camera)) < changed
        return network if helps else plain
