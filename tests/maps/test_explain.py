"""Each case distorts channels forwards, fits a map to noisy pairs, and reads the explanation."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tail_dist.episodes import Field, ObservationLayout
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, NeuralMap, UndoMap
from tail_dist.maps.explain import explain
from tail_dist.maps.findings import Findings
from tail_dist.maps.storage import save_map

HOPPER = (
    [1.35, -0.02, -0.2, -0.3, 0.3, 2.2, 0.0, 0.0, 0.0, 0.0, 0.0],
    [0.17, 0.06, 0.18, 0.25, 0.6, 0.7, 1.5, 0.8, 1.8, 2.3, 5.5],
)
CHEETAH = (np.linspace(-0.3, 0.4, 17), np.geomspace(0.1, 9, 17))
PENDULUM = ([0.8, 0.0, 0.1], [0.5, 0.35, 1.6])
CARTPOLE = ([0.1, 0, 0, 0], [0.4, 0.2, 0.01, 0.3])
JOINTS = np.array([3, 0, 4, 1, 5, 2])
seeds = pytest.mark.parametrize("seed", range(5))


def fitted(distort, statistics, seed=0, dense=False, error=0.005):
    """The undo map as a fit finds it: off by its standard errors, and by a bias on top."""
    rng = np.random.default_rng(seed)
    mean, deviation = np.array(statistics, dtype=float)
    size = len(mean)
    offset = distort(np.zeros(size))
    forward = np.stack([distort(unit) - offset for unit in np.eye(size)], axis=1)
    weight = np.linalg.pinv(forward).round(12)
    scale_noise = 1 + error * rng.standard_normal(size) + 0.004
    level = mean + deviation * (2 * error * rng.standard_normal(size) + 0.01)
    centre = distort(mean.copy())
    if dense:
        noise = np.eye(size) + error * rng.standard_normal((size, size))
        weight = (deviation[:, None] * noise / deviation) @ weight
        transform = AffineMap(weight, level - weight @ centre)
    else:
        index = np.abs(weight).argmax(axis=1)
        scale = 1 / forward[index, np.arange(size)]
        touched = (index != np.arange(size)) | (scale != 1) | (offset[index] != 0)
        scale = np.where(touched, scale * scale_noise, 1)
        shift = np.where(touched, level - scale * centre[index], 0)
        transform = ChannelMap(index, scale, shift, len(offset))
    layouts = ObservationLayout.vector(size), ObservationLayout.vector(len(offset))
    findings = Findings(
        scale_error=(error,) * size,
        offset_error=tuple(2 * error * deviation),
        source_mean=tuple(mean),
        source_deviation=tuple(deviation),
    )
    return UndoMap(transform, *layouts), findings


def told(undo, findings):
    explanation = explain(undo, findings)
    document = json.loads(json.dumps(explanation.to_json(), allow_nan=False))
    print(explanation.text())
    return document["changes"], explanation.text()


def on(channels, change):
    def distort(values):
        values = values.copy()
        values[channels] = change(values[channels])
        return values

    return distort


@seeds
@pytest.mark.parametrize("order", [JOINTS, np.array([0, 2, 1, 3, 5, 4])])
def test_joint_order_in_two_blocks_and_the_actions(order, seed):
    distort = on(np.r_[2:8, 11:17], lambda q: q[np.r_[order, 6 + order]])
    undo, findings = fitted(distort, CHEETAH, seed)
    undo = replace(undo, action_map=ActionMap(order, np.ones(6), np.zeros(6)))
    (joints, actions), text = told(undo, findings)
    assert joints["order"] == actions["order"] == order.tolist()
    assert f"order {order.tolist()} in channels 2-7 and 11-16, and in the actions" in text


@seeds
@pytest.mark.parametrize("dense", [False, True])
def test_degrees_round_a_midpoint(dense, seed):
    distort = on(np.r_[1:5], lambda q: 57.2958 * q - 30)
    [change], text = told(*fitted(distort, HOPPER, seed, dense))
    assert (change["channels"], change["familiar_factor"]) == ([1, 2, 3, 4], "180/π")
    assert change["factor"] == pytest.approx(57.3, rel=0.015)
    assert change["offset"] == pytest.approx(-30, abs=0.3)
    assert 0 < change["factor_error"] < 0.4 and 0 < change["offset_error"] < 0.3
    assert "Channels 1-4 are multiplied by 5" in text and "degrees for radians" in text


@seeds
@pytest.mark.parametrize("dense", [False, True])
def test_recalibration_names_two_channels_and_no_others(dense, seed):
    distort = on([2, 3], lambda q: [np.pi / 2 - q[0], q[1] - np.pi / 2])
    changes, text = told(*fitted(distort, HOPPER, seed, dense))
    found = [(each["channels"], each["factor"], each["familiar_offset"]) for each in changes]
    assert found == [([2], -1, "π/2"), ([3], 1, "-π/2")]
    assert "Channel 2 is negated, then offset by 1.5" in text


@seeds
@pytest.mark.parametrize(("shift", "words"), [(1, "wxyz for xyzw"), (-1, "xyzw for wxyz")])
def test_quaternion_roll(shift, words, seed):
    [change], text = told(*fitted(on(np.r_[2:6], lambda q: np.roll(q, shift)), CHEETAH, seed))
    assert (change["kind"], change["channels"], change["shift"]) == ("roll", [2, 3, 4, 5], shift)
    assert words in text


@seeds
def test_gravity_for_a_unit_vector(seed):
    [change], _ = told(*fitted(on([0, 1], lambda g: 9.81 * g), PENDULUM, seed))
    assert (change["channels"], change["familiar_factor"], change["offset"]) == ([0, 1], "9.81", 0)


@pytest.mark.parametrize(("factor", "error"), [(54, 0.005), (240, 0.005), (57.3, 0.2)])
def test_a_factor_that_disagrees_or_is_vague_gets_no_name(factor, error):
    [change], _ = told(*fitted(on([1], lambda q: factor * q), HOPPER, error=error))
    assert change["kind"] == "scale" and change["familiar_factor"] is None


@seeds
@pytest.mark.parametrize("side", ["source", "target"])
def test_normalisation(side, seed):
    means, scales = np.array(HOPPER)
    rng = np.random.default_rng(seed)
    loosely_standard = rng.normal(0, 0.4, 11), np.exp(rng.normal(0, 0.3, 11))
    if side == "source":
        case = fitted(lambda x: x * scales + means, loosely_standard, seed)
    else:
        case = fitted(lambda x: (x - means) / scales, HOPPER, seed)
    [change], text = told(*case)
    assert change["normalised"] == side
    np.testing.assert_allclose(change["scales"], scales, rtol=0.03)
    np.testing.assert_allclose((change["means"] - means) / scales, 0, atol=0.08)
    assert text.count("mean ") == 11


def test_unrelated_factors_are_not_called_normalisation():
    changes, _ = told(*fitted(lambda x: x * np.geomspace(3, 40, 11) + 1, HOPPER))
    assert [change["kind"] for change in changes] == ["scale"] * 11


FRAMES = np.arange(16).reshape(4, 4)


@seeds
@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (FRAMES, FRAMES.T, ("time-major", "term-major", False)),
        (FRAMES, FRAMES[::-1], ("time-major", "time-major", True)),
        (FRAMES, FRAMES[::-1].T, ("time-major", "term-major", True)),
        (FRAMES.T, FRAMES, ("term-major", "time-major", False)),
        (FRAMES.T, FRAMES[::-1].T, ("term-major", "term-major", True)),
        (FRAMES, np.r_[FRAMES[:, :3].ravel(), FRAMES[:, 3]], ("time-major", "term-major", False)),
    ],
)
def test_history_layouts(source, target, expected, seed):
    statistics = np.tile(CARTPOLE, 4)[:, source.ravel()] * np.linspace(1, 1.04, 16)
    order = np.argsort(source.ravel())[target.ravel()]
    [change], text = told(*fitted(lambda x: x[order], statistics, seed))
    assert (change["source"], change["target"], change["reversed"]) == expected
    assert "4 frames of 4 channels" in text and ("newest first" in text) == expected[2]


def test_swapped_halves_of_unlike_channels_are_no_history():
    [change], text = told(*fitted(lambda x: x[[2, 3, 0, 1]], CARTPOLE))
    assert change["kind"] == "swap" and "Channels 0-1 and 2-3 are swapped." in text


def test_delay_dead_and_undetermined():
    scale = np.r_[np.ones(5), np.zeros(6)]
    layout = ObservationLayout.vector(11)
    undo = UndoMap(ChannelMap(np.arange(11), scale, np.zeros(11), 11), layout, layout)
    changes, text = told(undo, Findings(dead=tuple(range(5, 11)), undetermined=(1,), delay=2))
    assert [change["kind"] for change in changes] == ["delay", "dead", "undetermined"]
    assert "delay of 2 steps" in text and "Channels 5-10 are dead" in text
    assert "could not determine channel 1." in text


@seeds
@pytest.mark.parametrize("degrees", [10, 45, 85, 90, -90, 135, 180])
def test_rotation_of_the_grid(degrees, seed):
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2].round(12)
    case = fitted(lambda x: turn @ (x - 3.5) + 3.5, ([3, 4], [2, 2]), seed, degrees % 90 > 0)
    rotation = told(*case)[0][0]
    assert rotation["degrees"] == pytest.approx(degrees, abs=1)
    if degrees > 10:
        assert rotation["centre"] == pytest.approx([3.5, 3.5], abs=0.2)


def test_rotation_of_three_channels_among_others():
    turn = Rotation.from_rotvec([0, 24, 32], degrees=True).as_matrix()
    [change], _ = told(*fitted(on([6, 7, 8], lambda v: turn @ v), HOPPER, dense=True))
    assert change["channels"] == [6, 7, 8] and change["degrees"] == pytest.approx(40, abs=1)
    assert change["axis"] == pytest.approx([0, 0.6, 0.8], abs=0.03)


def test_mixed_channels():
    matrix = np.array([[1, 1], [0, 1]])
    [change], _ = told(*fitted(on([2, 3], lambda q: matrix @ q), HOPPER, dense=True))
    assert (change["kind"], change["channels"]) == ("mix", [2, 3])
    np.testing.assert_allclose(change["matrix"], matrix, atol=0.03)


@pytest.mark.parametrize("size", [17, 350])
def test_a_dense_map_is_one_mix(size):
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    [change], _ = told(*fitted(matrix.__matmul__, (np.zeros(size), np.ones(size)), dense=True))
    assert (change["kind"], change["channels"]) == ("mix", list(range(size)))


def test_extra_and_duplicated_channels():
    (moved, extra), text = told(*fitted(lambda x: np.insert(x, 1, 7), CARTPOLE))
    assert "Channels 1-3 are now channels 2-4." in text
    assert (moved["channels"], extra["target_channels"]) == ([1, 2, 3], [1])
    [copy], _ = told(*fitted(lambda x: np.append(x, x[0]), CARTPOLE, dense=True))
    assert (copy["kind"], copy["channels"], copy["target_channels"]) == ("duplicate", [0], [0, 4])


def test_a_neural_map_names_the_bent_channel_and_the_linear_part():
    layout = ObservationLayout.vector(3)
    layers = AffineMap(np.eye(3) * 2, np.zeros(3)), AffineMap(np.diag([0, 1.0, 0]), np.zeros(3))
    skip = AffineMap(np.diag([1, 0.5, 1 / 255]), np.zeros(3))
    changes, _ = told(UndoMap(NeuralMap(skip, layers), layout, layout), Findings())
    assert (changes[0]["kind"], changes[0]["channels"]) == ("nonlinear", [1])
    assert (changes[-1]["channels"], changes[-1]["familiar_factor"]) == ([2], "255")
    assert all(0 not in change["channels"] for change in changes)


def test_action_maps():
    undo, findings = fitted(lambda x: x, CARTPOLE)
    assert told(undo, findings) == ([], "No change was found: the map is the identity.")
    text = told(replace(undo, action_map=ActionMap(np.array([1, 0, 2]))), findings)[1]
    assert "1 now does what 0 did and 0 now does what 1 did." in text
    box = ActionMap(np.array([2, 0, 1]), np.array([-1.0, 1, 1]), np.zeros(3))
    text = told(replace(undo, action_map=box), findings)[1]
    assert "order [2, 0, 1] and the policy's action 2 is reversed" in text


def test_names_and_keys():
    undo, findings = fitted(lambda x: x[[2, 1, 0, 3]], CARTPOLE)
    keyed = ObservationLayout((Field(("arm", "q"), (2,)), Field(("v",), ()), Field(("w",), (1,))))
    assert "Channels 0 (arm.q[0]) and 2 (v)" in told(replace(undo, source=keyed), findings)[1]
    named = replace(undo.target, names=("[b]x", "y", "\x1b[2Jz", "w"))
    assert r"Channels 0 ([b]x) and 2 (\x1b[2Jz)" in told(replace(undo, target=named), findings)[1]


@pytest.mark.parametrize("seed", range(60))
def test_the_json_rebuilds_any_wiring_and_names_no_untouched_channel(seed):
    rng = np.random.default_rng(seed)
    touched = np.sort(rng.choice(17, rng.integers(1, 18), replace=False))
    order, factor, offset = np.arange(17), np.ones(17), np.zeros(17)
    order[touched] = rng.permutation(touched)
    factor[touched] = rng.choice([-1, 1], len(touched)) * np.exp(rng.uniform(-2, 2, len(touched)))
    offset[touched] = rng.normal(size=len(touched))
    changes, _ = told(*fitted(lambda x: (x * factor + offset)[order], CHEETAH, seed))

    said_order, said_factor = np.arange(17), np.ones(17)
    for change in changes:
        channels = change["channels"]
        assert set(channels) <= set(touched)
        for start in change.get("starts", []):
            said_order[start : start + len(change["order"])] = start + np.array(change["order"])
        if change["kind"] == "swap":
            said_order[channels] = change["second"] + change["first"]
        if change["kind"] == "move":
            said_order[change["target_channels"]] = channels
        if change["kind"] in ("scale", "sign"):
            said_factor[channels] = change["factor"]
    np.testing.assert_array_equal(said_order, order)
    np.testing.assert_allclose(said_factor, factor, rtol=0.04)


def test_the_command_gives_the_verdict_and_imports_nothing_heavy(tmp_path):
    undo, findings = fitted(lambda x: -x, PENDULUM)
    save_map(undo, tmp_path, findings)
    (tmp_path / "result.json").write_text('{"verdict": "partial", "reasons": ["Too far."]}')
    command = [sys.executable, "-X", "importtime", "-m", "tail_dist", "explain", tmp_path]
    words = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Verdict: partial\nToo far." in words.stdout and "not confirmed" in words.stdout
    assert "Channels 0-2 are negated." in words.stdout
    imported = {line.split("|")[-1].strip() for line in words.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "ray", "mlflow"}
    document = json.loads(subprocess.check_output([*command, "--json"], stderr=subprocess.DEVNULL))
    assert (document["verdict"], document["changes"][0]["kind"]) == ("partial", "sign")
