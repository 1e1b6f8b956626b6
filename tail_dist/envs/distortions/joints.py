"""A robot's driver that gets its joints wrong.

A slot is a place in the policy's vectors. Its motor's target is default_pose + action_scale ×
action, and its `q` is the encoder less default_pose. A fault that changes `joint_names`,
`default_pose` or `action_scale` holds the new ones, for the faults after it.
"""

import re
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.envs import arguments
from tail_dist.envs.distortions.actions import RewireActions
from tail_dist.envs.distortions.base import robot_of
from tail_dist.errors import InputError
from tail_dist.maps import ChannelMap

OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class _MiswireJoints(RewireActions):
    def __init__(self, env: gym.Env, **given: Any) -> None:
        robot_of(env)
        super().__init__(env, **given)
        self.joint_names: list[str] = env.get_wrapper_attr("joint_names")
        self.default_pose: np.ndarray = env.get_wrapper_attr("default_pose")
        self.action_scale: np.ndarray = env.get_wrapper_attr("action_scale")
        self.slots = np.arange(len(self.joint_names))

    def connect(self, order: np.ndarray, sign: np.ndarray, added: Any, taken: Any) -> None:
        """Slot i gets joint order[i], whose motor and encoder count in the direction sign[i].

        `added` is the pose that goes into its target, and `taken` the one that `q` leaves out.
        """
        robot, back = robot_of(self.env), np.argsort(order)
        pose, scale = map(self.env.get_wrapper_attr, ("default_pose", "action_scale"))
        gain, offset = (sign * self.action_scale)[back], (sign * added)[back] - pose
        motors = ChannelMap(back, gain / scale, offset / scale, len(order))
        sensors = ChannelMap.identity(self.size)
        for term in robot.terms.keys() & {"q", "dq"}:
            at = robot.terms[term]
            units = robot.scales[at]
            sensors.index[at], sensors.scale[at] = at[order], sign * units / units[order]
            if term == "q":
                sensors.offset[at] = units * (sign * pose[order] - taken)
        self.rewire(motors, sensors)


class ReorderJoints(_MiswireJoints):
    """Slot i holds joint `order[i]`, for angles, speeds and motors alike.

    `order` is breadth_first, left_right, random, or a list of names or positions. The default
    `pose` and the action scales either move with the joints, or stay with the slots.
    """

    def __init__(
        self, env: gym.Env, order: Any = "random", pose: str = "moves", seed: int = 0
    ) -> None:
        super().__init__(env, order=order, pose=pose, seed=seed)
        index = self._resolved(order, seed)
        self.joint_names = [self.joint_names[at] for at in index]
        if arguments.one_of(pose, "pose", ("moves", "stays")) == "moves":
            self.default_pose, self.action_scale = (
                self.default_pose[index],
                self.action_scale[index],
            )
        self.connect(index, np.ones(len(index)), self.default_pose, self.default_pose)

    def _resolved(self, order: Any, seed: int) -> np.ndarray:
        names = self.joint_names
        if not isinstance(order, str):
            return arguments.ordering(arguments.positions(order, "order", names), len(names), seed)
        match arguments.one_of(order, "order", ("breadth_first", "left_right", "random")):
            case "breadth_first":
                robot = robot_of(self.env)
                return np.argsort([robot.depth_of(name) for name in names], kind="stable")
            case "left_right":
                index = np.array([names.index(_opposite(name, names)) for name in names])
                if (index == self.slots).all():
                    raise InputError("No two joints' names differ as left and right, or L and R.")
                return arguments.ordering(index, len(names), seed)
        return arguments.ordering(None, len(names), seed)


def _opposite(name: str, names: Sequence[str]) -> str:
    """The joint on the other side, or else this one."""
    known = {each.lower(): each for each in names}
    lower = name.lower()
    mirrored = (
        lower[: side.start()] + OTHER_SIDE[side[0]] + lower[side.end() :]
        for side in re.finditer("|".join(OTHER_SIDE), lower)
    )
    return next((known[each] for each in mirrored if each in known), name)


class FlipJoint(_MiswireJoints):
    """The motor and the encoder of `joint` both count the other way.

    They turn `about` the joint's zero, so that its default pose is mirrored too, or about that
    pose.
    """

    def __init__(self, env: gym.Env, joint: Any, about: str = "zero") -> None:
        super().__init__(env, joint=joint, about=about)
        given = arguments.positions(joint, "joint", self.joint_names)
        sign = np.ones(len(self.slots))
        sign[arguments.indices(given, "joint", len(sign))] = -1
        if arguments.one_of(about, "about", ("zero", "pose")) == "pose":
            self.default_pose = sign * self.default_pose
        self.connect(self.slots, sign, self.default_pose, self.default_pose)


class DropDefaultPose(_MiswireJoints):
    """The default pose is not added to the motors' targets, or not taken from q."""

    def __init__(self, env: gym.Env, where: str) -> None:
        super().__init__(env, where=where)
        in_q = arguments.one_of(where, "where", ("targets", "q")) == "q"
        pose = self.default_pose
        self.connect(self.slots, np.ones(len(pose)), pose * in_q, pose * (not in_q))
        if in_q:
            robot_of(env).channels_of("q")
            self.undo = None
