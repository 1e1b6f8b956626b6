"""Maps for images: against the distortions, torch, their files and their exports."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment

from tail_dist.envs.distortions import distort, truth
from tail_dist.episodes import Episode, Field, ObservationLayout
from tail_dist.episodes.frames import LUMA, FrameFormat
from tail_dist.errors import InputError
from tail_dist.export.numpy_code import numpy_code
from tail_dist.export.onnx_maps import map_onnx
from tail_dist.faults.cameras.orientation import Orientation
from tail_dist.maps import FrameMap, UndoMap
from tail_dist.maps.camera import Camera, Colouring, Taps, View
from tail_dist.maps.explain import explain
from tail_dist.maps.explain.frames import camera_changes
from tail_dist.maps.frames import WINDOW, Retouch
from tail_dist.maps.storage import load_map, save_map
from tail_dist.methods.frames.formats import matching_formats, measured
from tail_dist.methods.tail.frames import FrameScaling, TrainableCamera
from tests.cameras import grid

RNG = np.random.default_rng(0)
SIZE = (10, 14)


def layout(shape, dtype="uint8"):
    return ObservationLayout((Field((), shape, dtype),))


class Noise(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.random.default_rng(seed).integers(256, size=self.observation_space.shape), {}


def random_map(source, target, retouch=False):
    ours, theirs = matching_formats(source, target)
    covered = RNG.random(theirs.size) < 0.05
    view = View(np.eye(2) + RNG.normal(0, 0.1, (2, 2)), RNG.normal(size=2), ours.size, covered)
    mix = np.eye(min(ours.colours, theirs.colours), ours.colours) * 0.8 + 0.05
    camera = Camera(view, Colouring(mix, np.full(len(mix), 0.02), 1.3))
    background = RNG.random((np.prod(ours.size), ours.colours), dtype=np.float32)
    transform = FrameMap(ours, theirs, camera, background)
    if retouch:
        sizes = [(WINDOW**2 * ours.colours + 2, 5), (5, 5), (5, ours.colours)]
        layers = [(RNG.normal(0, 0.2, size), RNG.normal(0, 0.1, size[1])) for size in sizes]
        context = RNG.normal(size=(len(background), 2))
        palette = RNG.random((5, ours.colours), dtype=np.float32) if retouch == "palette" else None
        transform = replace(transform, retouch=Retouch(context, tuple(layers), palette))
    return UndoMap(transform, source, target)


@pytest.mark.parametrize(
    ("shape", "dtype", "is_image"),
    [
        ((8, 8, 3), "uint8", True),
        ((4, 84, 84), "float32", True),
        ((16, 16), "uint8", True),
        ((4, 4), "float32", False),
        ((4, 376), "float64", False),
        ((16, 17), "float32", False),
        ((7, 7, 3), "uint8", False),
        ((4800,), "uint8", False),
    ],
)
def test_what_counts_as_an_image(shape, dtype, is_image):
    assert layout(shape, dtype).has_image == is_image


@pytest.mark.parametrize(
    "pack",
    [
        lambda x: x,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: np.concatenate(list(x), axis=2),
        lambda x: np.concatenate(list(x.transpose(0, 3, 1, 2))),
    ],
)
def test_every_layout_gives_the_same_pixels(pack):
    stack = RNG.integers(256, size=(2, *SIZE, 3))
    form = FrameFormat.of(layout(pack(stack).shape))
    pixels = form.pixels(pack(stack).ravel())
    np.testing.assert_allclose(pixels, stack.reshape(2, -1, 3) / 255, rtol=1e-6)
    assert np.array_equal(form.channels(pixels), pack(stack).ravel())


def test_the_range_and_the_order_of_a_stack_are_read_from_episodes():
    frames = RNG.uniform(-1, 1, (6, *SIZE))
    stacks = np.stack([frames[1:], frames[:-1]], axis=1)
    episode = Episode(stacks.reshape(5, -1), np.zeros(4))
    form = measured(FrameFormat.of(layout(stacks.shape[1:], "float32")), [episode.observations], 0)
    assert (form.black, form.white, form.newest_first) == (-1, 1, True)


def test_warps_agree_with_torch():
    picture, points = RNG.random((*SIZE, 3)), RNG.uniform(-9, 9, (200, 2))
    expected = torch.nn.functional.grid_sample(
        torch.tensor(picture).permute(2, 0, 1)[None],
        torch.tensor(2 * points / SIZE).flip(1)[None, None],
        align_corners=False,
    )
    found = Taps.bilinear(points, SIZE)(picture.reshape(-1, 3))
    np.testing.assert_allclose(found, expected[0, :, 0].T, atol=1e-6)


FLIP = {"kind": "flip", "direction": "horizontal"}
NAMED = {
    "unchanged": [],
    "turned 90° anticlockwise": [{"kind": "turn", "degrees": 90}],
    "turned 180°": [{"kind": "turn"}],
    "turned 90° clockwise": [{"kind": "turn", "degrees": -90}],
    "flipped left to right": [FLIP],
    "flipped upside down": [{"kind": "flip"}],
    "mirrored about the main diagonal (transposed)": [FLIP, {"kind": "turn", "degrees": 90}],
    "mirrored about the other diagonal": [FLIP, {"kind": "turn", "degrees": 270}],
}


@pytest.mark.parametrize(("name", "shape"), list(product(NAMED, [(*SIZE, 3), (2, 3, *SIZE)])))
def test_one_exact_map_undoes_each_flip_and_turn_and_names_it(name, shape):
    specs = [*NAMED[name], {"kind": "channel_order", "order": "GBR"}, {"kind": "range"}]
    env = distort(Noise(shape), specs)
    frame, shown, true = Noise(shape).reset(seed=0)[0], env.reset(seed=0)[0], truth(env).undo
    assert np.array_equal(true(shown), frame)
    ours, theirs = matching_formats(true.source, true.target)
    colouring, background = Colouring(np.eye(3)[[1, 2, 0]], np.zeros(3)), RNG.random((140, 3))
    undoing = [
        ", ".join(change.text for change in camera_changes(camera))
        for fault in Orientation.choices(None)
        if (camera := Camera(fault.show(Camera.plain(SIZE, theirs.size, 3)).view, colouring))
        and np.array_equal(FrameMap(ours, theirs, camera, background)(shown.ravel()), frame.ravel())
    ]
    assert undoing == [f"GBR, {name}".removesuffix(", unchanged")]


PAIRS = {
    "same": (layout((*SIZE, 3)), layout((*SIZE, 3))),
    "grey target": (layout((3, *SIZE), "float32"), layout(SIZE)),
    "grey source": (layout((2, *SIZE)), layout((2, *SIZE, 3), "float64")),
}


@pytest.mark.parametrize(("pair", "retouch"), list(product(PAIRS, [False, True, "palette"])))
def test_a_saved_map_and_both_exports_agree(tmp_path, pair, retouch):
    undo = random_map(*PAIRS[pair], retouch)
    shown = undo.target.unflatten(RNG.random((3, undo.target.size)) * undo.transform.target.white)
    expected = undo(shown)
    save_map(undo, tmp_path)
    assert np.array_equal(load_map(tmp_path)(shown), expected)
    code = {}
    exec(numpy_code(undo), code)
    assert np.array_equal(code["undo"](shown), expected)
    np.testing.assert_allclose(code["undo"](shown[0]), expected[0], atol=1e-5)
    (found,) = onnxruntime.InferenceSession(map_onnx(undo)).run(None, {"observation": shown})
    assert found.dtype == expected.dtype
    assert np.isclose(found, expected, atol=1e-4).mean() > 0.99


def test_version_1_still_opens():
    """Its camera is BGR, turned 180°, and its network adds 0.2 to the red of every pixel."""
    undo = load_map(Path(__file__).parent / "version_1/frames")
    frame = RNG.integers(200, size=(8, 9, 3))
    shown = frame[::-1, ::-1, ::-1].transpose(2, 0, 1) / 255
    assert np.array_equal(undo(shown), frame + np.array([51, 0, 0]))
    assert (
        explain(undo)
        .text()
        .endswith("BGR, turned 180°, values from 0 to 1 in place of 0 to 255, channels first.")
    )


def test_the_trainable_camera_is_its_frozen_map():
    frames = np.stack([grid().reset(seed=seed)[0].ravel() for seed in range(3)])
    start = FrameMap.identity(FrameFormat.of(layout((40, 40, 3))), "uint8")
    module = TrainableCamera(start, [Episode(frames, np.zeros(2))], np.eye(2))
    with torch.no_grad():
        for change in module.parameters():
            change += torch.tensor(RNG.normal(0, 0.3, change.shape))
        soft = module(torch.tensor(frames)).clip(0, 255).numpy()
    inner = np.s_[:, 5:-5, 5:-5]
    frozen = module.freeze()(frames).reshape(3, 40, 40, 3)
    np.testing.assert_allclose(soft.reshape(frozen.shape)[inner], frozen[inner], atol=0.51)


def test_the_cost_gives_a_collapsed_map_no_advantage():
    frames = np.stack([grid().reset(seed=seed)[0].ravel() for seed in range(200)]).astype(float)
    scaling = FrameScaling.of_frames(FrameFormat.of(layout((40, 40, 3))), frames)

    def transport(features, mapped):
        costs = torch.cdist(features(torch.tensor(frames[:100])), features(torch.tensor(mapped)))
        return costs.numpy()[linear_sum_assignment(costs)].mean()

    honest, collapsed = frames[100:], np.tile(np.median(frames, axis=0), (100, 1))
    assert transport(torch.clone, collapsed) < transport(torch.clone, honest)
    for cheat in (collapsed, 0 * collapsed, (honest + 9 * collapsed) / 10):
        assert transport(scaling.standardise, cheat) > transport(scaling.standardise, honest)


def test_lossy_distortions():
    frame = grid().reset(seed=0)[0]

    def shown(**spec):
        env = distort(grid(), [spec])
        assert truth(env).lossy
        return env.reset(seed=0)[0]

    np.testing.assert_allclose(shown(kind="grey")[..., 0], frame @ LUMA, atol=0.501)
    np.testing.assert_allclose(shown(kind="gamma", gamma=2), frame**2.0 / 255, atol=0.501)
    assert np.array_equal(shown(kind="prism", degrees=90), np.rot90(frame))
    assert np.array_equal(shown(kind="prism", right=3, down=1)[1:, 3:], frame[:-1, :-3])
    assert np.array_equal(shown(kind="crop", top=2, right=5), frame[2:, :-5])
    resized = Image.fromarray(frame).resize((52, 25), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(shown(kind="resize", height=25, width=52), np.int64(resized), atol=1)
    patched = shown(kind="occlude", top=2, left=5, height=3, width=1)
    assert np.argwhere((patched != frame).any(axis=2)).tolist() == [[2, 5], [3, 5], [4, 5]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "channel_order", "order": "RGG"}, "once each"),
        ({"kind": "turn", "degrees": 45}, "multiple of 90"),
        ({"kind": "flip", "direction": "up"}, "vertical or horizontal"),
        ({"kind": "occlude", "top": 50, "left": 0, "height": 2, "width": 2}, "covers nothing"),
        ({"kind": "crop", "top": 20, "bottom": 20}, "must leave 8 pixels"),
        ({"kind": "crop", "top": -1}, "top"),
        ({"kind": "resize", "height": 0, "width": 20}, "height must be"),
        ({"kind": "exchange_cameras", "first": "a", "second": "b"}, "two of the cameras"),
    ],
)
def test_bad_distortions_name_the_cause(spec, message):
    with pytest.raises(InputError, match=message):
        distort(grid(), [spec])
