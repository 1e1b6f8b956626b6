"""The one objective for a camera: how unlikely the target's frames and steps are, plus the prices.

    loss = Σ over frames  log(FLOOR + mean over pixels of log(1 + r² / s²))
         + Σ over steps   -log p(action, ending | how the tiles changed) / p(action, ending)

r is what is left of a pixel by the source's nearest tiles, seen through the camera, and s grows
with the target's noise. A frame counts by the log of its misfit, since each has a spread of its
own. In the last choice every frame counts as the median one: a few with a tile that the source
has only in a mirror prove nothing.

The camera runs forwards, so a map that collapses the frames explains nothing.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.episodes.frames import LUMA
from tail_dist.faults.cameras.fault import Hypothesis
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.atlas import MOST_LOOKS, Atlas, labels_of
from tail_dist.methods.frames.formats import Feed

FRAMES, STEPS = 32, 128
REPLAYED = 300
"""The first steps of the target, which are replayed in the source."""
ROUGH_FRAMES, ROUGH_LOOKS = 5, 24
LEAST_SCALE, FLOOR = 0.02, 0.004
"""The floor is what rounding to 8 bits leaves."""
LEAST_VISIBLE = 0.25
CONVINCING = 2.5
"""In standard errors."""
SHARP = 0.15


class Footage:
    """Distinct steps of some episodes. Up to a third are endings, which tell goal from decoy."""

    def __init__(self, feed: Feed, episodes: Sequence[Episode], spec: ActionSpec, colours: int):
        places = [(each, labels_of(each, spec)) for each in episodes]
        steps = [(each, at, own[at]) for each, own in places for at in range(each.steps)]
        kinds: tuple[dict, dict] = {}, {}
        for place in np.random.default_rng(0).permutation(len(steps)):
            episode, at, label = steps[place]
            if len(kept := kinds[int(label[-1])]) < (STEPS // 3 if label[-1] else STEPS):
                pair = feed.newest(episode.observations[at : at + 2])
                kept[pair.tobytes(), label.tobytes()] = pair, label
        chosen = [*[*kinds[0].values()][: STEPS - len(kinds[1])], *kinds[1].values()]
        pairs, self.labels = map(np.array, zip(*chosen, strict=True))

        def levels(values: np.ndarray) -> np.ndarray:
            pixels = feed.format.levels(values).clip(0, 1)
            return pixels if pixels.shape[-1] <= colours else pixels @ np.float32(LUMA[:, None])

        self.pairs = levels(pairs)
        """(steps, 2, pixels, colours), and grey where the source is."""
        early = np.mean([each.observations[at + 1] for each, at, _ in steps[:REPLAYED]], axis=0)
        self.mean = levels(feed.newest(early))


class Objective:
    """For one camera of the source, and one of the target. It is also the faults' `Clues`."""

    def __init__(
        self,
        feeds: tuple[Feed, Feed],
        atlas: Atlas,
        episodes: Sequence[Episode],
        own: Footage,
        spec: ActionSpec,
    ) -> None:
        """`own` shows the source, in episodes like these that the atlas has not seen."""
        ours, theirs = self.feeds = feeds
        self.names, self.atlas, self.own = (ours.name, theirs.name), atlas, own
        self.plain = Camera.plain(ours.format.size, theirs.format.size, ours.format.colours)
        self._footage = Footage(theirs, episodes, spec, ours.format.colours)
        pairs = self._footage.pairs
        self.shown = np.ascontiguousarray(pairs[:FRAMES, 1])
        self.means = own.mean, self._footage.mean
        noise = float(np.median(np.abs(pairs[:FRAMES, 0] - self.shown)))
        self._scale = LEAST_SCALE + 3 * noise
        self.is_colourless = bool(np.ptp(self.means[1], axis=-1).max() < 0.01 + noise)
        ends = [end(each.observations, axis=0) for each in episodes for end in (np.min, np.max)]
        reach = np.ptp(theirs.format.levels(theirs.newest(np.array(ends))), axis=0).max(axis=1)
        self.still = reach <= min(0.02 + 12 * noise, 0.25)
        self.frame_losses, self.step_losses = cache(self._of_frames), cache(self._of_steps)

    def residuals(
        self, camera: Camera, shown: np.ndarray | None = None, looks: int = MOST_LOOKS
    ) -> np.ndarray:
        """A pixel that shows nothing of the scene is expected to stay as it is."""
        shown = self.shown if shown is None else shown
        residuals = shown - camera(self.atlas.mosaic(camera, shown, looks))
        hidden = ~camera.view.visible
        residuals[:, hidden] = shown[:, hidden] - shown[:, hidden].mean(axis=0)
        return residuals

    def rough_loss(self, hypothesis: Hypothesis) -> float:
        """Quickly: by a few frames, and the commonest looks."""
        losses = self._frames(hypothesis.camera(self), self.shown[:ROUGH_FRAMES], ROUGH_LOOKS)
        return float(np.median(losses) * len(self.shown) + hypothesis.price / 4)

    def frame_loss(self, hypothesis: Hypothesis) -> float:
        return float(self.frame_losses(hypothesis).sum() + hypothesis.price)

    def loss(self, hypothesis: Hypothesis) -> float:
        frames = np.median(self.frame_losses(hypothesis)) * len(self.shown)
        return float(frames + self.step_losses(hypothesis).sum() + hypothesis.price)

    def rules_out(self, hypothesis: Hypothesis, other: Hypothesis) -> bool:
        """Whether the frames or the steps favour the first by more than chance."""
        frames, steps = (of(other) - of(hypothesis) for of in (self.frame_losses, self.step_losses))
        tests = [steps, frames] if np.median(frames) > 0 else [steps]
        return any(each.sum() > max(CONVINCING * np.linalg.norm(each), 1) for each in tests)

    def is_sharp(self, hypothesis: Hypothesis) -> bool:
        """Whether it fits the frames as well as it would if it were true."""
        camera = hypothesis.camera(self)
        if camera.view.visible.mean() < LEAST_VISIBLE:
            return False
        own = self._frames(
            camera, camera(self.own.pairs[:FRAMES, 1]) * camera.view.visible[:, None]
        )
        doubt = CONVINCING * 1.5 * np.median(np.abs(own - np.median(own))) / np.sqrt(len(own) / 2)
        return bool(np.median(self.frame_losses(hypothesis)) < np.median(own) + SHARP + doubt)

    def error(self, camera: Camera) -> float:
        """The unexplained share of the scene, of what moves or of what actions do: the largest.

        It counts only what exceeds the source's own error behind that camera.
        """
        visible = camera.view.visible[:, None]
        shares, steps = [], []
        for footage, pairs in (
            (self._footage, self._footage.pairs),
            (self.own, camera(self.own.pairs) * visible),
        ):
            shown = np.ascontiguousarray(pairs[:FRAMES, 1])
            residuals = self.residuals(camera, shown)
            left = np.mean(residuals**2), residuals.var(axis=0).mean()
            whole = shown.var(axis=(0, 1)).mean(), shown.var(axis=0).mean()
            shares.append(np.minimum(left / np.maximum(whole, 1e-9), 1))
            steps.append(self.atlas.step_losses(camera, pairs, footage.labels))
        doubt = CONVINCING * np.sqrt(sum(each.var() / len(each) for each in steps))
        lost = (steps[0].mean() - steps[1].mean() - doubt) / (abs(steps[1].mean()) + 0.3)
        return float(np.clip(max(*(shares[0] - shares[1]), lost), 0, 1))

    def _of_frames(self, hypothesis: Hypothesis) -> np.ndarray:
        return self._frames(hypothesis.camera(self), self.shown)

    def _of_steps(self, hypothesis: Hypothesis) -> np.ndarray:
        return self.atlas.step_losses(
            hypothesis.camera(self), self._footage.pairs, self._footage.labels
        )

    def _frames(self, camera: Camera, shown: np.ndarray, looks: int = MOST_LOOKS) -> np.ndarray:
        if (visible := camera.view.visible.mean()) < LEAST_VISIBLE:
            return np.full(len(shown), 10.0)
        misfits = np.log1p((self.residuals(camera, shown, looks) / self._scale) ** 2)
        return np.log(FLOOR + misfits.mean(axis=(1, 2)) / visible)
