"""The benchmark's tables and plot, from the runs finished so far."""

import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.repair.cells import BUDGETS, DISTORTIONS, METHODS, budget_of
from benchmarks.repair.tasks import TASKS

VERDICTS = ["restored", "unchanged", "partial", "failed"]
OPTIONAL_KEYS = ("distortion", "breakage", "loss", "log", "method", "steps")


def line(row: dict) -> str:
    shown = ("task", *OPTIONAL_KEYS, "seed", "verdict", "target_steps")
    words = [str(row[name]) for name in shown if name in row]
    measures = [
        f"{name} {row[name]:.2f}" for name in ("recovery", "map_error", "seconds") if name in row
    ]
    return "  ".join(
        [*words, *measures, *([f"miswired {row['miswired']}"] if row.get("miswired") else [])]
    )


def write(results: Path) -> None:
    runs = pd.DataFrame([json.loads(path.read_text()) for path in sorted(results.glob("*.json"))])
    runs = runs.reindex(columns=[*{*runs, *OPTIONAL_KEYS, "miswired", "right"}])
    cells = runs[runs.steps == runs.distortion.map(budget_of)]
    auto = cells[cells.method == "auto"]

    def by_cell(runs: pd.DataFrame, column: str, summary) -> pd.DataFrame:
        table = runs.groupby(["task", "distortion"])[column].agg(summary).unstack()
        return table.reindex(index=list(TASKS), columns=DISTORTIONS)

    def mean_and_worst(values: pd.Series) -> str:
        return f"{values.mean():.2f} ({values.min():.2f})"

    tables = {"Runs in each cell": by_cell(auto, "recovery", "size")}
    for method in METHODS:
        chosen = cells[cells.method == method]
        tables[f"Recovery, {method}: mean (worst)"] = by_cell(chosen, "recovery", mean_and_worst)
    for column, digits in (("map_error", 3), ("target_steps", 0), ("seconds", 0)):
        tables[f"Mean {column}"] = by_cell(auto, column, lambda x, n=digits: f"{x.mean():.{n}f}")
    wired = auto.dropna(subset="miswired")
    tables["Runs with a miswired channel"] = by_cell(wired, "miswired", lambda x: sum(map(bool, x)))

    logged = runs.dropna(subset="log").groupby(["log", "task"])
    tables["From logs"] = logged.agg({"recovery": mean_and_worst, "verdict": _counts})

    lost = runs.dropna(subset="loss").groupby(["task", "loss"])
    tables["Late and dead sensors"] = lost.agg(
        {"recovery": mean_and_worst, "right": "sum", "verdict": _counts, "seconds": "max"}
    )

    judged = runs[runs.log.isna()].dropna(subset="verdict")
    bands = pd.cut(
        judged.recovery, [-1e9, 0.8, 0.95, 1e9], labels=["< 0.8", "0.8 to 0.95", "> 0.95"]
    )
    tables["Verdicts by recovery"] = pd.crosstab(bands, judged.verdict).reindex(
        columns=VERDICTS, fill_value=0
    )
    hopeless = runs.dropna(subset="breakage").set_index(["task", "breakage"])
    tables["No map can undo these"] = hopeless[["recovery", "verdict"]].round(2)
    text = "\n".join(f"{title}\n{table.to_string(na_rep='')}\n" for title, table in tables.items())
    (results / "tables.txt").write_text(text)
    print(text)
    _plot(runs[runs.method == "auto"]).savefig(results / "recovery.png", dpi=110)


def _plot(runs: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axis, distortion in zip(
        figure.subplots(1, 2, sharey=True), ("wiring", "dense"), strict=True
    ):
        for task in TASKS:
            chosen = runs[(runs.task == task) & (runs.distortion == distortion)]
            recovery = chosen.groupby("steps").recovery
            (curve,) = axis.plot(recovery.mean(), marker="o", label=task)
            low, high = recovery.min(), recovery.max()
            axis.fill_between(low.index, low, high, color=curve.get_color(), alpha=0.12, lw=0)
        axis.set(xscale="log", title=distortion, xlabel="cap on target steps", ylim=(-0.1, 1.15))
        axis.set_xticks(BUDGETS, [f"{steps:,}" for steps in BUDGETS])
        axis.xaxis.set_minor_locator(NullLocator())
        axis.grid(alpha=0.3)
    figure.axes[0].set_ylabel("recovery: mean and range")
    figure.axes[0].legend(loc="lower right", fontsize=8)
    return figure


def _counts(values: pd.Series) -> str:
    return ", ".join(f"{count} {name}" for name, count in values.value_counts().items())
