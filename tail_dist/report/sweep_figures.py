"""Figures of a sweep: a heat map over its keys, and curves with bands over its seeds."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from tail_dist.report.figures import CURVES, label_curve
from tail_dist.report.sweep_summary import TrialRecord, finals, grouped, short_names

SMALLEST_SHOWN = 1e-4
"""The floor of logarithmic scales, where an exact map's zero error goes."""
LETTER = 0.08
"""About the width of a label's letter, in inches."""
AXIS_LETTERS = 36
"""As many as fit under a plot. Longer labels stand in its legend alone."""


def heat_map(trials: Sequence[TrialRecord], keys: Sequence[str], metric: str) -> Figure | None:
    """Median last values: the first key across, the second down, a panel for the third."""
    if not keys or not len(finals(trials, metric)):
        return None
    across, down, panel = keys[:1], keys[1:2], keys[2:3]
    columns, rows, panels = (list(grouped(trials, part)) for part in (across, down, panel))
    medians = np.full((len(panels), len(rows), len(columns)), np.nan)
    for values, group in grouped(trials, keys[:3]).items():
        if len(found := finals(group, metric)):
            cell = panels.index(values[2:3]), rows.index(values[1:2]), columns.index(values[:1])
            medians[cell] = np.median(found)
    shades = np.maximum(medians, SMALLEST_SHOWN) if _is_error(metric) else medians
    norm = (LogNorm if _is_error(metric) else Normalize)(np.nanmin(shades), np.nanmax(shades))
    cell_width = max(0.75, LETTER * _longest(columns))
    width = (cell_width * len(columns) + 0.2) * len(panels) + 2.2 + LETTER * _longest(rows)
    figure = Figure(figsize=(width, 0.55 * len(rows) + 1.5), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    names = short_names(keys)
    for axis, title, cells, shade in zip(axes, panels, medians, shades, strict=True):
        image = axis.imshow(shade, cmap="YlGnBu", norm=norm, aspect="auto")
        for (row, column), value in np.ndenumerate(cells):
            colour = "white" if np.isfinite(value) and norm(shade[row, column]) > 0.55 else "black"
            text = "–" if np.isnan(value) else f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"
            axis.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
        axis.set_xticks(range(len(columns)), map("".join, columns), parse_math=False)
        axis.set_yticks(range(len(rows)), map("".join, rows), parse_math=False)
        axis.set_xlabel(names[keys[0]], parse_math=False)
        if panel:
            axis.set_title(f"{names[panel[0]]} = {title[0]}", fontsize=11, parse_math=False)
    if down:
        axes[0].set_ylabel(names[down[0]], parse_math=False)
    figure.colorbar(image, ax=axes).set_label(f"median {metric}", parse_math=False)
    return figure


def curves_by_key(
    trials: Sequence[TrialRecord], listed: Sequence[str], drawn: Sequence[str], metric: str
) -> Figure | None:
    """A row for each key: median curves for each of its values, then each trial's last value.

    A band holds the middle half of the trials, which differ in their seed and the other keys.
    """
    metrics = [name for name in CURVES if any(name in trial.curves for trial in trials)]
    keys = [*listed, *drawn] or list(trials[0].values if trials else ())
    if not keys or not (metrics or len(finals(trials, metric))):
        return None
    legend_width = LETTER * max((_longest(grouped(trials, [key])) for key in listed), default=0)
    size = 3.3 * (len(metrics) + 1) + legend_width, 2.7 * len(keys)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(len(keys), len(metrics) + 1, squeeze=False)
    names = short_names(keys)
    for row, key in zip(axes, keys, strict=True):
        groups = grouped(trials, [key] if key in listed else [])
        for axis, name in zip(row, metrics, strict=False):
            for index, group in enumerate(groups.values()):
                _draw_band(axis, group, name, f"C{index}")
            label_curve(axis, name)
        _draw_finals(row[-1], trials, key, key not in drawn, metric)
        row[-1].set_xlabel(names[key], parse_math=False)
    return figure


def _draw_band(axis: Axes, trials: Sequence[TrialRecord], metric: str, colour: str) -> None:
    curves = [np.array(trial.curves[metric]) for trial in trials if metric in trial.curves]
    # Behind a delay, the errors are NaN.
    if not (curves := [curve for curve in curves if np.isfinite(curve).all(axis=1).any()]):
        return
    steps = np.linspace(min(c[0, 0] for c in curves), max(c[-1, 0] for c in curves), 100)
    # A trial that ended early keeps its last value.
    values = np.array([np.interp(steps, *curve.T) for curve in curves])
    if _is_error(metric):
        values = np.maximum(values, SMALLEST_SHOWN)
        axis.set_yscale("log")
    low, middle, high = np.percentile(values, [25, 50, 75], axis=0)
    axis.plot(steps, middle, color=colour, marker="o" if steps[0] == steps[-1] else "")
    axis.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)


def _draw_finals(
    axis: Axes, trials: Sequence[TrialRecord], key: str, is_listed: bool, metric: str
) -> None:
    groups = grouped(trials, [key])
    for index, group in enumerate(groups.values()):
        values = finals(group, metric)
        if _is_error(metric):
            values = np.maximum(values, SMALLEST_SHOWN)
        if is_listed:
            places = index + 0.4 * ((np.arange(len(values)) + 0.5) / max(len(values), 1) - 0.5)
        else:
            places = np.full(len(values), group[0].values[key])
        axis.plot(places, values, "o", color=f"C{index * is_listed}", markersize=4, alpha=0.7)
    if is_listed:
        labels = ["".join(values) for values in groups]
        ticks = labels if len("".join(labels)) <= AXIS_LETTERS else [""] * len(labels)
        axis.set_xticks(range(len(groups)), ticks, parse_math=False, fontsize=8)
        legend = axis.legend(
            axis.lines, labels, fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    if _is_error(metric) and len(finals(trials, metric)):
        axis.set_yscale("log")
    axis.set_title(f"Last {metric.replace('_', ' ')}", fontsize=11, parse_math=False)
    axis.spines[["top", "right"]].set_visible(False)


def _longest(labels: Iterable[tuple[str, ...]]) -> int:
    return max(len("".join(each)) for each in labels)


def _is_error(metric: str) -> bool:
    """Errors span orders of magnitude, and get a logarithmic scale."""
    return metric.endswith("_error")
