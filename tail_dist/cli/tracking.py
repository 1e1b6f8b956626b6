"""`tail-dist ui` and `tail-dist sync`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tail_dist.errors import InputError, TailDistError


def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow's UI on this machine alone, to compare runs."""
    from tail_dist.report.tracking import SILENT
    from tail_dist.store.locations import tracking_uri

    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        typer.echo("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
        return
    if uri.startswith("sqlite:///") and not Path(store := uri.removeprefix("sqlite:///")).exists():
        raise InputError(
            f"There are no runs in {store}. Start this in the folder where you started them, "
            "or set MLFLOW_TRACKING_URI."
        )
    typer.echo(f"MLflow's UI will be at http://127.0.0.1:{port} (Ctrl-C ends it).")
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [*command, "--workers=1"], os.environ | SILENT | settings)


def sync(run: Annotated[str, typer.Argument(help="The folder of a run or a sweep.")]) -> None:
    """Send a run to MLflow, after an outage or to another store. Twice does no harm."""
    from tail_dist.episodes.stored import expanded
    from tail_dist.report.tracking import tracked
    from tail_dist.store.folder import STATE, claimed
    from tail_dist.store.locations import is_uri

    def fail(cause: str) -> None:
        raise TailDistError(f"MLflow did not take the run: {cause}")

    location = run if is_uri(run) else str(expanded(run))
    if not is_uri(location) and not Path(location, STATE).is_file():
        raise InputError(f"{run} is not a run folder: it has no {STATE}.")
    with claimed(location) as folder, tracked(folder.path, fail):
        pass
    typer.echo("MLflow has the whole run.")
