"""A target that keeps a diary on disk, so that tests can count its steps in any process."""

import json
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

from tail_dist.episodes.files import load_episodes

GRID = "tail_dist.envs:Grid-v0"
QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
TURNED = {"distortions": [{"kind": "rotate", "degrees": 90}]}


def staircase(observations):
    """An optimal policy for the grid, which looks at both channels."""
    x, y = np.rint(observations).T
    return np.where((x <= y) & (x < 7), 1, 3)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return value


def kill_tree(process_id):
    """Kill a process that a test started, and all that it started in turn."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process_id)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def write_config(path, robot, **settings):
    """A config file for the staircase policy in a robot."""
    args = {"diary": str(robot.diary), "fault": robot.fault, "at_step": robot.at_step}
    config = {
        "policy": f"{__file__}:staircase",
        "source": GRID,
        "target": {"factory": f"{__file__}:robot", "args": args},
        "target_steps": 1000,
    }
    path.write_text(json.dumps(config | settings))
    return path


def stored_episodes(folder):
    files = sorted(Path(folder).glob("episodes/*.npz"))
    return [episode for file in files for episode in load_episodes(file)]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass(frozen=True)
class Robot:
    """Makes the grid turned by 90°. `fault` strikes once, from that step of the whole diary on.

    On a cluster it spares the first node, which holds the driver.
    """

    diary: Path
    fault: str = ""
    at_step: int = 0

    def __call__(self):
        return _Robot(self)

    def events(self, kind):
        """The process id behind each event of a kind."""
        lines = self.diary.read_text().splitlines() if self.diary.exists() else []
        return [int(line.split()[1]) for line in lines if line.split()[0] == kind]

    @property
    def steps(self):
        return len(self.events("step"))

    @property
    def nodes(self):
        """The NODE_NAME of each process that took a step."""
        lines = self.diary.read_text().splitlines()
        return {line.split()[2] for line in lines if line.startswith("step")}

    def write(self, kind):
        with self.diary.open("a") as file:
            file.write(f"{kind} {os.getpid()} {os.environ.get('NODE_NAME')}\n")

    def release(self):
        """End the fault "pause"."""
        self.write("release")


class _Robot:
    """Has nothing but what a black box must have."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, robot):
        self._robot, self._grid = robot, gym.make(GRID)
        robot.write("open")

    def reset(self, seed=None, options=None):
        return QUARTER_TURN @ self._grid.reset(seed=seed)[0], {}

    def step(self, action):
        robot = self._robot
        robot.write("step")
        observation, *rest = self._grid.step(action)
        may_strike = robot.fault and os.environ.get("NODE_NAME") != "first"
        if may_strike and not robot.events("fault") and robot.steps >= robot.at_step:
            robot.write("fault")
            if robot.fault == "raise":
                raise ConnectionError("the cable came out")
            if robot.fault == "nan":
                observation = observation * np.nan
            if robot.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if robot.fault == "pause":
                wait_until(lambda: robot.events("release"))
        return QUARTER_TURN @ observation, *rest

    def close(self):
        self._robot.write("close")


def robot(diary, fault="", at_step=0):
    """A factory for configs."""
    return Robot(Path(diary), fault, at_step)()
