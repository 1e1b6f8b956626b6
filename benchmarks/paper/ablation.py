"""What each of the four settings adds: every run, with each setting left out in turn."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.cases import CARTPOLE, REGIMES, ablated, few_steps, wired
from benchmarks.paper.figures import DPI
from benchmarks.paper.running import result_of
from benchmarks.paper.sources import Sources

PANELS = {
    "Grid at 180°, 3,000 steps": ("error", [few_steps(regime, 180) for regime in REGIMES]),
    "CartPole, 20,000 steps": ("recovery", [wired(CARTPOLE)]),
    "Pendulum, 20,000 steps": ("recovery", [wired("Pendulum-v1")]),
}
SMALLEST_ERROR, SOLVED, RESTORED = 1e-4, 0.1, 0.9
GOOD, BAD = "#1d7f4b", "#c2452d"


def draw(sources: Sources, results: Path, seeds: int, folder: Path) -> Path:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    axes = figure.subplots(1, len(PANELS), sharey=True, gridspec_kw={"wspace": 0.12})
    for axis, (title, (measure, cases)) in zip(axes, PANELS.items(), strict=True):
        names, is_error = list(ablated(cases[0])), measure == "error"
        for row, name in enumerate(names):
            runs = [(ablated(case)[name], seed) for case in cases for seed in range(seeds)]
            values = np.array([result_of(*run, sources, results)[measure] for run in runs])
            passed = values < SOLVED if is_error else values >= RESTORED
            shown = np.maximum(values, SMALLEST_ERROR) if is_error else values
            rows = row + np.linspace(-0.25, 0.25, len(values))
            axis.scatter(shown, rows, s=18, c=np.where(passed, GOOD, BAD), linewidths=0)
            count = f"{passed.sum()} of {len(passed)}"
            axis.text(1.02, row, count, transform=axis.get_yaxis_transform(), va="center")
        axis.axvline(SOLVED if is_error else RESTORED, color="0.5", linestyle=":")
        axis.set(title=title, xscale="log" if is_error else "linear")
        axis.set_xlabel("error over all cells" if is_error else measure)
        axis.set_yticks(range(len(names)), names)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "ablation.png", dpi=DPI)
    return folder / "ablation.png"
