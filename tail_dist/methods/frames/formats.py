"""Where each camera's frames lie in an observation, and in which format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tail_dist.episodes import Episode, Field, ObservationLayout
from tail_dist.episodes.frames import FrameFormat
from tail_dist.errors import InputError

USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
OVERSHOOT = 0.25
"""How far noise may take a target's values beyond their range, as a share of it."""


@dataclass(frozen=True)
class Feed:
    """One camera's part of an observation. Its name is its key, and empty for a lone image."""

    name: str
    span: slice
    format: FrameFormat

    def newest(self, observations: np.ndarray) -> np.ndarray:
        return self.format.newest(observations[..., self.span])

    def measured(self, episodes: Sequence[Episode], overshoot: float) -> "Feed":
        own = [episode.observations[:, self.span] for episode in episodes]
        return replace(self, format=measured(self.format, own, overshoot))


def matching_feeds(
    source: ObservationLayout, target: ObservationLayout
) -> tuple[list[Feed], list[Feed]]:
    if not (source.fields[1:] or target.fields[1:]):
        forms = matching_formats(source, target)
        return [Feed("", slice(0, source.size), forms[0])], [
            Feed("", slice(0, target.size), forms[1])
        ]
    shapes = {field.path: field.shape for field in target.fields}
    for field in source.fields:
        if not field.is_image and shapes.get(field.path) != field.shape:
            raise InputError(
                "Beside images, only the cameras are repaired, so the target needs the source's "
                f"{'.'.join(field.path)!r} too, with the shape {field.shape}."
            )
    ours, theirs = ([pair for pair in each.spans if pair[0].is_image] for each in (source, target))
    if len(theirs) < len(ours):
        raise InputError(f"The source has {len(ours)} camera(s), but the target {len(theirs)}.")

    def feed(side: int, field: Field, span: slice) -> Feed:
        pair = (field, theirs[0][0]) if side == 0 else (ours[0][0], field)
        form = matching_formats(*(ObservationLayout((each,)) for each in pair))[side]
        return Feed(".".join(field.path), span, form)

    return [feed(0, *each) for each in ours], [feed(1, *each) for each in theirs]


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


def measured(form: FrameFormat, episodes: Sequence[np.ndarray], overshoot: float) -> FrameFormat:
    """With the range and the stack's order that these (T, channels) episodes show."""
    low = min(float(each.min()) for each in episodes)
    high = max(float(each.max()) for each in episodes)
    fitting = [
        (black, white)
        for black, white in USUAL_RANGES
        if max(black - low, high - white) <= overshoot * (white - black)
    ]
    black, white = fitting[0] if fitting else (low, max(high, low + 1))
    form = replace(form, black=black, white=white)
    if form.stack == 1:
        return form
    stacks = [form.pixels(each[:10]) for each in episodes[:10]]
    forwards = sum(np.abs(each[1:, :-1] - each[:-1, 1:]).sum() for each in stacks)
    backwards = sum(np.abs(each[1:, 1:] - each[:-1, :-1]).sum() for each in stacks)
    return replace(form, newest_first=bool(backwards < forwards / 2))
