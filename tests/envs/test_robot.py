"""Robot-v0's description and scene, and a robot as a config's source."""

import shutil

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from typer.testing import CliRunner

from benchmarks.robots.robots import ROBOTS
from tail_dist.cli import app
from tail_dist.config import make_config, read_config
from tail_dist.episodes.recordings import read_recording
from tail_dist.errors import InputError
from tail_dist.job.inputs import named_layouts
from tail_dist.report.scoring import score, true_map
from tail_dist.rollout.runner import Role, Runner
from tests.pup import DESCRIPTION, FOLDER, POLICY, POSE, pup

SCENE = (FOLDER / "scene.xml").read_text()


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|render)")
def test_it_is_a_gymnasium_environment():
    check_env(pup().unwrapped, skip_render_check=True)


def test_standing_still_earns_what_the_formula_says_and_lasts_the_episode():
    env = pup(commands={"forward": 0.5, "turn": [1, 1]}, episode_steps=80)
    assert env.reset(seed=0)[0][6:9].tolist() == [0.5, 0, 1]
    steps = [env.step(np.zeros(12)) for _ in range(80)]
    assert [step[2:4] for step in steps] == [(False, False)] * 79 + [(False, True)]
    assert steps[-1][1] == pytest.approx(np.exp(-4 * 0.5**2 - 1), rel=0.05)


def test_a_robot_that_folds_its_legs_has_fallen():
    env = pup()
    env.reset(seed=0)
    folded = np.tile([0, 0.7, -1.4], 4) / 0.25
    assert any(env.step(folded)[2] for _ in range(30))


def test_a_simulation_that_diverges_has_fallen(tmp_path):
    (tmp_path / "scene.xml").write_text(SCENE.replace('<motor ctrlrange="-15 15"/>', ""))
    env = pup(scene=tmp_path / "scene.xml", gains={"stiffness": 1e15, "damping": 0})
    env.reset(seed=0)
    assert env.step(np.ones(12))[2]


def test_the_listed_joints_set_the_order_and_a_keyframe_the_pose(tmp_path):
    home = " ".join(map(str, [0, 0, 0.27, 1, 0, 0, 0, *POSE]))
    keyframe = f'<keyframe><key name="home" qpos="{home}"/></keyframe></mujoco>'
    (tmp_path / "scene.xml").write_text(SCENE.replace("</mujoco>", keyframe))
    plain = pup()
    backwards = pup(
        scene=tmp_path / "scene.xml",
        joints=plain.action_space.names[::-1],
        keyframe="home",
        default_pose=None,
    )
    action = np.linspace(-1, 1, 12)
    for env in (plain, backwards):
        env.reset(seed=0)
        env.unwrapped.data.qpos[7:] = POSE
    shown, expected = backwards.step(action[::-1])[0], plain.step(action)[0]
    order = [backwards.observation_space.names.index(n) for n in plain.observation_space.names]
    np.testing.assert_allclose(shown[order], expected, atol=1e-6)
    assert order[9] == 20


@pytest.mark.parametrize(
    ("geom", "message"),
    [('mass="0"', None), ('mass="0" contype="1"', "it collides"), ("", "gives its body a mass")],
)
def test_a_missing_mesh_is_dropped_only_if_it_is_for_show(tmp_path, geom, message):
    assets = '<asset><mesh file="shell.stl"/><texture name="fur" file="fur.png"/></asset>'
    scene = SCENE.replace("<worldbody>", f"{assets}<worldbody>")
    scene = scene.replace("<freejoint/>", f'<freejoint/><geom type="mesh" mesh="shell" {geom}/>')
    (tmp_path / "scene.xml").write_text(scene)
    if message:
        with pytest.raises(InputError, match=rf"shell\.stl is missing.*{message}"):
            pup(scene=tmp_path / "scene.xml")
    else:
        masses = pup(scene=tmp_path / "scene.xml").unwrapped.model.body_mass
        assert masses.sum() == pytest.approx(5.4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"action_scales": 1}, "Did you mean 'action_scale'"),
        ({"scene": "nowhere.xml"}, "no scene at"),
        ({"scene": DESCRIPTION}, "MuJoCo cannot load"),
        ({"observation": {"imu": 1}}, "'linvel', 'gyro'"),
        ({"observation": {"gyro": [1, 2], "clock": 1}}, "observation.gyro must be .* list of 3"),
        ({"clock": None}, "both the term clock and the key clock"),
        ({"default_pose": [0, 1]}, "a list of 12"),
        ({"default_pose": None}, "or a keyframe"),
        ({"keyframe": "home"}, "has no 'home'"),
        ({"joints": ["tail"]}, "no actuated joint 'tail'"),
        ({"gains": None}, "give the servos' gains"),
        ({"imu": "head"}, "no site or body 'head'"),
        ({"control_rate": 60}, "3.333 physics steps"),
        ({"action_scale": 0}, "cannot be 0"),
    ],
)
def test_a_bad_description_names_its_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        pup(**overrides)


def names(**keys):
    config = make_config({"policy": POLICY, "source": DESCRIPTION, "target": DESCRIPTION} | keys)
    source, target = (Runner(side.maker(), Role.SOURCE) for side in (config.source, config.target))
    layouts = named_layouts(source.observations, target.observations, config)
    assert layouts[0].names == layouts[1].names
    return layouts[0].names, source.actions.names


def test_channels_take_the_robots_names_unless_the_user_gives_some():
    channels, joints = names()
    assert channels[:7] == (*(f"{v}.{x}" for v in ("gyro", "gravity") for x in "xyz"), channels[6])
    assert channels[6::10] == (
        *("command.forward", "q.rear_left_thigh", "dq.front_right_knee"),
        *("last_action.front_right_hip", "clock.cos"),
    )
    assert joints[:2] == ("front_left_hip", "front_left_thigh")
    own = tuple(f"c{at}" for at in range(47))
    assert names(channel_names=own, terms={"all": 47})[0] == own
    assert names(terms={"gyro": 3, "height": 1, "q": 43})[0][2:6] == (
        *("gyro.z", "height"),
        *("q.0", "q.1"),
    )
    with pytest.raises(InputError, match="add up to 46, but the source has 47 channels"):
        names(terms={"gyro": 3, "q": 43})


def test_a_configs_robot_and_scenes_start_from_its_folder(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "pup")
    (tmp_path / "light.xml").write_text(SCENE.replace('mass="4"', 'mass="3"'))
    (tmp_path / "run.yaml").write_text(
        "policy: pup/trot.py:trot\nsource: pup/robot.yaml\n"
        "target: {args: {scene: light.xml}, distortions: [{kind: mass, factor: 2}]}"
    )
    config = make_config(read_config(tmp_path / "run.yaml").as_data())
    sides = config.source, config.full_target
    masses = [side.maker()().unwrapped.model.body_mass.sum() for side in sides]
    assert masses == pytest.approx([5.4, 8.8])


def test_record_takes_a_robot():
    words = ["record", str(DESCRIPTION), "log.csv", "--policy", POLICY, "--steps", "5"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert read_recording("log.csv").observations.names == names()[0]


@pytest.mark.parametrize(("name", "channels"), [("go1", 48), ("g1", 103), ("h1", 41)])
def test_public_policies_walk_with_and_without_the_gap(robots_dir, name, channels):
    settings = ROBOTS[name].settings(robots_dir)
    config = make_config(settings | {"target": {"distortions": [{"kind": "gap"}]}})
    source, target = config.source.maker(), config.full_target.maker()
    runner = Runner(source, Role.SOURCE)
    policy = config.policy[0].load(runner.observations, runner.actions)
    scored = score(true_map(target, source).undo, policy, source, target, 1, horizon=120)
    assert runner.observations.size == channels
    assert scored.source_steps == scored.adapted_steps == 120
    assert min(scored.source, scored.adapted) > 80
