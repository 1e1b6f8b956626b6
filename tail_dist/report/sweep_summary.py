"""A sweep's trials as a table."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from tail_dist.methods.problem import Verdict
from tail_dist.report.summary import number
from tail_dist.store.folder import METRICS, RESULT, STATE, TRIAL, read_stored
from tail_dist.store.metrics import read_curves
from tail_dist.store.state import Status

STATISTICS = ("mean", "median", "min", "max")


@dataclass(frozen=True)
class TrialRecord:
    name: str
    values: Mapping[str, Any]
    outcome: str
    """The verdict, or "stopped" by the scheduler, or "error"."""
    error: str
    curves: Mapping[str, Sequence[tuple[int, float]]]

    @classmethod
    def read(cls, folder: Path) -> "TrialRecord":
        trial, state, result = (read_stored(folder / name) or {} for name in (TRIAL, STATE, RESULT))
        outcome = result.get(
            "verdict", "error" if state.get("status") == Status.FAILED else "stopped"
        )
        error = state["error"] if outcome == "error" else ""
        return cls(folder.name, trial["values"], outcome, error, read_curves(folder / METRICS))

    @property
    def final(self) -> dict[str, float]:
        """Each metric's last value."""
        return {name: points[-1][1] for name, points in self.curves.items()}


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Each dotted key's last part, where that is enough to tell it from the others."""
    last = {key: key.rpartition(".")[2] for key in keys}
    counts = Counter(last.values())
    return {
        key: name if counts[name] == 1 and name.isidentifier() else key
        for key, name in last.items()
    }


def grouped(
    trials: Sequence[TrialRecord], keys: Sequence[str]
) -> dict[tuple[str, ...], list[TrialRecord]]:
    """The trials by their values of `keys`, as text, in order of first appearance."""
    groups: dict[tuple[str, ...], list[TrialRecord]] = {}
    labels = {key: _labels([trial.values[key] for trial in trials]) for key in keys}
    for trial in trials:
        groups.setdefault(tuple(labels[key][repr(trial.values[key])] for key in keys), []).append(
            trial
        )
    return groups


def label(value: Any) -> str:
    """Short enough for an axis: [{kind: gap}, {kind: imu, axis: x}] is `gap + imu(x)`."""
    if isinstance(value, Mapping) and "kind" in value:
        arguments = ", ".join(label(each) for key, each in value.items() if key != "kind")
        return f"{value['kind']}({arguments})" if arguments else str(value["kind"])
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={label(each)}" for key, each in value.items()) or "defaults"
    if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
        return " + ".join(map(label, value)) or "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _labels(values: Sequence[Any]) -> dict[str, str]:
    """By each value's repr. Values that would share a label are spelled out."""
    short = {repr(value): label(value) for value in values}
    counts = Counter(short.values())
    return {full: text if counts[text] == 1 else full for full, text in short.items()}


def title(values: Mapping[str, Any]) -> str:
    names = short_names(list(values))
    return ", ".join(f"{names[key]}={label(value)}" for key, value in values.items())


def finals(trials: Sequence[TrialRecord], metric: str) -> np.ndarray:
    """The metric's last value in each trial that ran to its end and has a finite one."""
    ended = [trial for trial in trials if trial.outcome not in ("stopped", "error")]
    values = np.array([trial.final.get(metric, np.nan) for trial in ended])
    return values[np.isfinite(values)]


def summary_metrics(trials: Sequence[TrialRecord], metric: str) -> dict[str, float]:
    """A sweep in a few numbers, under names that all sweeps share."""
    outcomes = Counter(trial.outcome for trial in trials)
    values = {"trials": float(len(trials))}
    values |= {f"trials/{outcome}": outcomes[outcome] for outcome in (*Verdict, "stopped", "error")}
    for name in dict.fromkeys((metric, "success", "recovery", "undo_error", "target_steps")):
        if len(found := finals(trials, name)):
            values |= {f"{name}/{how}": getattr(np, how)(found) for how in STATISTICS}
    return values


def summary_csv(trials: Sequence[TrialRecord]) -> str:
    rows = [
        {
            "trial": each.name,
            # The swept target_steps is the cap, and the metric of that name is what was taken.
            **{
                "target_step_cap" if key == "target_steps" else key: value
                for key, value in each.values.items()
            },
            "outcome": each.outcome,
            **each.final,
            "error": each.error,
        }
        for each in trials
    ]
    text = io.StringIO()
    columns = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def summary_table(trials: Sequence[TrialRecord], metric: str) -> Table:
    """A row for each setting, with medians over its seeds."""
    keys = [key for key in trials[0].values if key != "seed"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in (*short_names(keys).values(), "outcomes"):
        table.add_column(Text(name), overflow="fold")
    metrics = list(dict.fromkeys((metric, "target_steps")))
    for name in metrics:
        table.add_column(Text(f"median {name}"), justify="right")
    for values, group in grouped(trials, keys).items():
        outcomes = Counter(trial.outcome for trial in group)
        medians = [np.median(found) if len(found := finals(group, m)) else np.nan for m in metrics]
        table.add_row(
            *map(Text, values),
            ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
            *map(number, medians),
        )
    return table
