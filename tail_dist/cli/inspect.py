"""`tail-dist inspect`."""

from typing import Annotated

import typer


def inspect(
    recording: Annotated[
        list[str], typer.Argument(help="A file, a bag or a folder, or the files of one run.")
    ],
) -> None:
    """List what a recording holds, and draft the config that reads it."""
    from tail_dist.episodes.recordings.inspection import inspection

    typer.echo(inspection(recording), nl=False)
