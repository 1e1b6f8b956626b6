"""The exports of a robot's repair, in a loop of the user's own and in its driver."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from tail_dist import adapt
from tail_dist.envs.distortions import distort, truth
from tail_dist.export.files import Export
from tail_dist.export.numpy_code import numpy_code
from tail_dist.maps.patch import read_patch
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.spaces import action_spec, observation_layout
from tests.pup import FOLDER, GAP, pup, trot

ROOT = Path(__file__).parents[2]
ORDER = {"kind": "joint_order", "order": "breadth_first"}


def repair(target):
    """The true map, with the source's names."""
    robot = target.unwrapped
    source, actions = observation_layout(robot.observation_space), action_spec(robot.action_space)
    return replace(truth(target).undo, source=source, actions=actions)


def plain_return(feeds_back):
    loop = [sys.executable, "-I", Path(__file__).with_name("plain_loop.py"), ".", feeds_back]
    return float(subprocess.check_output(loop, text=True))


def learned(policy, settings):
    """With the reality gap, and actions that are declared as ±100."""
    source = {"id": "tail_dist.envs:Robot-v0", "args": settings}
    options = {"workers": 0, "tracking": False, "target_steps": 2000, "score_episodes": 5}
    result = adapt(policy, source, {"distortions": [GAP, ORDER]}, **options)
    assert result.verdict == "restored" and result.score.recovery >= 0.95
    return result.undo


@pytest.mark.parametrize(
    "name", ["pup", *(pytest.param(name, marks=pytest.mark.slow) for name in ("go1", "h1"))]
)
def test_undo_py_earns_the_same_in_a_plain_loop_whichever_action_is_fed_back(name, request):
    target, file, steps = pup(ORDER), FOLDER / "trot.py", 150
    undo = repair(target)
    if name != "pup":
        folder = request.getfixturevalue("robots_dir") / name
        settings = {
            "description": ROOT / f"benchmarks/robots/{name}.yaml",
            "scene": folder / "scene.xml",
        }
        target = distort(gym.make("tail_dist.envs:Robot-v0", **settings), [ORDER])
        (file,) = folder.glob("policy.*")
        undo = learned(file, settings)
    robot = target.unwrapped
    adapted = AdaptedPolicy(
        load_policy(trot if name == "pup" else file, undo.source, undo.actions), undo
    )
    starts, expected = [], 0
    for seed in range(2):
        observation, state = target.reset(seed=seed)[0], None
        start = {"qpos": robot.data.qpos, "qvel": robot.data.qvel, "command": robot._command}
        starts.append({key: values.tolist() for key, values in start.items()})
        for _ in range(steps):
            action, state = adapted.predict(observation, state, deterministic=True)
            observation, reward, *_ = target.step(action)
            expected += reward
    assert expected > 0.7 * 2 * steps

    mujoco.mj_saveModel(robot.model, "robot.mjb")
    clock, rate = robot.description.clock, robot.description.control_rate
    loop = {
        "policy": str(file),
        "joints": target.joint_names,
        "pose": target.default_pose.tolist(),
        "action_scale": robot.action_scale[0],
        "terms": list(robot.terms),
        "scales": robot.scales.tolist(),
        "imu": list(map(int, robot._imu)),
        "turns_a_step": clock.hertz / rate if clock else 0,
        "substeps": round(1 / rate / robot.model.opt.timestep),
        "starts": starts,
        "steps": steps,
    }
    Path("loop.json").write_text(json.dumps(loop))
    Path("undo.py").write_text(numpy_code(undo))
    found = [plain_return(feeds_back) for feeds_back in ("chosen", "sent")]
    assert found == pytest.approx([expected] * 2, rel=0.01)
    Path("undo.py").write_text(numpy_code(replace(undo, echoes=())))
    assert min(map(plain_return, ("chosen", "sent"))) < 0.99 * expected


FAULTS = {
    "joint order": [ORDER],
    "the pose stays": [{"kind": "joint_order", "seed": 3, "pose": "stays"}],
    "imu": [{"kind": "imu", "axis": [1, 2, 0], "degrees": 15}],
    "flipped": [{"kind": "flip_joint", "joint": 2}],
    "no pose in q": [{"kind": "missing_pose", "where": "q"}],
    "no pose in the targets": [{"kind": "missing_pose", "where": "targets"}],
    "several": [
        ORDER,
        {"kind": "flip_joint", "joint": 9},
        {"kind": "imu", "mounting": 9},
        {"kind": "action_scale", "factor": 2},
        {"kind": "scale", "factor": 57.3, "channels": ["gyro"]},
    ],
}


def exported_patch(faults):
    Export(repair(pup(*faults))).write(Path("export"))
    return Path("export/patch.yaml")


@pytest.mark.parametrize("name", FAULTS)
def test_the_patched_driver_is_the_healthy_one(name):
    faults = FAULTS[name]
    envs = pup(GAP), pup(GAP, *faults, {"kind": "patch", "path": exported_patch(faults)})
    seen = [env.reset(seed=0)[0] for env in envs]
    for _ in range(40):
        np.testing.assert_allclose(*seen, atol=1e-3)
        seen = [env.step(trot(own[None])[0])[0] for env, own in zip(envs, seen, strict=True)]


def test_the_patch_names_each_cause_once():
    faults = FAULTS["several"]
    patch, driver = read_patch(exported_patch(faults)), pup(*faults[:2])
    knee = driver.joint_names[9]
    assert patch.joint_order.joints == tuple(driver.joint_names)
    assert patch.flipped.joints == (knee,)
    assert patch.joint_order.applies_to == patch.flipped.applies_to == ("q", "dq", "actions")
    assert patch.imu_rotation.applies_to == ("gyro", "gravity")
    np.testing.assert_allclose(patch.imu_rotation.matrix, pup(faults[2]).turn)
    assert set(patch.observation) == {"gyro.x", "gyro.y", "gyro.z", f"q.{knee}"}
    assert patch.observation["gyro.y"].scale == pytest.approx(1 / 57.3)
    assert {(value.read, value.scale) for value in patch.action.values()} == {(None, 0.5)}
    assert patch.feed_back
    assert not patch.not_covered
