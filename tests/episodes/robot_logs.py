"""One run of a `Robot-v0`, logged in the ways that robots log. Each gives a config's `target`."""

import h5py
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from tests.episodes.bags import Bag


def as_csv(robot, episode):
    table = pd.DataFrame(episode.observations).add_prefix("obs_")
    table = table.join(pd.DataFrame(episode.actions).add_prefix("action_"))
    table.assign(time=table.index / 50).to_csv("fall.csv", index=False)
    return "fall.csv"


def as_hdf5(robot, episode):
    with h5py.File("fall.hdf5", "w") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"] = episode.actions
        for term, channels in robot.terms.items():
            demo[f"obs/{term}"] = episode.observations[:-1, channels]
            demo[f"next_obs/{term}"] = episode.observations[1:, channels]
    return {
        "recording": "fall.hdf5",
        "columns": {"observations": [f"obs/{term}" for term in robot.terms]},
    }


def as_bag(robot, episode, kind="sqlite3"):
    """In a driver's units: the IMU at 500 Hz, the joints at 200 Hz and their targets at 50 Hz."""
    bag, rng, joints = Bag(kind), np.random.default_rng(0), robot.joint_names
    steps = np.arange(episode.steps + 1) / 50

    def sampled(term, hertz):
        at, times = robot.terms[term], np.arange(episode.steps * hertz // 50 + 1) / hertz
        readings = episode.observations[:, at] / robot.scales[at]
        return np.column_stack([np.interp(times, steps, each) for each in readings.T])

    def jittered(time):
        return time + rng.uniform(0, 2e-4)

    for at, (gyro, down) in enumerate(
        zip(sampled("gyro", 500), sampled("gravity", 500), strict=True)
    ):
        tilt = Rotation.align_vectors([0, 0, -1], down)[0]
        turn = Rotation.from_euler("z", 1) * tilt
        bag.add("/imu", jittered(at / 500), bag.imu(at / 500, turn.as_quat(), gyro))
    by_name = np.argsort(joints)
    for at, (q, dq) in enumerate(zip(sampled("q", 200), sampled("dq", 200), strict=True)):
        lists = (np.array(each)[by_name] for each in (joints, robot.default_pose + q, dq))
        bag.add("/joint_states", jittered(at / 200), bag.joint_state(at / 200, *lists))
    for time, action in zip(steps, episode.actions, strict=False):
        targets = robot.default_pose + robot.action_scale * action
        bag.add("/joint_commands", jittered(time + 8e-4), bag.floats(targets))

    pose = robot.default_pose.tolist()
    action = {
        "column": "/joint_commands.data",
        "offset": pose,
        "scale": (1 / robot.action_scale).tolist(),
    }
    terms = {
        "gyro": {"column": "/imu.angular_velocity"},
        "gravity": {"column": "/imu.orientation", "gravity": "xyzw"},
        "q": {"column": "/joint_states.position", "joints": joints, "offset": pose},
        "dq": {"column": "/joint_states.velocity", "joints": joints},
        "command": {"constant": sampled("command", 50)[0].tolist()},
        "last_action": action | {"previous": True},
        "clock": {"clock": 50 / robot.description.clock.hertz},
    }
    observations = [
        {"name": term, "scale": robot.scales[channels].tolist()} | terms[term]
        for term, channels in robot.terms.items()
    ]
    columns = {"observations": observations, "actions": action}
    return {"recording": str(bag.write("fall")), "columns": columns}
