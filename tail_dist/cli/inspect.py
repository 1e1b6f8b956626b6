"""`tail-dist inspect`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tail_dist.errors import InputError

if TYPE_CHECKING:
    from tail_dist.episodes.recordings import ColumnSettings


def inspect(
    recording: Annotated[
        list[str], typer.Argument(help="A file, a bag or a folder, or the files of one run.")
    ],
    source: Annotated[
        str | None,
        typer.Option(
            help="A robot's YAML, or a config whose source is one. The draft then has its terms, "
            "scales and default pose."
        ),
    ] = None,
) -> None:
    """List what a recording holds, and draft the config that reads it."""
    from tail_dist.episodes.recordings.inspection import inspection

    typer.echo(inspection(recording, None if source is None else _loop(source)), nl=False)


def _loop(source: str) -> "ColumnSettings":
    from tail_dist import config
    from tail_dist.config.shorthand import is_yaml
    from tail_dist.envs.robot.columns import loop_columns
    from tail_dist.envs.robot.description import is_description
    from tail_dist.envs.robot.env import Robot

    is_config = is_yaml(source) and not is_description(source)
    entry = config.read_config(source).source if is_config else config.environment(source)
    robot = entry.maker()().unwrapped if entry.robot else None
    if not isinstance(robot, Robot):
        raise InputError(f"--source takes a robot's YAML, or a config with one, unlike {source}.")
    return loop_columns(robot)
