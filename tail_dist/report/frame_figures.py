"""Frames side by side: the source's, the target's, and the target's behind the map."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import FrameFormat
from tail_dist.maps.explain.frames import cameras_of
from tail_dist.methods.problem import Outcome

ROWS = 4


def frames_figure(outcome: Outcome) -> Figure:
    """No frames are paired, so the source's is the nearest of its own to the restored one."""
    cameras, spans = cameras_of(outcome.undo), outcome.undo.source.spans
    places = [span for field, span in spans if field.is_image]
    shown = _middles(outcome.held_out, -(-ROWS // len(cameras)))
    own, rows = (
        _all(outcome.source_episodes),
        list(product(shown, zip(cameras, places, strict=True))),
    )
    figure = Figure(figsize=(5.4, 0.4 + 1.8 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), 3, squeeze=False)
    for (first, second, third), (frame, (camera, place)) in zip(panels, rows, strict=True):
        name, key, span, transform = camera
        restored = transform(frame[span])
        nearest = min(own, key=lambda other: np.abs(other[place] - restored).sum())
        draw_frame(first, transform.source, nearest[place])
        draw_frame(second, transform.target, frame[span])
        draw_frame(third, transform.source, restored)
        first.set_ylabel(name, parse_math=False)
        second.set_ylabel(key, parse_math=False)
    for axes, title in zip(panels[0], ("Nearest in the source", "Target", "Restored"), strict=True):
        axes.set_title(title, fontsize="medium")
    return figure


def draw_frame(axes: Axes, form: FrameFormat, channels: np.ndarray) -> None:
    picture = form.levels(form.newest(channels)).reshape(*form.size, form.colours).clip(0, 1)
    axes.imshow(np.broadcast_to(picture, (*form.size, 3)), interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def _middles(episodes: Sequence[Episode], count: int) -> list[np.ndarray]:
    return [episode.observations[episode.steps // 2] for episode in episodes[:count]]


def _all(episodes: Sequence[Episode]) -> list[np.ndarray]:
    return [frame for episode in episodes for frame in episode.observations[:50]]
