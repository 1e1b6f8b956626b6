"""Results as Markdown tables."""

from collections import Counter
from statistics import fmean, median

from benchmarks.paper.cases import GRID, REGIMES, Experiment
from benchmarks.paper.sources import Sources


def _middle_and_most(values, show) -> str:
    return f"{show(median(values))} ({show(max(values))})"


def _error(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}" if value < 1 else f"{value:.1f}"


def _steps(value: float) -> str:
    return f"{value:,.0f}" if value < 10_000 else f"{value / 1000:.0f}k"


def _mean_and_worst(values, style: str) -> str:
    return f"{fmean(values):{style}} ({min(values):{style}})"


def _first_solved(values) -> str:
    reached = [value for value in values if value is not None]
    return f"{_steps(min(reached))} to {_steps(max(reached))}" if reached else "never"


def _counts(values) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(values).most_common())


COLUMNS = {
    "solved": ("solved", lambda values: f"{sum(values)} of {len(values)}"),
    "error": ("error, all cells", lambda values: _middle_and_most(values, _error)),
    "visited error": ("error, visited", lambda values: _middle_and_most(values, _error)),
    "map error": ("map error", lambda values: _middle_and_most(values, _error)),
    "goal": ("goal reached", lambda values: _mean_and_worst(values, ".0%")),
    "length": ("episode length", lambda values: _middle_and_most(values, "{:.1f}".format)),
    "first solved": ("first solved at", _first_solved),
    "steps": ("target steps", lambda values: _middle_and_most(values, _steps)),
    "recovery": ("recovery", lambda values: _mean_and_worst(values, ".2f")),
    "return": ("return", lambda values: _mean_and_worst(values, ".3g")),
    "naive return": ("return, no map", lambda values: f"{fmean(values):.3g}"),
    "family": ("family", _counts),
    "low-entropy steps": ("steps of the low-entropy policy", lambda values: str(values)[1:-1]),
    "high-entropy steps": ("steps of the high-entropy policy", lambda values: str(values)[1:-1]),
}
"""By a result's key: the heading, and how a row's values are summed up."""


def experiment_table(experiment: Experiment, rows: dict[str, list[dict]]) -> str:
    def cell(results: list[dict], column: str) -> str:
        values = [_value(result, column, experiment.threshold) for result in results]
        return COLUMNS[column][1](values)

    return _markdown(
        ["", *(COLUMNS[column][0] for column in experiment.columns)],
        [
            [name, *(cell(results, column) for column in experiment.columns)]
            for name, results in rows.items()
        ],
    )


def regimes_table(sources: Sources) -> str:
    rows = []
    for regime in REGIMES:
        seen = sources.trained(GRID, regime).behaviour
        paths = f"{seen.paths} of {seen.episodes}"
        rows.append([regime, f"{seen.mean_steps:.1f}", f"{seen.entropy:.3f}", seen.cells, paths])
    return _markdown(["", "mean steps", "entropy", "cells visited", "distinct paths"], rows)


def _value(result: dict, column: str, threshold: float):
    if column == "solved":
        return result["error"] < threshold
    if column == "first solved":
        return next((each["steps"] for each in result["curves"] if each["error"] < threshold), None)
    return result[column]


def _markdown(headings: list, rows: list[list]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
