import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from PIL import Image
from scipy import signal

from tail_dist.envs import UndoDistortion, VectorUndoDistortion
from tail_dist.envs.distortions import KINDS, distort, truth
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, ChannelMap

CAMERAS = [
    *({"kind": kind} for kind in ("channel_order", "flip", "turn", "invert", "range", "grey")),
    {"kind": "transpose_channels"},
    {"kind": "prism", "degrees": 10},
    {"kind": "brightness", "factor": 0.5},
    {"kind": "gamma", "gamma": 2},
    {"kind": "occlude", "top": 0, "left": 0, "height": 4, "width": 4},
]
INVERTIBLE = [
    {"kind": "rotate", "degrees": 33, "channels": [3, 1]},
    {"kind": "permute", "seed": 1},
    {"kind": "permute", "order": [2, 0, 1], "channels": [1, 2, 3]},
    {"kind": "sign", "channels": [0, 2]},
    {"kind": "scale", "factor": [57.3, 0.01], "channels": [1, 2]},
    {"kind": "offset", "amount": -30},
    {"kind": "affine", "matrix": [[1, 2], [0, 3]], "offset": [1, 2], "channels": [0, 3]},
    {"kind": "wiring", "seed": 2},
    {"kind": "dense", "seed": 3},
    {"kind": "warp"},
    {"kind": "permute_actions", "seed": 4},
    {"kind": "joints", "seed": 5},
]
SENSORS = [
    {"kind": "noise", "deviation": 0.1},
    {"kind": "delay", "steps": 2},
    {"kind": "zero", "channels": [1]},
    {"kind": "wrap", "channels": [0, 1, 2, 3]},
    {"kind": "filter", "smoothing": 0.8},
    {"kind": "difference", "channels": [1], "positions": [0], "period": 0.02},
]
DRIVERS = [
    {"kind": "delete", "channels": [1]},
    {"kind": "action_scale", "factor": 0.5},
    {"kind": "action_offset", "amount": 0.5, "actions": [2]},
    {"kind": "relative_actions", "channels": [0, 1, 2]},
    {"kind": "accumulate_actions"},
    {"kind": "delay_actions", "steps": 1},
]
ROBOT_KINDS = {"gap", "stiffness", "joint_order", "flip_joint", "missing_pose", "imu"}
ROBOT_KINDS |= {"world_frame", "quaternion"}


class Arm(gym.Env):
    """Dict observations of mixed types, and three actions with ranges of their own."""

    def __init__(self):
        self.observation_space = gym.spaces.Dict(
            [
                ("joints", gym.spaces.Box(-np.inf, np.inf, (3,))),
                ("contact", gym.spaces.MultiBinary(1)),
            ]
        )
        self.action_space = gym.spaces.Box(np.float32([-1, 0, -4]), np.float32([1, 2, 0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.joints = self.np_random.normal(size=3).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        assert np.allclose(action, np.clip(action, self.action_space.low, self.action_space.high))
        self.joints = self.joints + action
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return {"joints": self.joints, "contact": np.int8([self.joints[0] > 0])}


def cartpole():
    return gym.make("CartPole-v1")


def play(env, actions, seed=0):
    """(steps + 1, channels), each observation checked against the declared space."""
    shown = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    assert all(observation in env.observation_space for observation in shown)
    return np.array([gym.spaces.flatten(env.observation_space, each) for each in shown])


def some_actions(env, count=6):
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(count)]


def test_every_kind_is_tested_here():
    specs = INVERTIBLE + SENSORS + CAMERAS + DRIVERS
    apart = {"mass", "patch", "fault", "crop", "resize", "exchange_cameras"}
    assert {spec["kind"] for spec in specs} | apart | ROBOT_KINDS == set(KINDS)


def test_a_crop_is_a_slice_and_a_resize_is_pillows():
    def first_frame(*specs):
        return distort(gym.make("ColourGrid-v0"), specs).reset(seed=0)[0]

    frame = first_frame()
    assert np.array_equal(first_frame({"kind": "crop", "top": 2, "right": 3}), frame[2:, :-3])
    resized = Image.fromarray(frame).resize((20, 17), Image.Resampling.BILINEAR)
    shown = first_frame({"kind": "resize", "height": 17, "width": 20})
    np.testing.assert_allclose(shown.astype(int), np.asarray(resized), atol=1)


def test_exchanged_cameras_show_each_others_frames():
    env = gym.make("ColourGrid-v0")
    space = gym.spaces.Dict(front=env.observation_space, back=env.observation_space)
    env = gym.wrappers.TransformObservation(env, lambda x: {"front": x, "back": 255 - x}, space)
    frames = env.reset(seed=0)[0]
    spec = {"kind": "exchange_cameras", "first": "front", "second": "back"}
    shown = distort(env, [spec]).reset(seed=0)[0]
    assert np.array_equal([shown["front"], shown["back"]], [frames["back"], frames["front"]])


@pytest.mark.parametrize("spec", CAMERAS, ids=lambda spec: spec["kind"])
def test_a_camera_changes_frames_and_is_exactly_undone_unless_lossy(spec):
    frame = gym.make("ColourGrid-v0").reset(seed=0)[0]
    env = distort(gym.make("ColourGrid-v0"), [spec])
    shown = env.reset(seed=0)[0]
    assert shown in env.observation_space and not np.array_equal(shown, frame)
    assert np.array_equal(truth(env).undo(shown), frame) != truth(env).lossy


@pytest.mark.parametrize("make", [cartpole, Arm])
@pytest.mark.parametrize("seed", range(len(INVERTIBLE)))
def test_the_truth_undoes_any_stack(make, seed):
    others = np.random.default_rng(seed).choice(INVERTIBLE, seed % 4)
    target = distort(make(), [INVERTIBLE[seed], *others, INVERTIBLE[seed]])
    known = pickle.loads(pickle.dumps(truth(target)))
    actions = some_actions(make())
    expected = play(make(), actions)
    restored = UndoDistortion(target, known.undo)
    assert restored.action_space == make().action_space
    np.testing.assert_allclose(play(restored, actions), expected, atol=1e-5)
    shown = play(target, [known.undo.action(action) for action in actions])
    np.testing.assert_allclose(shown, known.forward(expected), rtol=1e-5, atol=1e-3)
    assert not known.lossy


@pytest.mark.parametrize("spec", INVERTIBLE + SENSORS, ids=lambda spec: spec["kind"])
@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
def test_each_distortion_changes_something_and_is_rebuilt_from_its_spec(spec):
    env = distort(cartpole(), [spec])
    check_env(env, skip_render_check=True)
    actions = some_actions(env)
    assert not np.allclose(play(env, actions), play(cartpole(), actions))
    np.testing.assert_array_equal(play(gym.make(env.spec), actions), play(env, actions))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"kind": "rotate", "degrees": 90}, [-1, 2]),
        ({"kind": "permute"}, [1, 2]),
        ({"kind": "sign", "channels": 1}, [2, -1]),
        ({"kind": "scale", "factor": "1e-3"}, [0.002, 0.001]),
        ({"kind": "offset", "amount": [10, 20]}, [12, 21]),
        ({"kind": "affine", "matrix": [[1, 2], [0, 3]], "offset": 1}, [5, 4]),
        ({"kind": "warp", "amplitude": 1, "wavelength": 4}, [3, 0]),
        ({"kind": "delay", "steps": 2}, [1, 0]),
        ({"kind": "delay", "steps": 2, "channels": [1]}, [2, 0]),
        ({"kind": "zero", "channels": [0]}, [0, 1]),
    ],
)
def test_what_the_cell_2_1_looks_like(spec, expected):
    env = distort(gym.make("tail_dist.envs:Grid-v0"), [spec])
    assert play(env, [1, 1, 3])[-1].tolist() == expected
    assert play(env, [1, 1, 3])[-1].tolist() == expected
    assert truth(env).lossy == (spec["kind"] in ("delay", "zero"))


MOVES = np.float32([[0.5, 1, -1], [0.25, 0.5, -2], [0.5, 0, -3]])


@pytest.mark.parametrize(
    ("specs", "applied"),
    [
        ([{"kind": "action_scale", "factor": 0.5, "actions": [1]}], MOVES * [1, 0.5, 1]),
        ([{"kind": "action_scale", "factor": 4}], [[1, 2, -4], [1, 2, -4], [1, 0, -4]]),
        # Only the motors cut off what the driver makes of an action.
        ([{"kind": "action_scale", "factor": by} for by in (0.25, 4)], MOVES),
        ([{"kind": "action_offset", "amount": [-0.2, 0.4, 0]}], MOVES + np.array([-0.2, 0.4, 0])),
        ([{"kind": "accumulate_actions"}], [[0.5, 1, -1], [0.75, 1.5, -3], [1, 1.5, -4]]),
        ([{"kind": "delay_actions", "steps": 2}], [[0, 0, 0], [0, 0, 0], MOVES[0]]),
        (
            [{"kind": "delay_actions", "steps": 1, "actions": [2]}],
            [[0.5, 1, 0], [0.25, 0.5, -1], [0.5, 0, -2]],
        ),
    ],
)
def test_what_the_motors_get(specs, applied):
    env = distort(Arm(), specs)
    for _ in range(2):
        np.testing.assert_allclose(np.diff(play(env, MOVES), axis=0)[:, :3], applied, atol=1e-6)


def test_relative_actions_start_from_the_latest_reading():
    spec = {"kind": "relative_actions", "channels": [1], "actions": [0], "factor": -0.1}
    shown = play(distort(Arm(), [spec]), MOVES)
    np.testing.assert_allclose(np.diff(shown[:, 0]), MOVES[:, 0] - 0.1 * shown[:-1, 1], atol=1e-6)


def test_late_discrete_actions_repeat_the_first():
    grid = distort(gym.make("tail_dist.envs:Grid-v0"), [{"kind": "delay_actions", "steps": 1}])
    assert play(grid, [1, 3, 3])[-1].tolist() == [2, 1]


def test_filtered_wrapped_and_deleted_channels():
    actions = [0, 1, 1, 0, 0]
    true = play(cartpole(), actions)

    def shown(**spec):
        return play(distort(cartpole(), [spec]), actions)

    smooth = signal.lfilter([0.2], [1, -0.8], true[:, 1], zi=[0.8 * true[0, 1]])[0]
    filtered = shown(kind="filter", smoothing=0.8, channels=[1])
    np.testing.assert_allclose(filtered, np.c_[true[:, 0], smooth, true[:, 2:]], atol=1e-7)
    # CartPole moves by the speed that it had before the step.
    differenced = shown(kind="difference", channels=[1, 3], positions=[0, 2], period=0.02)
    np.testing.assert_allclose(differenced[1:, [1, 3]], true[:-1, [1, 3]], atol=1e-5)
    wrapped = shown(kind="wrap", channels=[1])
    np.testing.assert_allclose(wrapped[:, 1], true[:, 1] + 2 * np.pi * (true[:, 1] < 0), atol=1e-6)
    np.testing.assert_array_equal(shown(kind="delete", channels=[0, 2]), true[:, [1, 3]])
    for spec, expected in (
        ({"kind": "wrap", "channels": [1]}, true),
        ({"kind": "delete", "channels": [0, 2]}, true * [0, 1, 0, 1]),
    ):
        undo = truth(distort(cartpole(), [spec])).undo
        np.testing.assert_allclose(undo(shown(**spec)), expected, atol=1e-6)


def test_action_i_does_what_action_order_i_did():
    spec = {"kind": "permute_actions", "order": [1, 3, 0, 2]}
    grid = distort(gym.make("tail_dist.envs:Grid-v0"), [spec])
    assert play(grid, [0, 0, 1])[-1].tolist() == [2, 1]
    arm = distort(Arm(), [{"kind": "permute_actions", "order": [2, 0, 1], "negate": [0]}])
    assert arm.action_space.low.tolist() == [-4, -1, 0]
    moved = np.diff(play(arm, [np.float32([-1, 0.5, 2])]), axis=0)[0, :3]
    np.testing.assert_allclose(moved, [0.5, 2, -3], atol=1e-6)


def test_the_random_kinds_follow_their_definitions():
    for seed in range(10):
        wiring = truth(distort(cartpole(), [{"kind": "wiring", "seed": seed}])).forward
        assert isinstance(wiring, ChannelMap)
        assert np.abs(np.log(np.abs(wiring.scale))).max() <= 2
        dense = truth(distort(cartpole(), [{"kind": "dense", "seed": seed}])).forward
        assert isinstance(dense, AffineMap)
        assert np.abs(np.log(np.linalg.svd(dense.weight)[1])).max() <= 0.7


def test_a_small_scale_beside_a_large_offset_keeps_its_digits():
    target = distort(
        cartpole(), [{"kind": "scale", "factor": 1e-3}, {"kind": "offset", "amount": 1e3}]
    )
    restored = play(UndoDistortion(target, truth(target).undo), [0, 1])
    np.testing.assert_allclose(restored, play(cartpole(), [0, 1]), rtol=1e-6)


def test_a_permuted_image_stays_an_image():
    space = gym.spaces.Box(0, 255, (2, 2, 3), np.uint8)
    image = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    camera = gym.wrappers.TransformObservation(cartpole(), lambda _: image, space)
    env = distort(camera, [{"kind": "permute", "order": image[..., ::-1].ravel().tolist()}])
    assert env.observation_space == space
    np.testing.assert_array_equal(env.reset()[0], image[..., ::-1], strict=True)


def test_noise_follows_the_reset_seed_and_two_sources_of_it_are_independent():
    env = distort(Arm(), [{"kind": "noise", "deviation": [0.3, 0], "channels": [0, 1]}] * 2)
    actions = some_actions(env, 500)
    noise = play(env, actions) - play(Arm(), actions)
    np.testing.assert_allclose(noise.std(axis=0), [0.3 * 2**0.5, 0, 0, 0], rtol=0.1)
    np.testing.assert_array_equal(play(env, actions) - play(Arm(), actions), noise)
    assert not np.allclose(play(env, actions, seed=1) - play(Arm(), actions, seed=1), noise)


def test_mass_changes_one_body_only():
    pytest.importorskip("mujoco")
    heavy = distort(gym.make("Hopper-v5"), [{"kind": "mass", "factor": 1.1}])
    usual = gym.make("Hopper-v5")
    masses = [env.unwrapped.model.body_mass for env in (heavy, usual)]
    np.testing.assert_allclose(masses[0], 1.1 * masses[1])
    assert not np.allclose(play(heavy, some_actions(usual)), play(usual, some_actions(usual)))
    assert truth(heavy).undo.is_identity


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("rotate", "needs a kind among rotate"),
        ({"kind": "spin"}, "needs a kind among"),
        ({"kind": "rotate"}, r"Distortion 1 \(rotate\): degrees is missing"),
        ({"kind": "rotate", "theta": 1}, "'theta' is not among its arguments, which are degrees"),
        ({"kind": "rotate", "degrees": "ninety"}, "degrees must hold finite numbers"),
        ({"kind": "rotate", "degrees": 1, "channels": [0]}, "two channels"),
        ({"kind": "sign", "channels": [4]}, "from 0 to 3"),
        ({"kind": "sign", "channels": [-1]}, "from 0 to 3"),
        ({"kind": "sign", "channels": [1, 1]}, "distinct"),
        ({"kind": "sign", "channels": [0.5]}, "whole numbers"),
        ({"kind": "sign", "channels": [True, False]}, "finite numbers"),
        ({"kind": "permute", "order": [1, 0]}, "each of 0 to 3 once"),
        ({"kind": "scale", "factor": 0}, "cannot be undone"),
        ({"kind": "scale", "factor": [1, 2]}, "a list of 4"),
        ({"kind": "offset", "amount": float("inf")}, "finite"),
        ({"kind": "affine", "matrix": [[1, 0], [0, 1]]}, r"shape \(4, 4\)"),
        ({"kind": "affine", "matrix": [[1, 0], [0]]}, "matrix must hold"),
        ({"kind": "affine", "matrix": np.ones((4, 4))}, "singular"),
        ({"kind": "dense", "seed": -1}, "seed must be a whole number"),
        ({"kind": "warp", "wavelength": 0}, "above 0"),
        ({"kind": "noise", "deviation": -1}, "0 or more"),
        ({"kind": "delay", "steps": 1.5}, "whole number"),
        ({"kind": "zero", "channels": None}, "channels is missing"),
        ({"kind": "permute_actions", "negate": [0]}, "Discrete"),
        ({"kind": "mass"}, "MuJoCo"),
        ({"kind": "gap"}, "needs Robot-v0"),
        ({"kind": "action_scale", "factor": 2}, "Discrete"),
        ({"kind": "filter", "smoothing": 1}, "between 0 and 1"),
        ({"kind": "delete", "channels": [0, 1, 2, 3]}, "must remain"),
    ],
)
def test_a_bad_spec_is_refused_at_once(spec, message):
    with pytest.raises(InputError, match=message):
        distort(cartpole(), [spec])


@pytest.mark.parametrize("make", [cartpole, Arm])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_wrapper_shows_what_the_source_would(make, mode):
    def source():
        return gym.wrappers.TimeLimit(make(), 3)

    def target():
        return distort(source(), [{"kind": "joints", "seed": 1}, {"kind": "dense"}])

    def assert_same(space, first, second):
        flat = [gym.spaces.flatten(space, each) for each in (first, second)]
        np.testing.assert_allclose(*flat, atol=1e-5)

    plain = SyncVectorEnv([source] * 2, autoreset_mode=mode)
    restored = SyncVectorEnv([target] * 2, autoreset_mode=mode)
    restored = VectorUndoDistortion(restored, truth(target()).undo)
    assert restored.action_space == plain.action_space
    assert_same(plain.observation_space, restored.reset(seed=0)[0], plain.reset(seed=0)[0])
    for actions in some_actions(plain):
        (shown, *_, info), (expected, *_, plain_info) = restored.step(actions), plain.step(actions)
        assert shown in restored.observation_space
        assert_same(plain.observation_space, shown, expected)
        for last in zip(info.get("final_obs", ()), plain_info.get("final_obs", ()), strict=True):
            assert_same(plain.single_observation_space, *last)


def test_the_undo_wrapper_checks_its_spaces():
    target = distort(cartpole(), [{"kind": "joints"}])
    undo, space = truth(target).undo, cartpole().observation_space
    assert UndoDistortion(target, undo, space).observation_space == space
    with pytest.raises(InputError, match=r"takes Box.*\(4,\).*gives Box.*\(2,\)"):
        UndoDistortion(gym.make("tail_dist.envs:Grid-v0"), undo)
    with pytest.raises(InputError, match="observation_space is"):
        UndoDistortion(target, undo, gym.spaces.Box(0, 1, (3,)))
    target.action_space = gym.spaces.Discrete(3)
    with pytest.raises(InputError, match="for 2 Discrete actions"):
        UndoDistortion(target, undo)
