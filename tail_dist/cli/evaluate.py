"""`tail-dist evaluate`."""

from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    run: Annotated[str, typer.Argument(help="A run folder, or a saved map.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as policy=FILE or target=ID."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A config in place of the run's own.")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to run.")] = 20,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Also run a black-box target with no map.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Run a saved map in the target, with the run's policy or any other (policy=FILE)."""
    from rich.console import Console

    from tail_dist.episodes.stored import to_json
    from tail_dist.job import evaluation
    from tail_dist.maps.storage import load_map
    from tail_dist.report.summary import score_line, table
    from tail_dist.store.remote import readable

    with readable(run) as folder:
        undo = load_map(folder)
        settings = evaluation.evaluation_config(folder, config, overrides or [])
        reports = evaluation.evaluate(undo, settings, folder, episodes, baseline)
    if as_json:
        typer.echo(to_json(reports, indent=2))
        return
    for number, report in enumerate(reports, start=1):
        policy = f"Policy {number}, mean" if len(reports) > 1 else "Mean"
        typer.echo(f"{policy} of {episodes} episode{'s' * (episodes > 1)}:")
        Console(highlight=False).print(table(report["table"]))
        if report["score"]:
            typer.echo(score_line(report["score"]))
