"""`tail-dist sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from tail_dist.cli.adapt import Overrides
from tail_dist.errors import TailDistError


def sweep(
    config: Annotated[Path, typer.Argument(help="A run's config with a `sweep` key.")],
    overrides: Overrides = None,
) -> None:
    """Run many adaptations on Ray Tune. The same `out` again resumes them."""
    from rich.console import Console

    from tail_dist.config.sweep import read_sweep
    from tail_dist.job.sweep import run_sweep
    from tail_dist.report.sweep_summary import summary_table

    result = run_sweep(read_sweep(config, overrides or []), config.stem)
    typer.echo()
    Console(highlight=False).print(summary_table(result.trials, result.metric))
    typer.echo(f"\nsummary.csv, figures/ and trials/ are in {result.location}")
    typer.echo("Compare the runs with: tail-dist ui")
    if failed := [trial for trial in result.trials if trial.outcome == "error"]:
        raise TailDistError(
            f"{len(failed)} of {len(result.trials)} trials ended in an error. "
            f"The first, {failed[0].name}: {failed[0].error}"
        )
