"""The closing summary of a run, from what `result.json` holds."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tail_dist.store.locations import joined

COLOURS = {"restored": "green", "unchanged": "green", "partial": "yellow", "failed": "red"}
COLUMNS = ("source", "before", "after")
Rows = Mapping[str, Mapping[str, float]]


def score_rows(score: Mapping[str, float]) -> Rows:
    names = dict(zip(COLUMNS, ("source", "naive", "adapted"), strict=True))
    return {
        "return": {column: score[name] for column, name in names.items()},
        "episode steps": {column: score[f"{name}_steps"] for column, name in names.items()},
    }


def result_rows(result: Mapping[str, Any]) -> Rows:
    scored = score_rows(result["score"]) if result["score"] else {}
    return {f"scored {name}": row for name, row in scored.items()} | result["evidence"]


def columns_of(rows: Rows) -> list[str]:
    return [column for column in COLUMNS if any(column in row for row in rows.values())]


def score_line(score: Mapping[str, float]) -> str:
    return (
        f"Against the true map: recovery {number(score['recovery'])}, "
        f"map error {number(score['map_error'])}, undo error {number(score['undo_error'])}"
    )


def table(rows: Rows) -> Table:
    columns = columns_of(rows)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    drawn.add_column("")
    for column in columns:
        drawn.add_column(column, justify="right")
    for name, row in rows.items():
        cells = [number(row[column]) if column in row else "" for column in columns]
        drawn.add_row(Text(name.replace("_", " ")), *cells)
    return drawn


def number(value: float | str) -> str:
    """Three or four figures. JSON holds NaN and the infinities as text."""
    value = float(value)
    if math.isnan(value):
        return "–"
    return (
        f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.{4 if abs(value) > 1 else 3}g}"
    )


def summary(result: Mapping[str, Any]) -> RenderableType:
    verdict, score, location = result["verdict"], result["score"], result["location"]
    rows = result_rows(result)
    parts: list[RenderableType] = [table(rows), ""] if rows else []
    if score:
        parts += [Text(score_line(score)), ""]
    parts.append(Text.assemble("Verdict: ", (verdict, f"bold {COLOURS[verdict]}")))
    parts += map(Text, result["reasons"])
    # What is read off a map that failed is no lead. A cause that no map repairs is.
    if result["explanation"] and (
        verdict != "failed" or (result.get("is_identity") and result["changes"])
    ):
        parts += ["", Text(result["explanation"])]
    steps = f"{result['target_steps']:,} of at most {result['target_step_cap']:,}"
    if "falls" in result:
        steps += " (resets: {resets:,}, falls or other terminations: {falls:,})".format(**result)
    lines = [
        "",
        f"Target steps: {steps if result['target_step_cap'] else 'none, as it was recorded'}",
        f"Run folder:   {location}",
        *(f"{label + ':':14}{joined(location, name)}" for label, name in result["files"].items()),
    ]
    if verdict in ("restored", "partial") and not (
        result.get("is_guess") or result.get("is_identity")
    ):
        lines += ["", *_deployment(result)]
    # A path or a line of code must survive copying, so these are never wrapped.
    return Group(*parts, Text("\n".join(lines), overflow="ignore", no_wrap=True))


def _deployment(result: Mapping[str, Any]) -> list[str]:
    undo = "episode" if result.get("has_memory") else "undo"
    action = f"policy({undo}(observation))"
    if result["maps_actions"] or result.get("has_memory"):
        action = f"{undo}.action({action})"
    return [
        "To deploy it:" if result["verdict"] == "restored" else "To try it, with care:",
        "    import tail_dist",
        f"    undo = tail_dist.load({result['location']!r})",
        *["    episode = undo.start()  # at each reset"] * (undo == "episode"),
        f"    action = {action}",
        f"For C++, ONNX or a patch: tail-dist export {shlex.quote(result['location'])}",
    ]
