"""The example robot, and a deploy loop for it that is written without tail-dist."""

import runpy
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.envs.distortions import distort

FOLDER = Path(__file__).parents[1] / "examples" / "pup"
DESCRIPTION = FOLDER / "robot.yaml"
POLICY = f"{FOLDER / 'trot.py'}:trot"
trot = runpy.run_path(str(FOLDER / "trot.py"))["trot"]
POSE = np.array([0.1, 0.7, -1.4, -0.1, 0.7, -1.4] * 2)
GAP = {"kind": "gap", "seed": 1}


def pup(*specs, **overrides):
    return distort(gym.make("Robot-v0", description=DESCRIPTION, **overrides), specs)


def walk(env, seed=0):
    """The trot's return, and whether it fell."""
    observation, total, fell, ended = env.reset(seed=seed)[0], 0, False, False
    while not (fell or ended):
        observation, reward, fell, ended, _ = env.step(trot(observation[None])[0])
        total += reward
    return total, fell


def scene_with_sensors(mounting=None):
    """With MuJoCo's own IMU, and Euler's integrator, under which PD torques equal a servo's."""
    x, y, z, w = (mounting or Rotation.identity()).as_quat()
    site = f'<site name="imu" pos="0.05 0 0.02" quat="{w} {x} {y} {z}"/>'
    sensors = '<velocimeter site="imu"/><gyro site="imu"/><framequat objtype="site" objname="imu"/>'
    text = (FOLDER / "scene.xml").read_text().replace("implicitfast", "Euler")
    text = text.replace("<freejoint/>", f"<freejoint/>{site}")
    return text.replace("</mujoco>", f"<sensor>{sensors}</sensor></mujoco>")


@dataclass
class Driver:
    """Each field is a line of the loop that an engineer could get wrong."""

    order: np.ndarray = field(default_factory=lambda: np.arange(12))
    directions: np.ndarray = field(default_factory=lambda: np.ones(12))
    """By joint, not by slot."""
    target_pose: np.ndarray = field(default_factory=POSE.copy)
    q_pose: np.ndarray = field(default_factory=POSE.copy)
    scale: np.ndarray | float = 0.25
    limit: float = 100
    mounting: Rotation | None = None
    scalar_first: bool = True
    in_world: str = ""
    stiffness: float = 30
    relative: bool = False
    motor_lag: int = 0

    def play(self, start, command, actions):
        """(steps + 1, 50) linvel, gyro, gravity, command, q, dq, last action and clock."""
        model = mujoco.MjModel.from_xml_string(scene_with_sensors(self.mounting))
        data = mujoco.MjData(model)
        data.qpos, data.qvel = start
        rows, targets = [self._read(model, data, command, np.zeros(12))], POSE.copy()
        for action in np.clip(actions, -self.limit, self.limit):
            pose = self._encoders(data.qpos[7:]) if self.relative else self.target_pose
            for substep in range(4):
                if substep == self.motor_lag:
                    targets[self.order] = (pose + self.scale * action) * self.directions[self.order]
                data.ctrl = self.stiffness * (targets - data.qpos[7:]) - 0.6 * data.qvel[6:]
                mujoco.mj_step(model, data)
            rows.append(self._read(model, data, command, action))
        return np.array(rows)

    def _encoders(self, values):
        return (self.directions * values)[self.order]

    def _read(self, model, data, command, action):
        mujoco.mj_forward(model, data)
        linvel, gyro, quaternion = np.split(data.sensordata, [3, 6])
        turn = Rotation.from_quat(quaternion, scalar_first=self.scalar_first)
        phase = 2 * np.pi * 3 * data.time
        return np.r_[
            turn.apply(linvel) if self.in_world == "linvel" else linvel,
            np.multiply(turn.apply(gyro) if self.in_world == "gyro" else gyro, [0.25, 0.5, 1]),
            turn.inv().apply([0, 0, -1]),
            command,
            2 * (self._encoders(data.qpos[7:]) - self.q_pose),
            0.05 * self._encoders(data.qvel[6:]),
            0.5 * action,
            np.sin(phase),
            np.cos(phase),
        ]
