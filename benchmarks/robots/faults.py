"""The faults that are made, and what an explanation must say of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.spatial.transform import Rotation

from tail_dist.envs.distortions.imu import MOUNTINGS
from tail_dist.envs.distortions.joints import ReorderJoints

Change = Mapping[str, Any]
DEGREES_OFF, FACTOR_OFF = 5, 0.15
"""How far a named rotation, and a named factor, may be from the one that was made."""


@dataclass(frozen=True)
class Made:
    spec: dict[str, Any]
    kind: str
    """Of the change that names it."""
    fits: Callable[[Change], bool] = lambda change: True
    """Whether the details of such a change are right."""

    def is_named_by(self, change: Change) -> bool:
        try:
            return change["kind"] == self.kind and bool(self.fits(change))
        except KeyError:
            return False


def is_right(changes: Sequence[Change], faults: Sequence[Made]) -> bool:
    """Whether the changes name every fault that was made, and no other."""
    claims = [change for change in changes if change["kind"] != "undetermined"]
    named = np.array([[made.is_named_by(claim) for claim in claims] for made in faults], dtype=bool)
    named = named.reshape(len(faults), len(claims))
    return bool(named.any(axis=0).all() and named.any(axis=1).all())


def joint_order(order: str, pose: str | None, robot: gym.Env, rng: np.random.Generator) -> Made:
    spec = {"kind": "joint_order", "order": order, "seed": int(rng.integers(2**31))}
    spec["pose"] = pose or ("moves", "stays")[rng.integers(2)]
    slots = ReorderJoints(robot, order, seed=spec["seed"]).joint_names
    held = [robot.joint_names.index(name) for name in slots]
    return Made(spec, "reorder", lambda change: change["order"] == held and change["in_actions"])


def mounting(robot: gym.Env, rng: np.random.Generator) -> Made:
    number = int(rng.integers(1, len(MOUNTINGS)))
    turn = Rotation.from_matrix(MOUNTINGS[number])
    return Made({"kind": "imu", "mounting": number}, "rotation", partial(_is_near, turn))


def tilt(robot: gym.Env, rng: np.random.Generator) -> Made:
    heading = rng.uniform(0, 2 * np.pi)
    axis = np.array([np.cos(heading), np.sin(heading), 0])
    spec = {"kind": "imu", "axis": axis.tolist(), "degrees": 15}
    return Made(spec, "rotation", partial(_is_near, Rotation.from_rotvec(15 * axis, degrees=True)))


def _is_near(turn: Rotation, change: Change) -> bool:
    if np.shape(change["axis"]) != (3,):
        return False
    named = Rotation.from_rotvec(np.multiply(change["axis"], change["degrees"]), degrees=True)
    return np.degrees((named * turn.inv()).magnitude()) <= DEGREES_OFF


def flip(about: str, robot: gym.Env, rng: np.random.Generator) -> Made:
    """About its zero, the joint is one that has a default pose."""
    joint = int(rng.choice(np.flatnonzero((robot.default_pose != 0) | (about == "pose"))))
    name = robot.joint_names[joint]
    spec = {"kind": "flip_joint", "joint": name, "about": about}
    # About its zero, a joint at its default pose reads −pose − pose.
    is_offset = about == "zero"

    def fits(change: Change) -> bool:
        is_placed = change["joint"] in (joint, name) and change["side"] == "both"
        return is_placed and bool(change["offset"]) == is_offset

    return Made(spec, "sign", fits)


def action_scale(of_all: bool, robot: gym.Env, rng: np.random.Generator) -> Made:
    count, factor = len(robot.joint_names), float(rng.choice([0.5, 2]))
    actions = list(range(count)) if of_all else [int(rng.integers(count))]

    def fits(change: Change) -> bool:
        is_near = np.allclose(change["factor"], factor, rtol=FACTOR_OFF)
        return is_near and sorted(change["actions"]) == actions

    spec = {"kind": "action_scale", "factor": factor, "actions": actions}
    return Made(spec, "action_scale", fits)


def missing_pose(where: str, robot: gym.Env, rng: np.random.Generator) -> Made:
    spec = {"kind": "missing_pose", "where": where}
    if where == "targets":
        return Made(spec, "action_offset")
    return Made(spec, "offset", partial(_lies_in, robot.terms["q"]))


def _lies_in(channels: Sequence[int], change: Change) -> bool:
    return bool(change["channels"]) and set(change["channels"]) <= set(channels)


def late(kind: str, steps: int, robot: gym.Env, rng: np.random.Generator) -> Made:
    told = {"steps": steps, "side": "sensors" if kind == "delay" else "actions"}
    spec = {"kind": kind, "steps": steps}
    return Made(spec, "delay", lambda change: told.items() <= change.items())


def dead(channels: Sequence[int]) -> Made:
    wanted = list(map(int, channels))
    spec = {"kind": "zero", "channels": wanted}
    return Made(spec, "dead", lambda change: sorted(change["channels"]) == wanted)


def world_frame(term: str, robot: gym.Env, rng: np.random.Generator) -> Made:
    spec = {"kind": "world_frame", "term": term}
    return Made(spec, "frame", partial(_lies_in, robot.terms[term]))


def xyzw(robot: gym.Env, rng: np.random.Generator) -> Made:
    return Made({"kind": "quaternion"}, "frame", lambda change: change["read_as"] == "xyzw")


def three(robot: gym.Env, rng: np.random.Generator) -> list[Made]:
    """A random joint order, and faults of two other kinds."""
    where = ("targets", "q")[rng.integers(2)]
    kinds = mounting, partial(flip, "zero"), partial(missing_pose, where)
    kinds += (partial(action_scale, True),)
    others = [kinds[at](robot, rng) for at in np.sort(rng.choice(len(kinds), 2, replace=False))]
    # A pose that is both missing and out of order would be two faults that no log tells apart.
    pose = "moves" if any(made.spec["kind"] == "missing_pose" for made in others) else None
    return [joint_order("random", pose, robot, rng), *others]


GROUPS: dict[str, dict[str, Callable[..., Made | list[Made]]]] = {
    "single": {
        "breadth_first": partial(joint_order, "breadth_first", None),
        "left_right": partial(joint_order, "left_right", None),
        "random_order": partial(joint_order, "random", None),
        "mounting": mounting,
        "tilt": tilt,
        "flip": partial(flip, "zero"),
        "flip_about_pose": partial(flip, "pose"),
        "action_scale": partial(action_scale, True),
        "one_action_scale": partial(action_scale, False),
        "no_pose_in_targets": partial(missing_pose, "targets"),
        "no_pose_in_q": partial(missing_pose, "q"),
    },
    "together": {"three": three},
    "healthy": {"none": lambda *_: []},
    "memory": {
        **{f"sensors_{steps}_late": partial(late, "delay", steps) for steps in (1, 2, 3)},
        **{f"actions_{steps}_late": partial(late, "delay_actions", steps) for steps in (1, 2, 3)},
        "no_linvel": lambda robot, _: dead(robot.terms["linvel"]),
        "dead_speeds": lambda hopper, _: dead(range(5, 11)),
    },
    "frames": {
        "gyro_in_world": partial(world_frame, "gyro"),
        "linvel_in_world": partial(world_frame, "linvel"),
        "xyzw": xyzw,
    },
    "physics": {
        "half_stiffness": lambda *_: Made({"kind": "stiffness", "factor": 0.5}, "physics"),
        "heavier": lambda *_: Made({"kind": "mass", "factor": 1.4}, "physics"),
    },
}
GROUP_OF = {name: group for group, faults in GROUPS.items() for name in faults}


def make_faults(name: str, robot: gym.Env, seed: int) -> list[Made]:
    made = GROUPS[GROUP_OF[name]][name](robot, np.random.default_rng([seed, *name.encode()]))
    return made if isinstance(made, list) else [made]
