"""What a robot's deploy loop does to its readings, as the terms that read a log of them."""

from dataclasses import replace

import numpy as np

from tail_dist.envs.robot.env import Robot
from tail_dist.episodes.recordings import ColumnSettings, Term


def loop_columns(robot: Robot) -> ColumnSettings:
    """A term that must come from the log has its kind in place of a column."""
    given, joints, pose = robot.description, tuple(robot.joint_names), _numbers(robot.default_pose)
    action = Term("action", None, joints, offset=pose, scale=_numbers(1 / robot.action_scale))
    terms = []
    for name, channels in robot.terms.items():
        scale = robot.scales[channels]
        if name == "last_action":
            scale = _numbers(scale / robot.action_scale)
            terms.append(replace(action, name=name, scale=scale, previous=True))
        elif name == "clock" and (clock := given.clock):
            period, count = given.control_rate / clock.hertz, len(clock.phases)
            items = [count * (each == "cos") + at for each in clock.order for at in range(count)]
            terms.append(
                Term(
                    name=name,
                    items=None if clock.order == ("sin", "cos") else tuple(items),
                    offset=tuple(-period * at for at in clock.phases)
                    if clock.phases != (0,)
                    else 0,
                    scale=_numbers(scale),
                    clock=period,
                )
            )
        else:
            own, offset = joints if name in ("q", "dq") else None, pose if name == "q" else 0.0
            terms.append(Term(name, name, own, offset=offset, scale=_numbers(scale)))
    return ColumnSettings(tuple(terms), (action,))


def _numbers(values: np.ndarray) -> float | tuple[float, ...]:
    return tuple(values.tolist()) if np.ptp(values) else float(values[0])
