"""The numbers in a ROS message, under names such as `angular_velocity.x` and `position.knee`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from tail_dist.episodes.recordings.recording import MAX_CHANNELS

STAMP = "header.stamp"
"""In seconds."""
NAME_LISTS = ("name", "joint_names", "names")
"""Fields that name the items of the lists beside them, as in JointState and JointTrajectory."""
LEFT_OUT = ("header", "layout", "__msgtype__")


@dataclass
class Leaves:
    values: dict[str, Any] = field(default_factory=dict)
    """A number or an array of them, by name."""
    joints: dict[str, str] = field(default_factory=dict)
    """The joint that ends a name, where one does."""


def branches(names: Iterable[str]) -> set[str]:
    """These names, and every part of a message on the way to them."""
    return {
        ".".join(parts[:end])
        for parts in (name.split(".") for name in names)
        for end in range(1, len(parts) + 1)
    }


def leaves(message: Any, wanted: set[str] | None = None) -> Leaves:
    """All, or those of the wanted `branches`. An empty list gives none."""
    found = Leaves()
    if (stamp := getattr(getattr(message, "header", None), "stamp", None)) is not None:
        found.values[STAMP] = stamp.sec + stamp.nanosec / 1e9

    def visit(value: Any, name: str, joints: Sequence[str]) -> None:
        if name and wanted is not None and name not in wanted:
            return
        if isinstance(value, int | float):
            found.values[name] = value
        elif is_dataclass(value):
            kind: Any = type(value)
            lists = (getattr(value, each, None) for each in NAME_LISTS)
            joints = next((each for each in lists if isinstance(each, list)), joints)
            for key in _keys(kind):
                visit(getattr(value, key), f"{name}.{key}" if name else key, joints)
        elif isinstance(value, np.ndarray) and 0 < len(value) <= MAX_CHANNELS:
            if len(value) != len(joints):
                found.values[name] = value
                return
            for joint, number in zip(joints, value.tolist(), strict=True):
                found.values[f"{name}.{joint}"] = number
                found.joints[f"{name}.{joint}"] = joint
        elif isinstance(value, list) and len(value) <= MAX_CHANNELS:
            # A trajectory's points are no joints, even if there are as many.
            is_named = len(value) == len(joints) and not name.endswith("points")
            for at, item in enumerate(value):
                key = joints[at] if is_named else getattr(item, "child_frame_id", str(at))
                visit(item, f"{name}.{key}", () if is_named else joints)

    visit(message, "", ())
    return found


@cache
def _keys(kind: type) -> list[str]:
    """Its fields, without its constants, which ROS spells in capitals."""
    return [
        each.name for each in fields(kind) if each.name not in LEFT_OUT and not each.name.isupper()
    ]
