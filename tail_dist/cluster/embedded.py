"""Connecting to Ray: the user's cluster if there is one, else a silent one on loopback."""

import logging
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from tail_dist.errors import InputError, TailDistError
from tail_dist.stopping import undisturbed
from tail_dist.store.redaction import scrubbed

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Despite its name, this is what keeps Ray from swapping 127.0.0.1 for the LAN address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray's workers would otherwise yield to any busy program, in the middle of a robot's episode.
    "RAY_worker_niceness": "0",
}
JOINING = (
    "A run needs to be on a node of the cluster: start it there with the head's HOST:6379, "
    "or send it with `ray job submit`."
)
CONNECTING_SECONDS = 20
LONGEST_TEMPORARY_FOLDER = 20
"""Ray keeps sockets under its folder, and their paths may not exceed about 100 bytes."""


def usable_cpus() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def ray_session(address: str | None = None, cpus: int = 1) -> Iterator[None]:
    """Ray is up inside this block. See `starting_ray`."""
    with starting_ray(address, cpus) as connect:
        connect()
        yield


@contextmanager
def starting_ray(address: str | None = None, cpus: int = 1) -> Iterator[Callable[[], None]]:
    """Start Ray in the background, and give the function that waits for it.

    A connection that this process already has is used and left open. Otherwise `address` or
    `RAY_ADDRESS` names a cluster to join. With neither, an embedded one lives as long as the
    block, and offers this machine's cores or `cpus`, whichever is more.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if sys.modules["ray"].util.client.ray.is_connected():
            raise InputError(f"This program is connected through Ray Client. {JOINING}")
        yield lambda: None
        return
    address = address or os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        if address and address != "local":
            _check_reachable(address)
            yield cache(lambda: stack.enter_context(_connected(address)))
        else:
            head = _Head(max(cpus, usable_cpus()))
            stack.callback(head.stop)
            yield cache(lambda: stack.enter_context(head.connected()))


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Ray takes SIGTERM over when it connects, and drops its handler when it leaves."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and put back those alone afterwards."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _check_reachable(address: str) -> None:
    """Ray would retry a wrong address for a quarter of an hour."""
    if "://" in address:
        kind = "Ray Client" if address.startswith("ray://") else "Ray's dashboard and job server"
        raise InputError(
            f"cluster.address or RAY_ADDRESS is {scrubbed(address)}, an address for {kind}. "
            f"{JOINING} To stay on this machine, set cluster.address=local."
        )
    if named := re.fullmatch(r"\[?([^/\]]+)\]?:(\d{1,5})", address):
        try:
            socket.create_connection((named[1], int(named[2])), CONNECTING_SECONDS).close()
        except OSError as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray
    from ray.exceptions import AuthenticationError

    logger = logging.getLogger("ray")
    level = logger.level
    try:
        try:
            # Ray would leave the program's breakpoint() pointing at its own debugger for good.
            debugger = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}
            with environment_with(debugger), _sigterm_kept():
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (AuthenticationError, ConnectionError, ValueError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield
    finally:
        with undisturbed(), _sigterm_kept():
            ray.shutdown()
        logger.setLevel(level)


class _Head:
    """The embedded cluster. It has its own process, so that its settings are not ours."""

    def __init__(self, cpus: int) -> None:
        # Without a token in its environment, Ray would write one into the user's home.
        self._settings = SILENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        folder = tempfile.mkdtemp(
            prefix="ray-", dir=parent if len(parent) <= LONGEST_TEMPORARY_FOLDER else "/tmp"
        )
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("head.py")), folder, str(cpus)],
            env=os.environ | self._settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            # Ctrl-C must reach the driver alone, which still has episodes to save.
            start_new_session=True,
        )

    @contextmanager
    def connected(self) -> Iterator[None]:
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        assert self._process.stdout is not None
        if not (address := self._process.stdout.readline().strip()):
            self._errors.seek(0)
            raise TailDistError(
                f"Ray did not start (workers=0 runs without it):\n{self._errors.read()[-2000:]}"
            )
        with ExitStack() as stack:
            # Ray reads these two when it is imported, which the user may have done already.
            stack.enter_context(
                mock.patch.multiple(
                    ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
                )
            )
            forget_token = AuthenticationTokenLoader.instance().reset_cache
            stack.callback(forget_token)
            stack.enter_context(environment_with(self._settings))
            forget_token()
            # Before the token goes: Ray's threads use it for as long as they have a peer.
            stack.callback(self.stop)
            stack.enter_context(_connected(address))
            yield

    @undisturbed()
    def stop(self) -> None:
        if self._process.returncode is None:
            self._process.terminate()
            self._process.communicate()
            self._errors.close()
