"""`tail-dist adapt` and `tail-dist demo`."""

import os
from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as tail.alpha=10."),
]
DEMO = {
    "policy": {"train": {"regime": "low-entropy"}},
    "source": "tail_dist.envs:Grid-v0",
    "target": {"distortions": [{"kind": "rotate", "degrees": 90}]},
    "channel_names": ["x", "y"],
    "workers": 2,
}
NOT_REPAIRED = 3


def adapt(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[CONFIG] [KEY=VALUE]...",
            help="A YAML file with policy, source and target, and settings to change. With no "
            "file: policy=FILE source=ID target=LOG.",
        ),
    ],
) -> None:
    """Learn the map that makes a policy work in the target again."""
    from tail_dist.config.reading import read_data

    first, *overrides = arguments
    # A sweep's folders have names such as seed=1.
    if "=" in first and not os.path.isfile(first):  # noqa: PTH113 (Path raises on a long name)
        _run({}, arguments, "adapt")
    else:
        _run(read_data(first), overrides, Path(first).stem)


def demo(overrides: Overrides = None) -> None:
    """Train a policy on a grid, turn the grid by 90°, and repair the policy."""
    from tail_dist.config.shorthand import spelled_out

    _run(spelled_out(DEMO, Path.cwd()), overrides or [], "demo")


def _run(data: dict[str, object], overrides: list[str], name: str) -> None:
    from tail_dist.config.reading import make_config, overridden, parse_overrides
    from tail_dist.job.adaptation import run_adaptation

    config = make_config(overridden(data, parse_overrides(overrides), Path.cwd()))
    result = run_adaptation(config, name)
    typer.echo()
    result.show()
    raise typer.Exit(0 if result.is_success else NOT_REPAIRED)
