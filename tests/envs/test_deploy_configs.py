"""Other tools' configs, against descriptions of the same robot that were written by hand."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

from tail_dist.envs.robot.description import assumptions, read_description
from tail_dist.errors import InputError

ROOT = Path(__file__).parents[2]
PUP = ROOT / "examples/pup"
LEGS = ["front_left", "front_right", "rear_left", "rear_right"]
BREADTH_FIRST = [f"{leg}_{part}" for part in ("hip", "thigh", "knee") for leg in LEGS]


def assert_same_robot(one, other):
    first, second = (gym.make("tail_dist.envs:Robot-v0", **given) for given in (one, other))
    np.testing.assert_array_equal(first.reset(seed=0)[0], second.reset(seed=0)[0])
    for action in np.random.default_rng(0).normal(size=(10, *first.action_space.shape)):
        np.testing.assert_allclose(first.step(action)[0], second.step(action)[0], atol=1e-6)


def written(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(yaml.dump(data, sort_keys=False))
    return name


UNITREE = {
    "xml_path": "{LEGGED_GYM_ROOT_DIR}/resources/pup/world.xml",
    "simulation_dt": 0.004,
    "control_decimation": 5,
    "kps": [30] * 12,
    "kds": [0.6] * 12,
    "default_angles": [0.1, 0.7, -1.4, -0.1, 0.7, -1.4] * 2,
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 0.05,
    "action_scale": 0.25,
    "cmd_scale": [1, 1, 1],
    "num_obs": 47,
    "cmd_init": [0.5, 0, 0],
}


def test_unitree_rl_gym_s_config():
    file = written("deploy/configs/pup.yaml", UNITREE)
    with pytest.raises(InputError, match=r"unsaid:\n- scene: where .*world\.xml is"):
        read_description(file)
    Path("resources/pup").mkdir(parents=True)
    shutil.copy(PUP / "scene.xml", "resources/pup/world.xml")
    commands = {"forward": [0.2, 0.8], "sideways": [-0.3, 0.3], "turn": [-0.5, 0.5]}
    by_hand = {"physics_step": 0.004, "commands": commands, "clock": {"period": 0.8}}
    assert_same_robot({"description": file}, {"description": PUP / "robot.yaml", **by_hand})
    (note,) = assumptions(file, {})
    assert all(f"\n- {key}: " in note for key in ("observation", "clock", "joints", "commands"))
    assert "- clock" not in assumptions(file, {"clock": {"frequency": 3}})[0]


def test_unitree_s_config_for_the_real_robot_and_other_widths():
    shutil.copy(PUP / "scene.xml", "scene.xml")
    real = {key: UNITREE[key] for key in list(UNITREE)[3:-1]}
    real |= {"control_dt": 0.02, "max_cmd": [0.8, 0.5, 1.5], "lin_vel_scale": 2}
    read = read_description(written("real.yaml", real | {"num_obs": 48}))
    assert (read.control_rate, read.commands.turn, read.clock) == (50, (-1.5, 1.5), None)
    assert next(iter(read.observation.items())) == ("linvel", (2,))
    for change, message in [
        ({"num_obs": 99}, "observation: the terms that make up num_obs: 99"),
        ({"max_cmd": [1, 2, "fast"]}, "max_cmd.2: This must be a number"),
    ]:
        with pytest.raises(InputError, match=message):
            read_description(written("real.yaml", real | change))


def test_the_public_h1_config(robots_dir):
    by_hand = {"description": ROOT / "benchmarks/robots/h1.yaml", "commands": {"forward": 0.5}}
    given = {"description": robots_dir / "h1/deploy.yaml", "commands": {"forward": 0.5}}
    assert_same_robot(given, by_hand | {"scene": robots_dir / "h1/scene.xml"})


def isaac_lab():
    """With tuples and slices, which Isaac Lab dumps under Python's tags."""

    def term(function, scale=None, **params):
        func = f"isaaclab.envs.mdp.observations:{function}"
        return {"func": func, "params": params, "clip": None, "scale": scale, "history_length": 0}

    hips = {"joint_names_expr": [".*_hip"], "stiffness": 20.0, "damping": 0.5}
    legs = {"joint_names_expr": [".*_thigh", ".*_knee"], "damping": 0.6}
    legs["stiffness"] = {".*_thigh": 30.0, ".*_knee": 40.0}
    pose = {".*_thigh": 0.7, "(front|rear)_.*_knee": -1.4, "front_left_hip": 0.1}
    whole = {"name": "robot", "joint_names": None, "joint_ids": slice(None)}
    ranges = {"lin_vel_x": (-1.0, 1.0), "lin_vel_y": (-0.5, 0.5), "ang_vel_z": (0.0, 0.0)}
    action = {"class_type": "isaaclab.envs.mdp.actions.joint_actions:JointPositionAction"}
    action |= {"joint_names": [".*"], "scale": 0.5, "use_default_offset": True}
    return {
        "sim": {"dt": 0.005},
        "decimation": 4,
        "episode_length_s": 20.0,
        "scene": {
            "robot": {"init_state": {"joint_pos": pose}, "actuators": {"a": hips, "b": legs}}
        },
        "observations": {
            "policy": {
                "concatenate_terms": True,
                "history_length": None,
                "base_lin_vel": None,
                "spin": term("base_ang_vel", 0.2),
                "down": term("projected_gravity"),
                "velocity_commands": term("generated_commands", (2, 2, 1), command_name="go"),
                "joint_pos": term("joint_pos_rel", asset_cfg=whole),
                "joint_vel": term("joint_vel_rel", 0.05),
                "actions": term("last_action"),
            }
        },
        "actions": {"joint_pos": action},
        "commands": {"go": {"ranges": ranges}},
    }


def test_isaac_lab_s_env_yaml():
    file = written("params/env.yaml", isaac_lab())
    assert "!!python/object/apply:builtins.slice" in Path(file).read_text()
    with pytest.raises(InputError, match=r"unsaid:\n- scene: .*\n- joints: .*robot\.joint_names"):
        read_description(file)
    unsaid = {"scene": PUP / "scene.xml", "joints": BREADTH_FIRST}
    terms = {"gyro": 0.2, "gravity": 1, "command": [2, 2, 1], "q": 1, "dq": 0.05, "last_action": 1}
    by_hand = {
        "observation": terms,
        "default_pose": [0.1, 0, 0, 0] + [0.7] * 4 + [-1.4] * 4,
        "gains": {"stiffness": [20] * 4 + [30] * 4 + [40] * 4, "damping": [0.5] * 4 + [0.6] * 8},
        "action_scale": 0.5,
        "control_rate": 50,
        "commands": {"forward": [-1, 1], "sideways": [-0.5, 0.5]},
    }
    other = written("robot.yaml", by_hand)
    assert_same_robot({"description": file, **unsaid}, {"description": other, **unsaid})
    assert read_description(file, **unsaid).episode_steps == 1000


def test_joints_that_every_part_lists_need_not_be_given():
    data, listed = isaac_lab(), {"joint_names": BREADTH_FIRST[::-1], "preserve_order": True}
    data["actions"]["joint_pos"] |= listed
    for name in ("joint_pos", "joint_vel"):
        data["observations"]["policy"][name]["params"] = {"asset_cfg": listed}
    read = read_description(written("env.yaml", data), scene=PUP / "scene.xml")
    assert list(read.joints) == BREADTH_FIRST[::-1]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("observations.policy.history_length", 5, "spin has a history"),
        ("observations.policy.down.func", "mdp:height_scan", "down is no term"),
        ("scene.robot.actuators.a.stiffness", None, "gains: some are in the USD file"),
        ("actions.joint_pos.class_type", "mdp:JointEffortAction", "one JointPositionAction"),
        ("actions.joint_pos.joint_names", [".*_knee"], "the same joints in one order"),
        ("actions.joint_pos.joint_names", ["("], "unterminated"),
        ("actions", 12, "direct Isaac Lab task"),
        ("sim", {}, "'dt' is missing"),
    ],
)
def test_what_a_description_cannot_hold_is_named(path, value, message):
    data = group = isaac_lab()
    *parents, key = path.split(".")
    for parent in parents:
        group = group[parent]
    group[key] = value
    with pytest.raises(InputError, match=message):
        read_description(written("env.yaml", data), scene=PUP / "scene.xml", joints=BREADTH_FIRST)
