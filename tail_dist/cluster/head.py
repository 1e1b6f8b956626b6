"""The embedded cluster's own process. It prints its address, and ends when its input closes.

Run as a script by `embedded.py`. The pipe closes however the driver ends, SIGKILL included.
"""

import logging
import os
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from unittest import mock

import psutil

# The API server is what asks the cloud metadata addresses and posts usage reports, even with
# the dashboard off. One node needs neither it nor the monitors, and starts sooner without them.
LEFT_OUT = ("start_api_server", "start_monitor", "start_log_monitor")


def serve(folder: str, cpus: int) -> None:
    import ray
    from ray._private.node import Node

    with (
        mock.patch.multiple(Node, **dict.fromkeys(LEFT_OUT, mock.DEFAULT)),
        # As if the dashboard were not installed: the node's agent then starts none of its modules.
        mock.patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=folder,
            _system_config={
                "enable_metrics_collection": False,
                "task_events_report_interval_ms": 0,
            },
        )
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()


def end(folder: str) -> None:
    """Nothing in the cluster needs saving, and Ray's own shutdown takes seconds."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        serve(sys.argv[1], int(sys.argv[2]))
    except Exception:
        traceback.print_exc()
    finally:
        end(sys.argv[1])
