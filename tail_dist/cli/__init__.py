"""The command line. Each command imports what it needs when it runs, so that help is quick."""

import gc
import sys
import warnings
from typing import Annotated

import typer

from tail_dist.cli.adapt import adapt, demo
from tail_dist.cli.evaluate import evaluate
from tail_dist.cli.explain import explain
from tail_dist.cli.export import export
from tail_dist.cli.inspect import inspect
from tail_dist.cli.record import record
from tail_dist.cli.sweep import sweep
from tail_dist.cli.tracking import sync, ui
from tail_dist.cli.train_source import train_source
from tail_dist.errors import InputError, TailDistError, naming_a_full_disk
from tail_dist.store.version import VERSION

app = typer.Typer(
    help="Repair a frozen RL policy whose observations have changed.",
    epilog="Exit codes: 0 restored or unchanged, 2 bad input, 3 partial or failed, 1 otherwise.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    adapt,
    evaluate,
    explain,
    export,
    inspect,
    record,
    train_source,
    sweep,
    ui,
    sync,
):
    app.command(short_help=command.__doc__)(command)  # Else the list of commands cuts it short.


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(VERSION)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # At the default, a fifth of the imports' time goes to the collector.
    if not sys.warnoptions:
        # Libraries' warnings mean nothing to the user. `python -W default` brings them back.
        warnings.simplefilter("ignore")
    try:
        with naming_a_full_disk("its files"):
            app(prog_name="tail-dist")
    except TailDistError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
