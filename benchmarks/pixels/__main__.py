"""python -m benchmarks.pixels: finished cells are kept in --out, and a second run goes on."""

import argparse
import json
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from platformdirs import user_cache_path

from benchmarks.pixels.cells import Goal, run_cell
from benchmarks.pixels.faults import distortions, faults_of
from benchmarks.pixels.scenes import SCENES
from benchmarks.pixels.tasks import TASKS, grid
from tail_dist.envs.distortions import distort
from tail_dist.episodes.stored import atomic_path, to_json
from tail_dist.maps.storage import load_map
from tail_dist.report.frame_figures import draw_frame

STRIP = {"combined": "BGR, turned 180°", "prism": "30°, shifted, tinted", "grey": "Grey-scale"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *SCENES], default=[*TASKS, *SCENES])
    parser.add_argument("--faults", nargs="+", help="All of each task's, unless some are named.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", default="auto", choices=["auto", "tail", "adversarial"])
    parser.add_argument("--out", type=Path, default=Path("runs/pixels"))
    parser.add_argument("--cache", type=Path, default=user_cache_path("tail-dist"))
    parser.add_argument("--strip", type=Path, help="Draw the grid's frames into this PNG file.")
    options = parser.parse_args()

    @lru_cache(maxsize=1)
    def goals(task):
        return [
            Goal(task, options.cache, other_goal)
            for other_goal in (False, True)[: 1 + (task in TASKS)]
        ]

    def folder(task, fault, seed):
        return (
            options.out
            / options.method
            / task.replace(" ", "-")
            / fault.replace(" ", "-")
            / str(seed)
        )

    def result(task, fault, seed):
        file = folder(task, fault, seed) / "result.json"
        if not file.exists():
            cell = run_cell(goals(task), fault, seed, options.method, file.parent)
            with atomic_path(file) as scratch:
                scratch.write_text(to_json(cell, indent=2))
        return json.loads(file.read_text())

    print("| task | fault | no map | recovery | second policy | exact | frames | verdicts | s |")
    print("| --- " * 9 + "|")
    peak = 0
    rows = [(task, fault) for task in options.tasks for fault in faults_of(task)]
    for task, fault in (row for row in rows if not options.faults or row[1] in options.faults):
        cells = [result(task, fault, seed) for seed in range(options.seeds)]
        peak = max(peak, *(cell["peak_megabytes"] for cell in cells))
        print(f"| {task} | {fault} | {' | '.join(summary(cells))} |", flush=True)
    print(f"Peak memory: {peak:,.0f} MB")
    if options.strip:
        strip({fault: load_map(folder("grid", fault, 0)) for fault in STRIP}).savefig(options.strip)


def summary(cells):
    def recovery(name):
        values = [cell[name] for cell in cells]
        return "–" if None in values else f"{np.mean(values):.2f} ({min(values):.2f})"

    naive = [cell["naive"] for cell in cells if cell["naive"] is not None]
    verdicts = Counter(cell["verdict"] for cell in cells)
    return [
        f"{np.mean(naive):.2f}" if naive else "–",
        recovery("recovery"),
        recovery("second"),
        f"{sum(cell['exact'] for cell in cells)}/{len(cells)}",
        f"{max(cell['frames'] for cell in cells):,}",
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()),
        f"{np.median([cell['seconds'] for cell in cells]):.0f}",
    ]


def strip(maps):
    """One frame of the grid, and for each fault the target's view of it before and after."""
    figure = Figure(figsize=(9.8, 1.65), layout="constrained")
    first, *others = figure.subplots(1, 1 + 2 * len(maps))
    for (fault, undo), before, after in zip(maps.items(), others[::2], others[1::2], strict=True):
        shown = distort(grid(), distortions(fault, "grid", 0)).reset(seed=1)[0].ravel()
        draw_frame(before, undo.transform.target, shown)
        draw_frame(after, undo.transform.source, undo.transform(shown))
        before.set_title(STRIP[fault], fontsize="medium")
        after.set_title("→ restored", fontsize="medium")
    draw_frame(first, undo.transform.source, grid().reset(seed=1)[0].ravel())
    first.set_title("Source", fontsize="medium")
    return figure


if __name__ == "__main__":
    main()
