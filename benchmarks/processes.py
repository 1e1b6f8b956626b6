"""What a command costs, with every process that it starts."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
POLL_SECONDS = 0.05
VERDICTS = (0, 3)
"""The exit codes of a command that did its work."""


class Cost(NamedTuple):
    cpu: float
    clock: float
    """Seconds, both."""
    gigabytes: float
    """The largest resident set of any one process."""


def cost_of(arguments: Sequence[object], folder: Path, checkout: Path = ROOT) -> Cost:
    """Run Python in `folder`, with the tail_dist of `checkout`.

    Ray kills its actors and nobody waits for them, so `getrusage` would miss their time.
    """
    settings = {
        "PYTHONPATH": str(checkout.resolve()),
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}",
        "OMP_NUM_THREADS": "1",
    }
    seconds, peak, start = {}, 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=os.environ | settings,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        while process.poll() is None:
            for each in _family(process):
                with suppress(psutil.Error):
                    seconds[each.pid] = sum(each.cpu_times()[:2])
                    peak = max(peak, each.memory_info().rss)
            time.sleep(POLL_SECONDS)
        if process.returncode not in VERDICTS:
            output.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{output.read()[-2000:]}")
    return Cost(sum(seconds.values()), time.perf_counter() - start, peak / 1e9)


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []
