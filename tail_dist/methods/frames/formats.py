"""Reading the rest of a frame format from episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tail_dist.episodes import Episode, ObservationLayout
from tail_dist.episodes.frames import FrameFormat
from tail_dist.errors import InputError

USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
OVERSHOOT = 0.25
"""How far noise may take a target's values beyond their range, as a share of it."""


def matching_formats(
    source: ObservationLayout, target: ObservationLayout
) -> tuple[FrameFormat, FrameFormat]:
    """With stacks of one length. Three channels may be a colour frame or three grey ones."""
    ours, theirs = FrameFormat.of(source), FrameFormat.of(target)
    for one in (ours, replace(ours, colours=1)):
        for other in (theirs, replace(theirs, colours=1)):
            if one.stack == other.stack:
                return one, other
    raise InputError(
        f"The source's observations of shape {ours.shape} hold {ours.stack} frame(s), and the "
        f"target's of shape {theirs.shape} hold {theirs.stack}. Stack as many frames in both, and "
        "drop any alpha channel."
    )


def measured(form: FrameFormat, episodes: Sequence[Episode], overshoot: float) -> FrameFormat:
    """With the range and the stack's order that the episodes show."""
    low = min(float(episode.observations.min()) for episode in episodes)
    high = max(float(episode.observations.max()) for episode in episodes)
    fitting = [
        (black, white)
        for black, white in USUAL_RANGES
        if max(black - low, high - white) <= overshoot * (white - black)
    ]
    black, white = fitting[0] if fitting else (low, max(high, low + 1))
    form = replace(form, black=black, white=white)
    if form.stack == 1:
        return form
    stacks = [form.pixels(episode.observations[:10]) for episode in episodes[:10]]
    forwards = sum(np.abs(each[1:, :-1] - each[:-1, 1:]).sum() for each in stacks)
    backwards = sum(np.abs(each[1:, 1:] - each[:-1, :-1]).sum() for each in stacks)
    return replace(form, newest_first=bool(backwards < forwards / 2))
