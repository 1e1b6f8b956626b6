"""Processes are killed by their id while the robot waits, and the run must not notice."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

import tail_dist
from tail_dist.cli import app
from tail_dist.envs.grid import CELLS
from tail_dist.store.metrics import read_curves
from tests.robots import (
    GRID,
    Robot,
    is_gone,
    kill_tree,
    staircase,
    stored_episodes,
    wait_until,
    write_config,
)

adapt = partial(tail_dist.adapt, staircase, GRID, target_steps=1000, tracking=False, progress=False)
TAIL = {"method": "tail", "target_steps": 6000, "tail": {"episodes": 4}}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return adapt(Robot(folder / "diary"), workers=0, out=folder / "run")


@pytest.fixture
def robot(tmp_path):
    return Robot(tmp_path / "diary", "pause", at_step=60)


@contextmanager
def when_paused(robot, action):
    def act():
        try:
            wait_until(lambda: robot.events("fault"))
            action()
        finally:
            robot.release()

    with ThreadPoolExecutor() as pool:
        done = pool.submit(act)
        yield
        done.result()


def assert_as_undisturbed(folder, undisturbed):
    assert json.loads(Path(folder, "result.json").read_text())["verdict"] == undisturbed.verdict
    np.testing.assert_array_equal(tail_dist.load(folder)(CELLS), undisturbed.undo(CELLS))
    kept = {episode.observations.tobytes() for episode in stored_episodes(folder)}
    assert kept >= {each.observations.tobytes() for each in stored_episodes(undisturbed.location)}


def started(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tail_dist", *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_a_killed_rollout_actor_is_replaced(ray_cluster, robot, undisturbed):
    with when_paused(robot, lambda: os.kill(robot.events("fault")[0], signal.SIGKILL)):
        result = adapt(robot, workers=1)
    assert len(robot.events("open")) == 2
    assert undisturbed.target_steps < robot.steps <= result.target_steps <= 1000
    assert_as_undisturbed(result.location, undisturbed)


def test_a_killed_learner_resumes_from_its_checkpoint(ray_cluster, tmp_path):
    def kill_learner():
        children = psutil.Process().children(recursive=True)
        (learner,) = [each for each in children if each.name().startswith("ray::Learner")]
        assert list(Path().glob("run/checkpoints/*.npz"))
        learner.kill()

    undisturbed = adapt(Robot(tmp_path / "other"), workers=0, **TAIL)
    robot = Robot(tmp_path / "diary", "pause", at_step=undisturbed.target_steps * 2 // 3)
    with when_paused(robot, kill_learner):
        result = adapt(robot, workers=1, out="run", **TAIL)
    assert "Replacing the learner, which died" in result.details["seconds"]
    assert robot.steps == result.target_steps == undisturbed.target_steps
    assert_as_undisturbed("run", undisturbed)
    curves = [read_curves(Path(each.location, "metrics.jsonl")) for each in (result, undisturbed)]
    assert curves[0]["wasserstein"] == curves[1]["wasserstein"]


def test_a_killed_driver_is_marked_killed_and_resumes_as_one_run(robot, tmp_path, undisturbed):
    config = write_config(tmp_path / "run.yaml", robot, out="run")
    with started("adapt", config) as driver:
        wait_until(lambda: robot.events("fault"))
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    wait_until(lambda: all(map(is_gone, children)))
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    experiment = client.get_experiment_by_name("tail-dist").experiment_id
    assert [run.info.status for run in client.search_runs([experiment])] == ["KILLED"]

    assert CliRunner().invoke(app, ["adapt", str(config), "workers=0"]).exit_code == 0
    assert_as_undisturbed(tmp_path / "run", undisturbed)
    longest = max(episode.steps for episode in stored_episodes(undisturbed.location))
    # The episode that was lost, and the check that the target is still the same.
    assert robot.steps <= undisturbed.target_steps + longest + 12
    (run,) = client.search_runs([experiment])
    assert (run.info.status, run.data.tags["verdict"]) == ("FINISHED", "restored")
    assert robot.steps <= run.data.metrics["target_steps"] <= 1000


def test_ctrl_c_stops_and_closes_the_robot_and_keeps_its_steps(robot, tmp_path):
    config = write_config(tmp_path / "run.yaml", robot, out="run", tracking=False)
    with started("adapt", config) as driver:
        wait_until(lambda: robot.events("fault"))
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            driver.wait(1.5)
        robot.release()
        _, errors = driver.communicate()
    assert driver.returncode == 130
    assert "Traceback" not in errors
    assert f"out={tmp_path / 'run'}" in errors
    assert robot.steps == sum(each.steps for each in stored_episodes(tmp_path / "run")) == 60
    assert robot.events("close") == robot.events("open")
    assert all(map(is_gone, children))


def test_a_run_outlives_its_tracking_server(robot, tmp_path, undisturbed, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    store = os.environ["MLFLOW_TRACKING_URI"]
    Path(store.removeprefix("sqlite:///")).touch()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def runs():
        client = MlflowClient(store)
        experiment = client.get_experiment_by_name("tail-dist")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    def take_away():
        wait_until(runs)
        kill_tree(server.pid)

    @contextmanager
    def serving():
        with monkeypatch.context() as patch:
            command = [sys.executable, "-m", "tail_dist", "ui", f"--port={port}"]
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            try:
                wait_until(is_listening)
                patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
                yield process
            finally:
                kill_tree(process.pid)
                process.wait()

    with serving() as server, when_paused(robot, take_away):
        result = adapt(robot, workers=0, tracking=True)
    assert_as_undisturbed(result.location, undisturbed)
    assert f"tail-dist sync {result.location}" in capsys.readouterr().err

    with serving():
        assert CliRunner().invoke(app, ["sync", result.location]).exit_code == 0
    (run,) = runs()
    assert (run.info.status, run.data.metrics["target_steps"]) == ("FINISHED", robot.steps)
