"""The embedded cluster, seen from outside the process that starts it."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray

from tail_dist.cluster.embedded import ray_session
from tail_dist.errors import InputError
from tests.robots import is_gone, wait_until

PROGRAM = """
import json, os, signal, sys
import ray
from tail_dist.cluster.embedded import ray_session

before = dict(os.environ), signal.getsignal(signal.SIGTERM)
with ray_session():
    home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
    print(json.dumps({"home": home, "folder": ray.nodes()[0]["RayletSocketName"]}), flush=True)
    sys.stdin.readline()
assert before == (dict(os.environ), signal.getsignal(signal.SIGTERM))
assert not ray.is_initialized()
"""


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_cluster_stays_on_loopback_and_leaves_nothing_behind(ending):
    home = Path.home()
    files = set(home.glob(".ray/*"))
    # As for a user, who has imported Ray with its defaults.
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    environment.pop("PYTHONBREAKPOINT", None)
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        seen = json.loads(driver.stdout.readline())
        processes = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(True)]
        commands = " ".join(" ".join(each.cmdline()[:3]) for each in processes)
        sockets = [one for each in processes for one in each.net_connections("inet")]
        if ending:
            driver.send_signal(ending)
            driver.wait()
        _, errors = driver.communicate("\n")

    assert "raylet" in commands
    assert "dashboard.py" not in commands, "It holds the code that reports usage."
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert seen["home"] == str(home)
    if ending is None:
        assert (driver.returncode, errors) == (0, "")
    wait_until(lambda: all(map(is_gone, processes)), seconds=20)
    assert not Path(seen["folder"]).parents[2].exists()
    assert set(home.glob(".ray/*")) == files


def test_a_cluster_that_the_user_started_is_used_and_left_running(ray_cluster):
    address = ray.get_runtime_context().gcs_address
    with ray_session():
        assert ray.get_runtime_context().gcs_address == address
    assert ray.get(ray.put(1)) == 1


def test_an_address_with_no_cluster_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="Cannot join"), ray_session(address):
            pass


@pytest.mark.parametrize(("scheme", "kind"), [("ray", "Ray Client"), ("http", "dashboard")])
def test_an_address_that_no_driver_can_join_is_explained(monkeypatch, scheme, kind):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("RAY_ADDRESS", f"{scheme}://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(InputError, match=f"{kind}.*ray job submit"), ray_session():
            pass
