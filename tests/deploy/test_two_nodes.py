"""`ray job submit` on two real nodes.

Ray binds some ports on every interface once it has several nodes, so the cluster lives in a
network namespace that has only loopback. The second node cannot see the driver's files.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.envs.grid import CELLS
from tests import robots
from tests.robots import QUARTER_TURN, Robot, kill_tree, stored_episodes, wait_until, write_config

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
RUNTIME_ENV = Path(__file__).parents[2] / "deploy/runtime_env.yaml"
IS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare", "--net", *([] if IS_ROOT else ["--map-root-user"])]
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    # A lost node is noticed in two seconds.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "4",
}


@dataclass
class Cluster:
    enter: list[str]
    environment: dict[str, str]
    folder: Path
    second_node: subprocess.Popen | None = None

    @property
    def private(self):
        """Holds the user's files and the results. On the second node it is empty."""
        return self.folder / "private"

    def start(self, *command, stack, **variables):
        process = subprocess.Popen(
            [*self.enter, *map(str, command)],
            env=self.environment | variables,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(kill_tree, process.pid)
        return process

    def submit(self, command, robot, stack, *overrides, **settings):
        """The job's folder has only a config. The code that it names is in `private`."""
        job = Path(tempfile.mkdtemp(dir=self.folder))
        config = write_config(job / "job.yaml", robot, workers=2, **settings)
        code = shutil.copy(robots.__file__, self.private / "my_robot.py")
        config.write_text(config.read_text().replace(robots.__file__, str(code)))
        return self.start(
            *RAY, "job", "submit", "--address=http://127.0.0.1:8265",
            f"--runtime-env={RUNTIME_ENV}", f"--working-dir={job}",
            "--", sys.executable, "-m", "tail_dist", command, "job.yaml", *overrides,
            stack=stack,
        )  # fmt: skip


@pytest.fixture(scope="module")
def cluster():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not tools or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs Linux network namespaces, and iproute2")
    with ExitStack() as stack:
        # Short, since Ray keeps sockets under it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        cluster = Cluster(UNSHARE, {}, folder)
        cluster.private.mkdir()
        shutil.copy(Path.home() / "ray_bootstrap_config.yaml", cluster.private)
        secret = {"HOME": str(cluster.private), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        cluster.environment = os.environ | SETTINGS | secret
        cluster.environment.pop("MLFLOW_TRACKING_URI", None)
        network = cluster.start("sh", "-c", "ip link set lo up; echo; exec sleep 1d", stack=stack)
        network.stdout.readline()
        as_user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        cluster.enter = ["nsenter", f"--target={network.pid}", "--net", *as_user]

        def node(name, *options, before=()):
            process = cluster.start(
                *before, *RAY, "start", "--block", "--num-cpus=2", f"--temp-dir={folder / name}",
                "--object-store-memory=200000000", *options,
                stack=stack, NODE_NAME=name, PYTHONUNBUFFERED="1",
            )  # fmt: skip
            assert any("Ray runtime started" in line for line in process.stdout)
            return process

        node("first", "--head", "--node-ip-address=127.0.0.2", "--disable-usage-stats")
        hide = f'mount -t tmpfs none {cluster.private} && exec "$@"'
        cluster.second_node = node(
            "second", "--address=127.0.0.2:6379", "--node-ip-address=127.0.0.3",
            "--dashboard-agent-listen-port=0", "--min-worker-port=20000", "--max-worker-port=21000",
            before=("unshare", "--mount", "sh", "-c", hide, "sh"),
        )  # fmt: skip
        yield cluster


@pytest.mark.slow
def test_a_sweep_uses_both_nodes_and_its_results_reach_a_uri(cluster):
    robot, bucket = Robot(cluster.folder / "sweep-diary"), cluster.private / "bucket"
    sweep = {"parameters": {"seed": [0, 1]}, "concurrent": 2}
    with ExitStack() as stack:
        job = cluster.submit(
            "sweep", robot, stack, out=bucket.as_uri(), tracking=False, sweep=sweep
        )
        output, _ = job.communicate(timeout=300)
    assert job.returncode == 0, output
    assert robot.nodes == {"first", "second"}
    results = [json.loads(file.read_text()) for file in bucket.glob("trials/*/result.json")]
    assert [result["verdict"] for result in results] == ["restored"] * 2
    assert sum(result["target_steps"] for result in results) == robot.steps
    assert (bucket / "summary.csv").read_text().count("restored") == 2


def test_an_adaptation_uses_both_nodes_and_outlives_one_and_the_job(cluster):
    robot = Robot(cluster.folder / "diary", "pause", at_step=40)
    with ExitStack() as stack:
        job = cluster.submit("adapt", robot, stack, "out=runs/first")
        wait_until(lambda: robot.events("fault") or job.poll() is not None)
        kill_tree(cluster.second_node.pid)
        robot.release()
        output, _ = job.communicate(timeout=300)
    assert job.returncode == 0, output
    assert robot.nodes == {"first", "second"}

    # The relative `out` would have been deleted with the job's folder.
    runs = cluster.private / "tail-dist/runs"
    result = json.loads((runs / "first/result.json").read_text())
    assert result["verdict"] == "restored"
    kept = sum(episode.steps for episode in stored_episodes(runs / "first"))
    assert kept < robot.steps <= result["target_steps"] <= 1000
    undo = tail_dist.load(runs / "first")
    np.testing.assert_allclose(undo(CELLS @ QUARTER_TURN.T), CELLS, atol=0.05)
    assert list(runs.glob("mlartifacts/*/artifacts/model/MLmodel"))
