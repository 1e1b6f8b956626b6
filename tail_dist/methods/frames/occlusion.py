"""Finding the pixels that something covers."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from tail_dist.episodes import Episode
from tail_dist.maps.camera import Camera
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.source import FrameSource

LEAST_DIFFERENCE = 0.03
PLAIN_CHANGE = 0.15
FEW_PIXELS = 0.05
BY_CHANCE = 1e-4
BOX_SHARES = (0.1, 0.2, 0.35)
MOST_EPISODES = 200


def covered_pixels(source: FrameSource, footage: Footage, camera: Camera) -> np.ndarray:
    """Still pixels that have the wrong colour, or where something should have passed by now.

    The camera's view must cover nothing yet.
    """
    size = footage.format.size
    still = (footage.still & camera.view.visible).reshape(size)
    residuals = source.atlas.residuals(camera, footage.frames)
    lasting = np.abs(np.median(residuals, axis=0)).max(axis=1)
    limit = max(LEAST_DIFFERENCE, 4 * np.median(lasting[camera.view.visible]))
    wrong = still & (lasting > limit).reshape(size)
    backdrop = footage.frames.mean(axis=0).reshape(*size, -1)
    is_flat = ndimage.morphological_gradient(backdrop, (3, 3, 1)).max(axis=2) < LEAST_DIFFERENCE
    # A patch may differ from the scene only along its lines. A poor fit does too, but is not flat.
    joined = ndimage.grey_closing(wrong & is_flat, min(size) // 5 + 1)
    blobs = ndimage.grey_opening(wrong | (joined & still), 3 if min(size) > 16 else 1)
    if camera.view.is_exact and camera.colouring.is_exact and wrong.mean() < FEW_PIXELS:
        # No fit blurs such a camera, so even a thin line is a patch. Where the patch has the
        # floor's colour, it shows in the sprites that it cuts.
        cut = still & (np.abs(residuals).max(axis=(0, 2)) > PLAIN_CHANGE).reshape(size)
        blobs |= ndimage.binary_propagation(wrong, np.ones((3, 3)), mask=wrong | cut)
    blobs |= _lifeless(source, footage, camera).reshape(size) & still
    return ndimage.binary_dilation(blobs, np.ones((3, 3)), iterations=2, mask=wrong)


def _lifeless(source: FrameSource, footage: Footage, camera: Camera) -> np.ndarray:
    """A patch in the floor's own colour shows only in that nothing ever appears there."""
    view = camera.view
    size = view.source_size
    alive = (view.backward(~footage.still[:, None])[:, 0] > 0) | ~view.seen
    groups = [group[:MOST_EPISODES] for group in (source.probes, *source.behaviour)]
    visits = [_visits(source, group) for group in groups]
    # An episode that got stuck had less chance to come by.
    full = min(np.mean([_distinct_frames(each) for each in group]) for group in groups)
    chances = sum(
        min(1, _distinct_frames(each) / full) for each in footage.episodes[:MOST_EPISODES]
    )
    lifeless = np.zeros(size, dtype=bool)
    for share in BOX_SHARES:
        side = 2 * int(share * min(size) / 2) + 1
        rate = np.min([ndimage.maximum_filter(each, (1, side, side)).mean(0) for each in visits], 0)
        is_empty = ~ndimage.maximum_filter(alive.reshape(size), side)
        lifeless |= ndimage.maximum_filter(is_empty & ((1 - rate) ** chances < BY_CHANCE), side)
    return view.forward(lifeless.reshape(-1, 1))[:, 0] > 0.5


def _visits(source: FrameSource, episodes: Sequence[Episode]) -> np.ndarray:
    """(episodes, height, width) where each episode shows something other than the background."""
    form = source.format
    ends = np.array([[each.observations.min(0), each.observations.max(0)] for each in episodes])
    differences = np.abs(form.levels(form.newest(ends)) - source.atlas.background)
    return (differences > PLAIN_CHANGE).any(axis=(1, 3)).reshape(-1, *form.size)


def _distinct_frames(episode: Episode) -> int:
    return len({frame.tobytes() for frame in episode.observations})
