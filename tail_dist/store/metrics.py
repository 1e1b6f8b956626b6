"""A run's metrics, a JSON line for each report. MLflow is filled from this file."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tail_dist.episodes.stored import to_json

NAMES = (
    *("wasserstein", "wasserstein_floor", "jensen_shannon", "pace", "target_return"),
    *("prediction_error", "behaviour_gap", "target_steps", "resets", "falls", "success"),
    *("undo_error", "map_error", "recovery"),
    *(f"return/{name}" for name in ("adapted", "naive", "reference", "random")),
)
"""Every metric but the verdict's evidence, whose names start with evidence/."""


@dataclass(frozen=True)
class Row:
    step: int
    """Target steps taken."""
    time: float
    values: dict[str, float]


def read_rows(file: Path, start: int = 0) -> tuple[list[Row], int]:
    """The whole lines from byte `start` on, and the byte that follows them."""
    if not file.exists():
        return [], start
    with file.open("rb") as stream:
        stream.seek(start)
        text = stream.read()
    text = text[: text.rfind(b"\n") + 1]
    rows = [
        Row(row["step"], row["time"], {name: float(row["values"][name]) for name in row["values"]})
        for row in map(json.loads, text.splitlines())
    ]
    return rows, start + len(text)


def read_curves(file: Path) -> dict[str, list[tuple[int, float]]]:
    """Each metric's (target steps, value) points."""
    curves = defaultdict(list)
    for row in read_rows(file)[0]:
        for name, value in row.values.items():
            curves[name].append((row.step, value))
    return {name: sorted(points, key=lambda point: point[0]) for name, points in curves.items()}


class MetricsLog:
    """Appends to the file, leaving out the reports that a resumed method makes again."""

    def __init__(self, file: Path) -> None:
        self.file = file
        rows, end = read_rows(file)
        self._earlier = Counter(to_json([row.step, row.values]) for row in rows)
        # A kill may have left half a line.
        with file.open("ab") as stream:
            stream.truncate(end)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        values = {name: float(value) for name, value in values.items()}
        if self._earlier and self._earlier[key := to_json([step, values])] > 0:
            self._earlier[key] -= 1
            return
        with self.file.open("a", encoding="utf-8") as stream:
            stream.write(to_json({"step": step, "time": time.time(), "values": values}) + "\n")
