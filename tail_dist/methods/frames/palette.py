"""Whether the target shows every colour that the source hardly ever goes without.

A camera that gives two things one shade has a twin that keeps them apart, and sees one of them
twice. Both explain every tile, and behind the twin the policy seems to lose nothing.
"""

from collections.abc import Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import FrameMap
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.source import FrameSource

LEVELS = 4
USUAL, RARE = 0.75, 0.15
"""Shares of the frames that hold a colour."""


def missing_colour(
    source: FrameSource, transform: FrameMap, episodes: Sequence[Episode]
) -> np.ndarray | None:
    """(colours,) from 0 to 1: one that is usual in the source and rare behind the map."""
    form, seen = source.format, transform.camera.view.seen
    shown = Footage(transform.target, episodes, form.colours).frames
    ours = form.levels(form.newest(source.sample(128)))[:, seen]
    theirs = source.atlas.mosaic(transform.camera, shown)[:, seen]
    missing = np.flatnonzero((_shares(ours) >= USUAL) & (_shares(theirs) <= RARE))
    return ours[_bins(ours) == missing[0]].mean(axis=0) if len(missing) else None


def _bins(pixels: np.ndarray) -> np.ndarray:
    levels = np.clip(pixels * LEVELS, 0, LEVELS - 1).astype(int)
    return levels @ LEVELS ** np.arange(pixels.shape[-1])


def _shares(frames: np.ndarray) -> np.ndarray:
    """(frames, pixels, colours) -> for each bin of colours, the share of frames that hold it."""
    count = LEVELS ** frames.shape[-1]
    return np.mean([np.bincount(each, minlength=count) > 0 for each in _bins(frames)], axis=0)
