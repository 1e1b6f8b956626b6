"""patch.yaml, read back, against the map that it came from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tail_dist.errors import InputError
from tail_dist.export.patch import find_patch, patch_yaml
from tail_dist.maps import ActionMap, AffineMap, Chain, ChannelMap, Recall, UndoMap
from tail_dist.maps.patch import read_patch
from tests.chains import BOX, MAPS, REWIRED, WIDE, WIRING, WRAP, affine, network, undo_map, vector

SHOWN = np.random.default_rng(0).normal(size=(20, 12))
HOSTILE = ("no", "1e3", "a: b\n- c # d", "!!python/object:os.system", "${HOME} \x85*x", "θ\0")


def read_back(undo):
    Path("patch.yaml").write_text(patch_yaml(find_patch(undo)), encoding="utf-8")
    return read_patch("patch.yaml")


def assert_does_the_same(patch, undo):
    shown = SHOWN[:, : undo.target.size]
    np.testing.assert_allclose(
        Chain(patch.observation_map())(shown), undo.transform(shown), atol=1e-6
    )
    if undo.action_map is not None:
        chosen = undo.action_space.sample(np.random.default_rng(0), 20)
        np.testing.assert_allclose(patch.action_map()(chosen), undo.action(chosen), atol=1e-6)
    assert not patch.not_covered


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_wiring_turns_and_units_is_kept_exactly(seed):
    rng = np.random.default_rng(seed)
    names = [f"{term}.{part}" for term in ("gyro", "gravity") for part in "xyz"]
    names += [f"{term}.{joint}" for term in ("q", "dq") for joint in "abc"]
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    joints = [np.eye(3)[rng.permutation(3)] * rng.choice([1, -1], 3) for _ in range(2)]
    choices = [[np.eye(3), turn]] * 2 + [joints] * 2
    weight = sum(
        np.kron(np.diag(np.eye(4)[at]), own[rng.integers(2)]) for at, own in enumerate(choices)
    )
    index = rng.permutation(12) if seed % 5 == 0 else np.arange(12)
    units = ChannelMap(index, rng.choice([1] * 9 + [0.05], 12), rng.choice([0, 0, 5e6], 12), 12)
    order = np.abs(joints[0]).argmax(axis=0)
    sent = ActionMap(order, joints[0].sum(axis=0) * rng.choice([1, 1, 4], 3), rng.normal(size=3))
    layout = replace(vector(12), names=tuple(names))
    undo = UndoMap(
        Chain([AffineMap(weight, np.zeros(12)), units]), layout, layout, Chain([sent, WIDE])
    )
    assert_does_the_same(read_back(undo), undo)


LACKS_ONE = ChannelMap(np.array([0, 0, 2, 1, 3, 4]), np.array([1, 0, 1, 1, -1, 1.0]), np.ones(6), 5)


@pytest.mark.parametrize(
    "undo",
    [
        undo_map(Chain([WRAP, WIRING])),
        undo_map(WIRING, ActionMap(np.array([1, -1, 0]), start=-1)),
        UndoMap(LACKS_ONE, vector(6), vector(5)),
        replace(
            MAPS["channel"],
            source=replace(vector(6), names=HOSTILE),
            actions=replace(BOX, names=HOSTILE[2:5]),
        ),
        replace(MAPS["channel"], source=replace(vector(6), names=("twice",) * 6)),
    ],
)
def test_wraps_labels_missing_channels_and_odd_names(undo):
    patch = read_back(undo)
    assert_does_the_same(patch, undo)
    assert patch.channels == (HOSTILE if undo.source.names == HOSTILE else tuple("012345"))


@pytest.mark.parametrize(
    ("transform", "action_map", "left", "kept"),
    [
        (Chain([WIRING, Recall(2), affine(6, 18)]), None, "memory in the observation", WIRING),
        (Chain([Recall(1), network(6, 12), WIRING]), None, "memory in the observation", WIRING),
        (Chain([affine(4, 6), network(6, 4)]), None, "a network", Chain([])),
        (affine(6, 6), None, "a mix of many channels in 6", Chain([])),
        (WIRING, Chain([affine(3, 3), REWIRED]), "a mix of actions", WIRING),
    ],
)
def test_what_no_hand_can_apply_is_named_and_left_out(transform, action_map, left, kept):
    patch = read_back(undo_map(transform, action_map))
    assert left in patch.not_covered[0]
    np.testing.assert_allclose(patch.observation_map()[0](SHOWN[:, :6]), kept(SHOWN[:, :6]))
    assert not patch.action


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("observation: {c: {scale: 2}}", "'c' is not among"),
        ("observation: {a: {scal: 2}}", "scal"),
        ("joint_order: {joints: [j, j], applies_to: [actions]}", "each of the joints once"),
        ("flipped: {joints: [j], applies_to: [q]}", "no term 'q'"),
        ("action: {j: {read: k}}", "Two joints read"),
        ("relabel: {0: 1, 1: 1}", "relabel"),
        ("observation: {a: {wrap: [1, 1]}}", "wrap"),
        ("version: 2", "Upgrade"),
        ("version: one", "version"),
    ],
)
def test_a_slip_in_an_edited_patch_is_named(lines, message):
    Path("patch.yaml").write_text(
        f"format: tail-dist patch\nchannels: [a, b]\njoints: [j, k]\n{lines}"
    )
    with pytest.raises(InputError, match=f"patch.yaml: .*{message}"):
        read_patch("patch.yaml")
