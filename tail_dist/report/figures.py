"""Figures of a run: paths in the plane, and curves. They never touch pyplot's global state."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from tail_dist.episodes import Episode
from tail_dist.episodes.stored import atomic_path

COLOURS = ("#1f5fa8", "#c2402a", "#1d7f4b")
FAINTEST = 0.08
CURVES = {
    "wasserstein": "Wasserstein distance",
    "target_return": "Target return",
    "undo_error": "Undo error",
}
"""The paper's three curves. They come first in a figure."""
MOST_CURVES = 6
DOTS_PER_INCH = 110
Curve = Sequence[tuple[int, float]]


def paths_figure(panels: Mapping[str, Sequence[Episode]], names: Sequence[str] | None) -> Figure:
    """Two-channel episodes side by side. The first panel is the source, whose ends are the goal."""
    figure = Figure(figsize=(3.3 * len(panels), 4.1), layout="constrained")
    axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    source = next(iter(panels.values()))
    goals = np.unique([each.observations[-1] for each in source if each.terminated], axis=0)
    for index, (axis, (title, episodes)) in enumerate(zip(axes, panels.items(), strict=True)):
        draw_paths(axis, episodes, COLOURS[index % len(COLOURS)])
        if len(goals) == 1:
            axis.plot(*goals[0], "*", color="#f2b705", markersize=17, markeredgecolor="0.2")
        axis.set_title(f"{title}\n{_outcome(episodes, has_goal=len(goals) == 1)}", fontsize=11)
        axis.set_xlabel(names[0] if names else "channel 0", parse_math=False)
    axes[0].set_ylabel(names[1] if names else "channel 1", parse_math=False)
    marks = [("start", "o", "white"), ("cut off", "X", "0.2")]
    marks += [("goal", "*", "#f2b705")] * (len(goals) == 1)
    handles = [
        Line2D([], [], ls="", marker=marker, mfc=face, mec="0.2", markersize=9, label=label)
        for label, marker, face in marks
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_paths(axis: Axes, episodes: Sequence[Episode], colour: str) -> None:
    """Each move is as dark as the share of episodes that made it."""
    moves = [
        np.unique(np.hstack([each.observations[:-1], each.observations[1:]]).round(4), axis=0)
        for each in episodes
    ]
    segments, counts = np.unique(np.concatenate(moves), axis=0, return_counts=True)
    darkness = FAINTEST + (1 - FAINTEST) * counts / len(episodes)
    colours = [(*to_rgb(colour), alpha) for alpha in darkness]
    axis.add_collection(
        LineCollection(list(segments.reshape(-1, 2, 2)), colors=colours, lw=3, capstyle="round")
    )
    starts = np.array([episode.observations[0] for episode in episodes])
    axis.plot(*starts.T, "o", markerfacecolor="white", markeredgecolor="0.2", markersize=11)
    if ends := [episode.observations[-1] for episode in episodes if not episode.terminated]:
        axis.plot(*np.transpose(ends), "X", color=colour, markersize=9)
    axis.margins(0.07)
    axis.grid(color="0.92")
    axis.set_axisbelow(True)
    for side in (axis.xaxis, axis.yaxis):
        side.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))


def _outcome(episodes: Sequence[Episode], has_goal: bool) -> str:
    if not has_goal:
        returns = [each.rewards.sum() for each in episodes if each.rewards is not None]
        return f"mean return {np.mean(returns):.4g}" if returns else f"{len(episodes)} episodes"
    steps = [episode.steps for episode in episodes if episode.terminated]
    if not steps:
        return "never reaches the goal"
    who = "reaches" if len(steps) == len(episodes) else f"{len(steps) / len(episodes):.0%} reach"
    return f"{who} the goal in {np.mean(steps):.3g} steps"


def curves_figure(curves: Mapping[str, Curve]) -> Figure | None:
    """A panel for each metric that was logged more than once, if there is any."""
    names = [name for name in {**CURVES, **curves} if len(curves.get(name, ())) > 1][:MOST_CURVES]
    if not names:
        return None
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(3.6 * columns, 2.8 * rows), layout="constrained")
    for index, name in enumerate(names, start=1):
        axis = figure.add_subplot(rows, columns, index)
        marker = "o" if len(curves[name]) < 30 else ""
        axis.plot(*np.transpose(curves[name]), color=COLOURS[0], marker=marker, markersize=4)
        label_curve(axis, name)
    return figure


def label_curve(axis: Axes, metric: str) -> None:
    axis.set_title(CURVES.get(metric, metric.replace("_", " ")), fontsize=11, parse_math=False)
    axis.set_xlabel("target steps")
    axis.locator_params("x", nbins=4)
    axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    axis.grid(color="0.92")
    axis.spines[["top", "right"]].set_visible(False)


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path) as scratch, warnings.catch_warnings():
        # A channel's name may be in a script that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, format="png", dpi=DOTS_PER_INCH)
