"""A robot at 200 Hz sends its own driver a signal, so the steps that follow are counted exactly."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.recordings import read_recording
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.maps.storage import save_map
from tests.robots import GRID, Robot, staircase, stored_episodes, wait_until

AT_STEP = 35
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


class Signalling:
    """Signals in the middle of a step, and again while it closes. Signal 0 is none."""

    def __init__(self, diary, number, step_seconds=0.005):
        self.robot, self.number, self.step_seconds = Robot(Path(diary)), number, step_seconds
        self.env = self.robot()
        self.observation_space = self.env.observation_space
        self.action_space, self.reset = self.env.action_space, self.env.reset

    def signal(self):
        os.kill(int(self.robot.diary.with_name("driver").read_text()), self.number)

    def step(self, action):
        result = self.env.step(action)
        if self.robot.steps == AT_STEP:
            self.signal()
            time.sleep(self.step_seconds)
        time.sleep(0.005)
        return result

    def close(self):
        self.signal()
        print("Switching the motors off", flush=True)
        self.env.close()


@pytest.fixture
def robot(tmp_path):
    (tmp_path / "driver").write_text(str(os.getpid()))
    return Robot(tmp_path / "diary")


def configured(robot, number, **settings):
    args = {"diary": str(robot.diary), "number": int(number)}
    config = {
        "policy": f"{sys.modules[Robot.__module__].__file__}:staircase",
        "source": GRID,
        "target": {"factory": f"{__file__}:Signalling", "args": args},
        "out": "run",
        "tracking": False,
    }
    Path("run.yaml").write_text(json.dumps(config | settings))
    return "run.yaml"


def started(robot, *arguments, **streams):
    def with_usual_handlers():
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    driver = subprocess.Popen(
        [sys.executable, "-m", "tail_dist", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        preexec_fn=with_usual_handlers,
        **(streams or {"stderr": subprocess.PIPE, "text": True}),
    )
    robot.diary.with_name("driver").write_text(str(driver.pid))
    return driver


def assert_stopped(driver, robot, number):
    _, errors = driver.communicate()
    assert driver.returncode == 128 + number, errors
    assert "Traceback" not in errors
    assert robot.steps == AT_STEP
    assert robot.events("close") == robot.events("open")


@pytest.mark.parametrize("number", SIGNALS)
def test_record_stops_closes_and_writes_every_step(robot, number):
    driver = started(robot, "record", configured(robot, number), "log.csv", "--episode-steps=20")
    assert_stopped(driver, robot, number)
    assert read_recording("log.csv").steps == AT_STEP


def test_a_closed_terminal_does_not_keep_the_robot_from_closing(robot):
    terminal, ours = pty.openpty()
    driver = started(
        robot, "record", configured(robot, 0), "log.csv", stdout=ours, stderr=ours, stdin=ours
    )
    os.close(ours)
    wait_until(lambda: robot.steps)
    os.close(terminal)
    driver.send_signal(signal.SIGHUP)
    assert driver.wait() == 129
    assert len(robot.events("close")) == 1
    assert read_recording("log.csv").steps == robot.steps


@pytest.mark.parametrize(
    ("number", "workers"), [*((each, 0) for each in SIGNALS), (signal.SIGINT, 1)]
)
def test_adapt_stops_closes_and_keeps_every_step(ray_cluster, robot, number, workers):
    # The program's own handler, which may be an emergency stop, is still called.
    heard = []
    previous = signal.signal(number, lambda number, _: heard.append(number))
    try:
        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit) as ending:
            tail_dist.adapt(
                staircase,
                GRID,
                lambda: Signalling(robot.diary, number),
                workers=workers,
                out="run",
                tracking=False,
            )
    finally:
        signal.signal(number, previous)
    assert number == signal.SIGINT or ending.value.code == 128 + number
    assert heard == [number]
    assert robot.steps == sum(each.steps for each in stored_episodes("run")) == AT_STEP
    assert robot.events("close") == robot.events("open")
    assert json.loads(Path("run/run.json").read_text())["status"] == "KILLED"


@pytest.mark.slow
@pytest.mark.parametrize("number", SIGNALS)
@pytest.mark.parametrize(("command", "workers"), [("adapt", 1), ("sweep", 0), ("sweep", 1)])
def test_a_command_with_its_own_cluster_stops_too(robot, command, workers, number):
    sweep = (
        {"sweep": {"parameters": {"seed": [0, 1]}, "concurrent": 1}} if command == "sweep" else {}
    )
    config = configured(robot, number, workers=workers, **sweep)
    assert_stopped(started(robot, command, config), robot, number)
    folder = "run/trials/seed=0" if sweep else "run"
    assert sum(each.steps for each in stored_episodes(folder)) == AT_STEP
    assert json.loads(Path(folder, "run.json").read_text())["status"] == "KILLED"


def test_evaluate_stops_and_closes(robot):
    layout = ObservationLayout.vector(2)
    save_map(UndoMap(AffineMap(np.eye(2), np.zeros(2)), layout, layout), Path("map"))
    driver = started(robot, "evaluate", "map", "--config", configured(robot, signal.SIGTERM))
    assert_stopped(driver, robot, signal.SIGTERM)


def test_a_step_that_hangs_is_given_up_and_counted(robot, monkeypatch):
    monkeypatch.setattr("tail_dist.rollout.runner.STEP_SECONDS", 0.1)
    hanging = partial(Signalling, robot.diary, signal.SIGTERM, step_seconds=3600)
    with pytest.raises(SystemExit):
        tail_dist.adapt(staircase, GRID, hanging, workers=0, out="run", tracking=False)
    assert sum(each.steps for each in stored_episodes("run")) == AT_STEP - 1
    assert json.loads(max(Path().glob("run/episodes/*.json")).read_text())["charged"]
    assert len(robot.events("close")) == 1


@pytest.mark.slow
def test_an_actor_on_another_machine_is_stopped_through_ray(ray_cluster, robot, monkeypatch):
    monkeypatch.setattr("tail_dist.cluster.rollouts.stop_file", lambda: None)
    unhurried = partial(Signalling, robot.diary, signal.SIGTERM, step_seconds=0.5)
    with pytest.raises(SystemExit):
        tail_dist.adapt(staircase, GRID, unhurried, workers=1, out="run", tracking=False)
    assert robot.steps == sum(each.steps for each in stored_episodes("run")) == AT_STEP
    assert robot.events("close") == robot.events("open")
