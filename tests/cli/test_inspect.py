"""`tail-dist inspect` drafts a config that reads the recording."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tail_dist
from tail_dist.config import read_config
from tail_dist.episodes.recordings import read_recording
from tail_dist.errors import InputError


def target_of(text):
    Path("run.yaml").write_text(f"policy: unused.pt\nsource: Pendulum-v1\n{text}", encoding="utf-8")
    return read_config("run.yaml").target


def drafted(run, *paths):
    code, text = run("inspect", *paths)
    assert code == 0, text
    target = target_of(text)
    return text, read_recording(target.recording, target.columns)


def test_a_bag(run):
    pytest.importorskip("rosbags")
    from tests.episodes.bags import Bag

    bag, joints = Bag("mcap"), ["yes", 'θ", x: [\n#']
    for at in range(200):
        time = at / 500
        bag.add("/imu", time, bag.imu(time, [1, 0, 0, 0], [at, 0, 0]))
        bag.add("/joint_states", time, bag.joint_state(time, joints, [1, 2], [3, 4]))
        bag.add("/joint_cmd", time, bag.joint_state(time, joints[::-1], [at // 10, 0.5]))
    bag.add("/rosout", 0, bag.make("std_msgs/String", "fell"))
    text, recording = drafted(run, bag.write("fall"))
    assert "/imu: 200 rows at 500 Hz over 0.4 s" in text and "rate: 50" in text
    assert "1 episode and 19 steps, with 10 channels and 2 actions" in text
    seen = dict(
        zip(recording.observations.names, recording.episodes[0].observations[3], strict=True)
    )
    assert [seen[name] for name in ("gyro.x", "gravity.z", "q.yes", f"dq.{joints[1]}")] == [
        30,
        1,
        1,
        4,
    ]


@pytest.mark.parametrize("outputs", [False, True])
def test_a_robot_s_yaml_makes_the_draft_give_what_the_policy_saw(run, outputs):
    pytest.importorskip("rosbags")
    from scipy.spatial.transform import Rotation

    from tail_dist.envs.robot.env import Robot
    from tests.episodes.bags import Bag
    from tests.pup import DESCRIPTION, FOLDER

    keys = yaml.safe_load(DESCRIPTION.read_text()) | {"scene": str(FOLDER / "scene.xml")}
    keys["observation"] |= {"command": [2, 2, 0.25], "last_action": 0.5}
    keys["clock"] = {"period": 0.7, "phases": [0, 0.3], "order": ["cos", "sin"]}
    keys["action_scale"] = [0.125, 0.25, 0.5] * 4
    Path("robot.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    robot, bag = Robot("robot.yaml"), Bag()
    actions = np.random.default_rng(0).uniform(-1, 1, (9, 12))
    seen = [robot.reset(seed=0)[0]]
    forward, sideways, turn = seen[0][6:9] / [2, 2, 0.25]
    twist = (bag.make("geometry_msgs/Vector3", *v) for v in [(forward, sideways, 0), (0, 0, turn)])
    bag.add("/cmd_vel", 0, bag.make("geometry_msgs/Twist", *twist))
    for step, action in enumerate([*actions, None]):
        time, data, names = step / 50, robot.data, robot.joint_names
        xyzw = Rotation.from_matrix(robot.orientation).as_quat()
        bag.add("/imu", time, bag.imu(time, xyzw, data.qvel[3:6]))
        joints = names[::-1], data.qpos[:6:-1], data.qvel[:5:-1]
        bag.add("/joint_states", time, bag.joint_state(time, *joints))
        if action is not None:
            angles = robot.default_pose + robot.action_scale * action
            topic, values = ("/policy/action", action) if outputs else ("/targets", angles)
            bag.add(topic, time, bag.floats(values))
            seen.append(robot.step(action)[0])
    text, recording = drafted(run, bag.write("fall"), "--source", "robot.yaml")
    np.testing.assert_allclose(recording.episodes[0].observations, seen, atol=1e-5)
    np.testing.assert_allclose(recording.episodes[0].actions, actions, atol=1e-9)
    assert "does not name the robot's joints" in text

    keys["observation"]["linvel"] = 1
    Path("robot.yaml").write_text(yaml.safe_dump(keys))
    Path("config.yaml").write_text("policy: unused.pt\nsource: robot.yaml\n")
    assert "No column looks like linvel" in run("inspect", "fall", "--source=config.yaml")[1]
    assert run("inspect", "fall", "--source=Pendulum-v1")[0] == 2


def test_a_table_with_its_own_names(run):
    names = ["t", "gyro_x", "gyro_y", "joint_pos_hip", "joint_pos_knee", "joint_vel_hip"]
    names += ["joint_vel_knee", "tau_hip", "tau_knee", "target_pos_knee", "target_pos_hip"]
    values = np.arange(15)[:, None] / 50 + np.arange(11)
    pd.DataFrame(values, columns=names).assign(mode="walk").to_csv("fall.csv", sep=";")
    text, recording = drafted(run, "fall.csv")
    assert "15 rows at 50 Hz" in text and "tau_*" in text
    assert recording.episodes[0].observations[0].tolist() == [1, 2, 4, 3, 6, 5]
    assert recording.episodes[0].actions[0].tolist() == [9, 10]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.npz", "log-v0"])
def test_what_loads_as_it_is_gets_no_columns(name, run):
    if name == "log-v0":
        pytest.importorskip("minari")
    assert run("record", "Pendulum-v1", name, "--steps=20")[0] == 0
    text, recording = drafted(run, name)
    assert "As it is, it gives 1 episode and 20 steps" in text and "columns" not in text
    assert recording.steps == 20


def test_a_group_s_arrays_are_drafted_for_the_user_to_order(run):
    with pytest.importorskip("h5py").File("log.h5", "w") as file:
        for name in ("actions", "obs/q", "obs/last_action", "next_obs/q"):
            file[f"data/demo_0/{name}"] = np.ones((5, 2))
    text, recording = drafted(run, "log.h5")
    assert text.index('column: "obs/last_action"') < text.index('column: "obs/q"')
    assert recording.observations.size == 4


def test_a_list_of_files(run):
    Path("state.csv").write_text("time,q_a,q_b\n0,1,2\n0.02,3,4\n")
    Path("sent.csv").write_text("time,cmd_a,cmd_b\n0,5,6\n0.02,7,8\n")
    [episode] = drafted(run, "state.csv", "sent.csv")[1].episodes
    assert (episode.observations.tolist(), episode.actions.tolist()) == ([[1, 2], [3, 4]], [[5, 6]])


def test_names_that_tell_nothing(run):
    Path("log.csv").write_text("time,a,b\n0,1,2\n1,3,4\n")
    code, text = run("inspect", "log.csv")
    assert code == 0 and "do not tell the observations or the actions" in text
    assert run("inspect", "lost.bag") == (2, "Error: There is no recording at lost.bag.\n")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("{colunm: q}", "Unknown key 'observations.1.colunm'. Did you mean 'column'"),
        ("{name: q}", "observations.1: Give exactly one of column, constant and clock"),
        ("{column: q, scale: [1, 0]}", "observations.1: A scale cannot be 0"),
        ("{column: q, scale: half}", "observations.1.scale: This must be a number"),
        ("{column: q, offset: [1, .nan]}", "observations.1.offset.1: This must be a finite"),
        ("{column: q, gravity: true}", "observations.1.gravity: This must be 'xyzw' or 'wxyz'"),
    ],
)
def test_a_bad_term_gets_one_message(term, message):
    with pytest.raises(InputError, match=message) as caught:
        target_of(f"target: {{recording: log.csv, columns: {{observations: [a, {term}]}}}}")
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_a_run_takes_a_list_of_files_and_tells_what_it_dropped(run, capsys):
    assert run("record", "Pendulum-v1", "log.csv", "--steps=100", "--seed=0")[0] == 0
    table = pd.read_csv("log.csv").eval("time = step / 20")
    table.filter(regex="time|obs").to_csv("state.csv", index=False)
    table.filter(regex="time|action").iloc[[0, *range(100)]].to_csv("sent.csv", index=False)
    files = ["state.csv", "sent.csv"]
    options = {"workers": 0, "tracking": False, "out": "run"}
    tail_dist.adapt(lambda seen: np.zeros((len(seen), 1)), "log.csv", files, **options)
    [note] = json.loads(Path("run/result.json").read_text())["recording_notes"]
    assert "Dropped 1 exactly repeated row, first row 3 of sent" in note
    assert note in capsys.readouterr().err
