"""Pictures of what the map does: its weights, and each channel before and after."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tail_dist.episodes import Episode
from tail_dist.maps import NeuralMap
from tail_dist.maps.explain.distortion import linear_part, source_statistics
from tail_dist.maps.explain.frames import cameras_of
from tail_dist.maps.explain.wording import Labels, labels_of, printable
from tail_dist.methods.problem import Outcome
from tail_dist.report.figures import save_figure
from tail_dist.report.frame_figures import frames_figure

MOST_LABELS = 60
"""Channels that one axis can name."""
LONGEST_NAME = 28
MOST_SAMPLES = 20_000
LINEAR_RANGE = 3
"""Deviations from the source's mean, beyond which the axis turns logarithmic."""


def save_explanation_figures(outcome: Outcome, folder: Path) -> list[Path]:
    """Write map.png and, where there are episodes of both domains, channels.png.

    A map for images has frames.png in the place of both.
    """
    has_episodes = outcome.source_episodes and outcome.held_out
    if cameras_of(outcome.undo):
        figures = {folder / "frames.png": frames_figure(outcome)} if has_episodes else {}
    else:
        figures = {folder / "map.png": map_figure(outcome)}
        if has_episodes:
            figures[folder / "channels.png"] = channels_figure(outcome)
    for path, figure in figures.items():
        save_figure(figure, path)
    return list(figures)


def map_figure(outcome: Outcome) -> Figure:
    """A heat map of each target channel's share in each source channel, whatever their units."""
    undo = outcome.undo
    weight = linear_part(undo, outcome.findings)[0].weight
    if outcome.held_out:
        spread = _observations(outcome.held_out).std(axis=0)
    else:
        deviation = source_statistics(outcome.findings, undo.source.size)[1]
        spread = np.linalg.norm(np.linalg.pinv(weight) * deviation, axis=1)
    # A channel that stood still keeps a trace, so that it shows where it alone is read.
    shares = weight * np.maximum(spread, 1e-12)
    shares /= np.maximum(np.linalg.norm(shares, axis=1, keepdims=True), 1e-300)

    size = max(shares.shape)
    side = min(4.5 + 0.13 * size, 12)
    figure = Figure(figsize=(side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    limit = np.abs(shares).max() or 1
    image = axes.imshow(shares, cmap="RdBu", vmin=-limit, vmax=limit, interpolation="nearest")
    axes.axline((0, 0), slope=1, color="0.5", linewidth=0.6, linestyle=":")
    axes.set(
        title="The undo map" + (", linearised" if isinstance(undo.transform, NeuralMap) else ""),
        xlabel="target channel",
        ylabel="source channel",
        xlim=(-0.5, undo.target.size - 0.5),
        ylim=(undo.source.size - 0.5, -0.5),
    )
    source, target = labels_of(undo)
    _name_ticks(axes.yaxis, range(undo.source.size), source, rotation=0)
    _name_ticks(axes.xaxis, range(undo.target.size), target, rotation=90)
    figure.colorbar(image, shrink=0.7, label="share of the source channel (red: negated)")
    return figure


def channels_figure(outcome: Outcome) -> Figure:
    """Each channel's range in the source, and in the target before and after the map."""
    source, before = _observations(outcome.source_episodes), _observations(outcome.held_out)
    size, mean, deviation = source.shape[1], source.mean(axis=0), source.std(axis=0)
    deviation[deviation < 1e-9] = 1

    def quantiles(values: np.ndarray) -> np.ndarray:
        """(3, size), with gaps for the channels that a narrower target lacks."""
        found = np.full((3, size), np.nan)
        found[:, : values.shape[1]] = np.quantile(values[:, :size], [0.05, 0.5, 0.95], axis=0)
        return (found - mean) / deviation

    after = np.concatenate([outcome.undo.mapped(episode) for episode in outcome.held_out])
    ranges = [quantiles(each) for each in (source, before, after)]
    labels = labels_of(outcome.undo)[0]
    rows = np.array_split(np.arange(size), math.ceil(size / MOST_LABELS))
    width = max(6.5, 1.5 + 0.21 * len(rows[0]))
    height = 1.5 + len(rows) * (2.4 if labels.names is None else 3.4)
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False)[:, 0]
    for axes, channels in zip(panels, rows, strict=True):
        _draw_ranges(axes, channels, *(each[:, channels] for each in ranges))
        _name_ticks(axes.xaxis, channels.tolist(), labels, rotation=90)
    panels[-1].set_xlabel("channel")
    panels[0].set_title("Each channel's median and 5-95% range")
    figure.supylabel("source deviations from the source's mean", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _draw_ranges(
    axes: Axes, channels: np.ndarray, source: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    axes.bar(channels, source[2] - source[0], 0.8, source[0], color="0.85", label="source")
    axes.hlines(source[1], channels - 0.4, channels + 0.4, color="0.5", linewidth=1)
    for (low, median, high), shift, colour, label in (
        (before, -0.18, "tab:orange", "target, before"),
        (after, 0.18, "tab:blue", "target, after"),
    ):
        axes.vlines(channels + shift, low, high, color=colour, linewidth=1.8)
        axes.plot(channels + shift, median, "o", color=colour, markersize=3.5, label=label)
    reach = max(np.nanmax(np.abs([source, before, after])) * 1.3, LINEAR_RANGE)
    axes.set_yscale("symlog", linthresh=LINEAR_RANGE, linscale=max(1, math.log10(reach)))
    decades = np.arange(1, math.log10(reach), math.ceil(math.log10(reach) / 3))
    ticks = np.array([2, *10**decades])
    axes.set_yticks([*-ticks[::-1], 0, *ticks])
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(xlim=(channels[0] - 0.6, channels[-1] + 0.6), ylim=(-reach, reach))


def _name_ticks(axis: Axis, channels: Sequence[int], labels: Labels, rotation: int) -> None:
    if len(channels) > MOST_LABELS:
        axis.set_major_locator(MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]))
        return
    texts = [str(channel) for channel in channels]
    if labels.names is not None:
        names = [printable(labels.names[channel]) for channel in channels]
        names = [f"…{name[-LONGEST_NAME:]}" if name[LONGEST_NAME:] else name for name in names]
        texts = [f"{name}  {text}" for name, text in zip(names, texts, strict=True)]
    elif channels[-1] < 25:
        rotation = 0
    # Without parse_math=False, a name with dollar signs would be typeset as a formula.
    axis.set_ticks(channels, texts, rotation=rotation, fontsize="small", parse_math=False)


def _observations(episodes: Sequence[Episode]) -> np.ndarray:
    stride = math.ceil(sum(episode.steps + 1 for episode in episodes) / MOST_SAMPLES)
    return np.concatenate([episode.observations for episode in episodes])[::stride]
