"""Robot-v0 and its distortions, against a plain MuJoCo loop with the same mistakes."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tail_dist.envs import UndoDistortion
from tail_dist.envs.distortions import healthy, truth
from tail_dist.envs.distortions.imu import MOUNTINGS
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.report.scoring import score
from tail_dist.rollout.spaces import action_spec, observation_layout
from tests.pup import GAP, POSE, Driver, pup, scene_with_sensors, trot, walk

TERMS = {"linvel": 1, "gyro": [0.25, 0.5, 1], "gravity": 1, "command": 1, "q": 2, "dq": 0.05}
TERMS |= {"last_action": 0.5, "clock": 1}
SENSORS, ECHO = np.r_[0:9, 12:36], np.r_[36:48]
ACTIONS = np.random.default_rng(0).normal(0, 0.7, (12, 12)).astype(np.float32)

BY_DEPTH = np.array([0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11])
MIRRORED = np.array([3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8])
SHIFTED = np.roll(np.arange(12), 1)
KNEE = np.where(np.arange(12) == 5, -1, 1)
TILT = Rotation.from_rotvec(np.radians(15) * np.array([0.6, 0, 0.8]))
FLIP = {"kind": "flip_joint", "joint": "front_right_knee"}


def reordered(order, pose=POSE, **more):
    return Driver(order, target_pose=pose[order], q_pose=pose[order], **more)


INVERTIBLE = {
    "healthy": ([], Driver()),
    "breadth first": ([{"kind": "joint_order", "order": "breadth_first"}], reordered(BY_DEPTH)),
    "left for right": (
        [{"kind": "joint_order", "order": "left_right", "pose": "stays"}],
        Driver(MIRRORED),
    ),
    "listed": ([{"kind": "joint_order", "order": SHIFTED, "pose": "stays"}], Driver(SHIFTED)),
    "quarter turn": (
        [{"kind": "imu", "axis": "z", "degrees": 90}],
        Driver(mounting=Rotation.from_euler("z", 90, degrees=True)),
    ),
    "tilt": ([{"kind": "imu", "axis": [3, 0, 4], "degrees": 15}], Driver(mounting=TILT)),
    "mounting": (
        [{"kind": "imu", "mounting": 13}],
        Driver(mounting=Rotation.from_matrix(MOUNTINGS[13])),
    ),
    "flip": ([FLIP], Driver(directions=KNEE)),
    "flip about the pose": (
        [FLIP | {"about": "pose"}],
        Driver(directions=KNEE, target_pose=KNEE * POSE, q_pose=KNEE * POSE),
    ),
    "scale": ([{"kind": "action_scale", "factor": 2}], Driver(scale=0.5)),
    "offset": ([{"kind": "action_offset", "amount": 0.4}], Driver(target_pose=POSE + 0.1)),
    "no pose in targets": (
        [{"kind": "missing_pose", "where": "targets"}],
        Driver(target_pose=0 * POSE),
    ),
    "no pose in q": ([{"kind": "missing_pose", "where": "q"}], Driver(q_pose=0 * POSE)),
    "stiffness": ([{"kind": "stiffness", "factor": 0.5}], Driver(stiffness=15)),
    "relative": ([{"kind": "relative_actions"}], Driver(relative=True)),
    "relative and flipped": (
        [FLIP, {"kind": "relative_actions"}],
        Driver(directions=KNEE, relative=True),
    ),
    "four at once": (
        [
            {"kind": "joint_order", "order": "breadth_first"},
            {"kind": "imu", "axis": [3, 0, 4], "degrees": 15},
            FLIP,
            {"kind": "action_scale", "factor": 0.5, "actions": "front_right_hip"},
        ],
        reordered(BY_DEPTH, directions=KNEE, mounting=TILT, scale=0.25 - (BY_DEPTH == 3) / 8),
    ),
}
OTHERS = {
    "gyro in the world": ([{"kind": "world_frame", "term": "gyro"}], Driver(in_world="gyro")),
    "linvel in the world": ([{"kind": "world_frame", "term": "linvel"}], Driver(in_world="linvel")),
    "xyzw": ([{"kind": "quaternion"}], Driver(scalar_first=False)),
}


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    scene = tmp_path_factory.mktemp("pup") / "scene.xml"
    scene.write_text(scene_with_sensors())
    return partial(pup, scene=scene, imu="imu", observation=TERMS)


def play(env, actions=ACTIONS):
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)])


def assert_like(env, driver):
    command = env.reset(seed=0)[0][9:12]
    start = env.unwrapped.data.qpos.copy(), env.unwrapped.data.qvel.copy()
    np.testing.assert_allclose(play(env), driver.play(start, command, ACTIONS), atol=2e-5)


@pytest.mark.parametrize("case", INVERTIBLE | OTHERS)
def test_each_fault_is_the_drivers_own(make, case):
    specs, driver = (INVERTIBLE | OTHERS)[case]
    assert_like(make(*specs), driver)


def test_a_driver_clips_actions_before_it_goes_wrong(make):
    assert_like(make(action_limit=0.5), Driver(limit=0.5))
    scales = [{"kind": "action_scale", "factor": factor} for factor in (0.5, 6)]
    assert_like(make(*scales, action_limit=0.5), Driver(limit=0.5, scale=0.75))


def test_action_scales_go_with_the_default_pose(make):
    scales = np.linspace(0.1, 0.4, 12)
    for pose, driver in (
        ("moves", reordered(SHIFTED, scale=scales[SHIFTED])),
        ("stays", Driver(SHIFTED, scale=scales)),
    ):
        spec = {"kind": "joint_order", "order": SHIFTED, "pose": pose}
        assert_like(make(spec, action_scale=scales.tolist()), driver)


@pytest.mark.parametrize("case", INVERTIBLE)
def test_the_truth_gives_the_healthy_driver_on_the_same_physics(make, case):
    target, sound = (make(GAP, *INVERTIBLE[case][0]) for _ in range(2))
    restored = play(UndoDistortion(target, truth(target).undo))
    np.testing.assert_allclose(restored, play(healthy(sound)), atol=1e-4)


def test_the_truth_undoes_faults_with_memory(make):
    specs = [{"kind": "accumulate_actions"}, FLIP, {"kind": "filter", "smoothing": 0.8}]
    target = make(*specs, {"kind": "wrap", "channels": "gravity"})
    restored = play(UndoDistortion(target, truth(target).undo))
    np.testing.assert_allclose(restored, play(make()), atol=1e-4)


def test_late_and_dead_sensors_leave_what_software_computes(make):
    true = play(make())
    late = true.copy()
    late[:, SENSORS] = true[(np.arange(len(true)) - 2).clip(0)][:, SENSORS]
    np.testing.assert_array_equal(play(make({"kind": "delay", "steps": 2})), late)

    dead = play(make({"kind": "zero", "channels": ["linvel", "q.front_left_thigh", 25]}))
    np.testing.assert_array_equal(dead, true * ~np.isin(np.arange(50), [0, 1, 2, 13, 25]))

    shown = play(make({"kind": "delay_actions", "steps": 2}))
    expected = play(make(), np.r_[np.zeros((2, 12)), ACTIONS[:-2]])
    expected[:, ECHO] = true[:, ECHO]
    np.testing.assert_allclose(shown, expected, atol=1e-6)


def test_the_24_mountings_are_the_turns_of_a_cube():
    def entries(matrices):
        return sorted(np.rint(each).astype(int).ravel().tolist() for each in matrices)

    assert entries(MOUNTINGS) == entries(Rotation.create_group("O").as_matrix())
    assert (MOUNTINGS[0] == np.eye(3)).all()


def test_the_gap_varies_with_its_seed_about_the_usual_values(make):
    usual, drawn = make().unwrapped.model, []
    deviations = np.repeat([0.02, 0.02, 0.01, 0, 0.002, 0.2, 0, 0], [3, 3, 3, 3, 12, 12, 12, 2])
    for seed in range(4):
        env = make({"kind": "gap", "seed": seed})
        robot = env.unwrapped
        masses = robot.model.body_mass[1:] / usual.body_mass[1:]
        inertias = robot.model.body_inertia[1:] / usual.body_inertia[1:]
        grip = robot.model.geom_friction[:, 0] / usual.geom_friction[:, 0]
        assert np.allclose(np.c_[masses, inertias], masses[0]) and 1.05 <= masses[0] <= 1.15
        assert np.allclose(grip, grip[0]) and 0.7 <= grip[0] <= 0.8
        drawn.append((masses[0], grip[0]))

        noisy = np.array([env.reset(seed=each)[0] for each in range(200)])
        robot.noise = {}
        noise = (noisy - [env.reset(seed=each)[0] for each in range(200)]) / robot.scales
        np.testing.assert_allclose(noise.std(axis=0), deviations, rtol=0.45)
    assert len(set(np.ravel(drawn))) == 8

    lagging = make()
    lagging.unwrapped.motor_lag = robot.motor_lag
    assert_like(lagging, Driver(motor_lag=1))


def test_pup_keeps_its_return_under_the_gap():
    source, fell = walk(pup())
    assert source > 160 and not fell
    for seed in range(3):
        total, fell = walk(pup({"kind": "gap", "seed": seed}))
        assert total > 0.95 * source and not fell


@pytest.mark.parametrize(
    "spec",
    [
        *({"kind": "imu", "axis": axis, "degrees": 180} for axis in "xyz"),
        {"kind": "imu", "seed": 1},
        *({"kind": "flip_joint", "joint": joint} for joint in (1, 5, 6)),
        *({"kind": "joint_order", "order": by} for by in ("breadth_first", "left_right", "random")),
    ],
    ids=str,
)
def test_a_fault_makes_pup_fall(spec):
    assert walk(pup(GAP, spec))[1]


@pytest.mark.parametrize("fault", [FLIP, {"kind": "delay", "steps": 3}], ids=str)
def test_the_reference_is_the_healthy_driver_on_the_same_physics(fault):
    short, physics = partial(pup, episode_steps=60), [GAP, {"kind": "mass", "factor": 1.5}]
    source, target = short(), partial(short, *physics, fault)
    spaces = observation_layout(source.observation_space), action_spec(source.action_space)
    scored = score(truth(target()).undo, load_policy(trot, *spaces), short, target, episodes=1)
    # The scorer's first reset has the seed 2.
    assert scored.reference == pytest.approx(walk(short(*physics), seed=2)[0], rel=1e-3)
    assert scored.reference < 0.99 * scored.source
    if fault is FLIP:
        assert scored.recovery == pytest.approx(1, abs=0.05) and scored.map_error < 1e-6
    else:
        assert scored.recovery < 0.9 and np.isnan(scored.map_error)


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ([{"kind": "joint_order", "order": "bfs"}], "breadth_first, left_right or random"),
        ([{"kind": "joint_order", "order": [0, 1]}], "each of 0 to 11 once"),
        ([{"kind": "joint_order", "pose": True}], "moves or stays"),
        ([{"kind": "flip_joint", "joint": "knee"}], "'knee' is not among front_left_hip"),
        ([{"kind": "imu", "axis": "x"}], "an axis and degrees"),
        ([{"kind": "imu", "axis": [0, 0, 0], "degrees": 1}], "not all 0"),
        ([{"kind": "imu", "mounting": 24}], "from 0 to 23"),
        ([{"kind": "world_frame", "term": "linvel"}], "has no linvel"),
        ([{"kind": "zero", "channels": "linvel"}], "'linvel' is not among gyro.x"),
        ([{"kind": "stiffness", "factor": 0}], "above 0"),
        ([{"kind": "wiring"}, FLIP], "list it before"),
        ([{"kind": "permute_actions"}, {"kind": "action_scale", "factor": 2}], "list it before"),
    ],
)
def test_a_bad_spec_names_its_cause(specs, message):
    with pytest.raises(InputError, match=message):
        pup(*specs)
