"""Bags, as `rosbags` writes them."""

from pathlib import Path

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

EPOCH = 1_700_000_000


class Bag:
    def __init__(self, kind="sqlite3"):
        """`kind` is ros1, sqlite3 or mcap."""
        self.kind, self.messages = kind, []
        self.store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)

    def make(self, name, *values, **named):
        return self.store.types[name.replace("/", "/msg/")](*values, **named)

    def add(self, topic, time, message):
        self.messages.append((EPOCH * 10**9 + round(time * 1e9), topic, message))

    def header(self, time):
        stamp = self.make(
            "builtin_interfaces/Time", *divmod(EPOCH * 10**9 + round(time * 1e9), 10**9)
        )
        return self.make("std_msgs/Header", *[0] * (self.kind == "ros1"), stamp, "")

    def joint_state(self, time, names, positions, speeds=()):
        lists = (np.array(each, float) for each in (positions, speeds, ()))
        return self.make("sensor_msgs/JointState", self.header(time), list(names), *lists)

    def imu(self, time, xyzw, gyro):
        turn = self.make("geometry_msgs/Quaternion", *xyzw)
        spin, push = (self.make("geometry_msgs/Vector3", *each) for each in (gyro, (0, 0, 9.8)))
        zeros = np.zeros(9)
        return self.make(
            "sensor_msgs/Imu", self.header(time), turn, zeros, spin, zeros, push, zeros
        )

    def floats(self, values):
        layout = self.make("std_msgs/MultiArrayLayout", [], 0)
        return self.make("std_msgs/Float64MultiArray", layout, np.array(values, float))

    def write(self, name):
        """Gives the path, which for ROS 2 is a folder."""
        if self.kind == "ros1":
            path = Path(f"{name}.bag")
            writer, serialize = rosbag1.Writer(path), self.store.serialize_ros1
        else:
            path, plugin = Path(name), rosbag2.StoragePlugin[self.kind.upper()]
            writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
            serialize = self.store.serialize_cdr
        connections = {}
        with writer:
            for time, topic, message in sorted(self.messages, key=lambda each: each[0]):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], time, serialize(message, kind))
        return path
