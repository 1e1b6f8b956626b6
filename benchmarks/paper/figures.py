"""The paper's Figure 2, and the three curves of its section 4.3."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.cases import REGIMES, auto, tail
from benchmarks.paper.running import World, result_folder, result_of
from benchmarks.paper.sources import Sources
from tail_dist.envs.grid import CELLS, GOAL
from tail_dist.maps.storage import load_map
from tail_dist.report.figures import CURVES, draw_paths, label_curve
from tail_dist.rollout.requests import Drive

COLOURS = dict(zip(REGIMES, ("#d6408b", "#1d7f4b", "#6a3fb5"), strict=True))
DPI = 80


def draw(sources: Sources, results: Path, seeds: int, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        folder / "paper-paths.png": _paths(sources, results),
        folder / "paper-curves.png": _curves(sources, results, seeds),
    }
    for path, figure in figures.items():
        figure.savefig(path, dpi=DPI)
    return list(figures)


def _paths(sources: Sources, results: Path) -> Figure:
    """Seed 0. The target's paths are drawn as the target shows them, turned by 90°."""
    figure = Figure(figsize=(11, 9), layout="constrained")
    for regime, axes in zip(REGIMES, figure.subplots(len(REGIMES), 4), strict=True):
        world = World(tail(regime), 0, sources)
        panels = {"Source": None, "Target, naive": None}
        for case in (tail(regime), auto(regime)):
            result_of(case, 0, sources, results)
            panels[f"Adapted by {case.method}"] = load_map(result_folder(results, case, 0) / "map")
        for axis, (title, undo) in zip(axes, panels.items(), strict=True):
            in_source = title == "Source"
            domain = world.scorer.source if in_source else world.scorer.target
            shown = np.asarray if in_source else world.truth.forward
            episodes = world.sample(domain, Drive(undo=undo, deterministic=False))
            axis.plot(*shown(CELLS).T, ".", color="0.8", markersize=3, zorder=0)
            draw_paths(axis, episodes, COLOURS[regime])
            axis.plot(*shown(np.array(GOAL)), "*", color="#f2b705", markersize=17, mec="0.2")
            axis.invert_yaxis()
            reached = np.mean([episode.terminated for episode in episodes])
            axis.set_title(f"{title}\n{reached:.0%} reach the goal", fontsize=11)
        axes[0].set_ylabel(regime, fontsize=13, color=COLOURS[regime])
    return figure


def _curves(sources: Sources, results: Path, seeds: int) -> Figure:
    """The median over seeds, and their range. A run that has stopped keeps its last value."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = dict(zip(CURVES, figure.subplots(1, len(CURVES)), strict=True))
    for regime, colour in COLOURS.items():
        runs = [result_of(tail(regime), seed, sources, results)["curves"] for seed in range(seeds)]
        steps = np.linspace(0, max(run[-1]["steps"] for run in runs), 150)
        for metric, axis in axes.items():
            lines = [
                np.interp(steps, [each["steps"] for each in run], [each[metric] for each in run])
                for run in runs
            ]
            low, middle, high = np.quantile(lines, [0, 0.5, 1], axis=0)
            axis.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
            axis.plot(steps, middle, color=colour, label=regime)
        floor = np.median([run[0]["wasserstein_floor"] for run in runs])
        axes["wasserstein"].axhline(floor, color=colour, linestyle=":", linewidth=1)
    for metric, axis in axes.items():
        label_curve(axis, metric)
    axes["wasserstein"].set_yscale("symlog", linthresh=1)
    axes["wasserstein"].set_ylim(bottom=-0.2)
    axes["undo_error"].set_yscale("log")
    axes["undo_error"].legend(frameon=False, loc="lower left", fontsize=9)
    return figure
