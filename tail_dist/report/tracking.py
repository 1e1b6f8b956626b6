"""Having a run folder copied to MLflow as it fills.

The copying is done by another process. So a slow or absent MLflow never holds the run up, the
user's own MLflow state is untouched, and a run that is killed outright is still marked KILLED.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tail_dist.store.locations import tracking_uri

SILENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
"""MLflow's own defaults retry for minutes. We try again at the next pass instead."""
CLOSING_SECONDS = 180
COPIER = (
    "import gc; gc.set_threshold(100_000); "
    "from tail_dist.report.mlflow_copy import main; main(); gc.freeze()"
)
"""Otherwise the collector takes a third of the time, in MLflow's imports and at the exit."""


@contextmanager
def tracked(folder: Path, on_failure: Callable[[str], None]) -> Iterator[None]:
    """`on_failure` gets the cause if MLflow does not hold the whole run when the block ends."""
    process = subprocess.Popen(
        [sys.executable, "-c", COPIER, str(folder)],
        # The URI may hold a password, and other users can read a command line.
        env=IMPATIENT | os.environ | SILENT | {"MLFLOW_TRACKING_URI": tracking_uri()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        yield
    finally:
        try:
            output, _ = process.communicate(timeout=CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            output = f"It did not answer within {CLOSING_SECONDS} s."
        if process.returncode:
            on_failure((output.strip() or "Its client crashed.").splitlines()[-1])
