"""report.html: one page, which needs no other file, to send to a colleague."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from tail_dist.episodes import ActionSpec
from tail_dist.episodes.recordings import Recording
from tail_dist.episodes.recordings.table import counted
from tail_dist.maps import UndoMap
from tail_dist.report.joint_table import joint_rows
from tail_dist.report.summary import columns_of, number, result_rows, score_line

PICTURES = ("replay", "frames", "trajectories", "channels")
"""The first of these figures that the run has is shown."""


def report_page(
    result: Mapping[str, Any],
    undo: UndoMap,
    actions: ActionSpec,
    figures: Path,
    log: Recording | None = None,
) -> str:
    """`result` is what `result.json` holds, and `log` the target, if it was recorded."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tail_dist.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    picture = next(filter(Path.exists, (figures / f"{name}.png" for name in PICTURES)), None)
    score, rows = result["score"], result_rows(result)
    return templates.get_template("page.html.jinja").render(
        result=result,
        causes=[change for change in result["changes"] if change["kind"] != "undetermined"],
        doubts=[change for change in result["changes"] if change["kind"] == "undetermined"],
        is_identity=undo.is_identity,
        joints=joint_rows(undo, actions),
        picture=picture and picture.stem,
        png=picture and base64.b64encode(picture.read_bytes()).decode(),
        rows=rows,
        columns=columns_of(rows),
        score_line=score and score_line(score),
        number=number,
        counted=counted,
        log=log,
    )
