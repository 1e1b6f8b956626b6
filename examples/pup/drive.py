"""Stands in for the real Pup and `ros2 bag record`. Its deploy code has two mistakes.

python drive.py fall               # runs the policy, and writes the ROS 2 bag fall/
python drive.py walk runs/repair   # the same, behind that run's map
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from trot import POSE, trot

import tail_dist

MOUNTING = Rotation.from_euler("x", 180, degrees=True)  # The IMU is upside down,
ACTION_SCALE = 0.25
GEARING = 2  # and the motor board doubles each target's distance from the default pose.
COMMAND, STEPS, SUBSTEPS = (0.6, 0.0, 0.1), 200, 4
TYPES = get_typestore(Stores.ROS2_HUMBLE)


def message(kind: str, *fields: object) -> object:
    return TYPES.types[kind.replace("/", "/msg/")](*fields)


def vector(values: object) -> object:
    return message("geometry_msgs/Vector3", *values)


class Pup:
    """A little heavier than its model, with noisy sensors that report at 200 Hz."""

    def __init__(self, bag: Writer) -> None:
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("scene.xml")))
        self.model.body("trunk").mass *= 1.1
        self.data = mujoco.MjData(self.model)
        self.data.qpos[7:] = POSE
        self.names = [self.model.joint(1 + at).name for at in range(12)]
        self.bag, self.topics, self.rng = bag, {}, np.random.default_rng(0)
        self.sense()

    @property
    def has_fallen(self) -> bool:
        return self.body.apply([0, 0, 1])[2] < 0.5 or self.data.qpos[2] < 0.135

    def publish(self, topic: str, content: object) -> None:
        kind = content.__msgtype__
        if topic not in self.topics:
            self.topics[topic] = self.bag.add_connection(topic, kind, typestore=TYPES)
        time = round(self.data.time * 1e9)
        self.bag.write(self.topics[topic], time, TYPES.serialize_cdr(content, kind))

    def header(self) -> object:
        stamp = message("builtin_interfaces/Time", *divmod(round(self.data.time * 1e9), 10**9))
        return message("std_msgs/Header", stamp, "")

    def joint_state(self, angles: np.ndarray, speeds: object = ()) -> object:
        lists = angles, np.array(speeds, float), np.zeros(0)
        return message("sensor_msgs/JointState", self.header(), self.names, *lists)

    def sense(self) -> None:
        qpos, qvel, noisy = self.data.qpos, self.data.qvel, self.rng.normal
        self.body = Rotation.from_quat(np.roll(qpos[3:7], -1))
        self.imu, self.gyro = self.body * MOUNTING, noisy(MOUNTING.inv().apply(qvel[3:6]), 0.02)
        self.q, self.dq = noisy(qpos[7:], 0.002), noisy(qvel[6:], 0.05)
        turn, unknown = message("geometry_msgs/Quaternion", *self.imu.as_quat()), np.zeros(9)
        readings = turn, unknown, vector(self.gyro), unknown, vector([0, 0, 0]), unknown
        self.publish("/imu", message("sensor_msgs/Imu", self.header(), *readings))
        self.publish("/joint_states", self.joint_state(self.q, self.dq))

    def move(self, targets: np.ndarray) -> None:
        self.publish("/joint_targets", self.joint_state(targets))
        for _ in range(SUBSTEPS):
            miss = POSE + GEARING * (targets - POSE) - self.data.qpos[7:]
            self.data.ctrl = 30 * miss - 0.6 * self.data.qvel[6:]
            mujoco.mj_step(self.model, self.data)
            self.sense()


def drive(pup: Pup, run: str | None) -> None:
    """The deploy loop, at 50 Hz."""
    undo, action = run and tail_dist.load(run).start(), np.zeros(12)
    twist = vector([*COMMAND[:2], 0]), vector([0, 0, COMMAND[2]])
    pup.publish("/cmd_vel", message("geometry_msgs/Twist", *twist))
    for step in range(STEPS):
        gravity, phase = pup.imu.inv().apply([0, 0, -1]), 2 * np.pi * 3 * step / 50
        joints, clock = [*pup.q - POSE, *0.05 * pup.dq], [np.sin(phase), np.cos(phase)]
        shown = np.r_[0.25 * pup.gyro, gravity, COMMAND, joints, action, clock]
        action = undo.action(trot(undo(shown)[None])[0]) if undo else trot(shown[None])[0]
        pup.move(POSE + ACTION_SCALE * action)
        if pup.has_fallen:
            break
    print(f"Pup {'fell after' if pup.has_fallen else 'walked for'} {pup.data.time:.1f} s.")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with Writer(Path(sys.argv[1]), version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        drive(Pup(bag), sys.argv[2] if sys.argv[2:] else None)
