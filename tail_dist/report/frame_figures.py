"""Frames side by side: the source's, the target's, and the target's behind the map."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tail_dist.episodes import Episode
from tail_dist.episodes.frames import FrameFormat
from tail_dist.maps import FrameMap
from tail_dist.methods.problem import Outcome

ROWS = 4


def frames_figure(outcome: Outcome) -> Figure:
    """No frames are paired, so the source's is the nearest of its own to the restored one."""
    transform = outcome.undo.transform
    assert isinstance(transform, FrameMap)
    shown, own = _middles(outcome.held_out, ROWS), _all(outcome.source_episodes)
    figure = Figure(figsize=(5.4, 0.4 + 1.8 * len(shown)), layout="constrained")
    panels = figure.subplots(len(shown), 3, squeeze=False)
    for (first, second, third), frame in zip(panels, shown, strict=True):
        restored = transform(frame)
        nearest = min(own, key=lambda other: np.abs(other - restored).sum())
        draw_frame(first, transform.source, nearest)
        draw_frame(second, transform.target, frame)
        draw_frame(third, transform.source, restored)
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
