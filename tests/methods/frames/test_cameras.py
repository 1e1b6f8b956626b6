"""Whole adaptations of policies that see images."""

from functools import cache, partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import tail_dist
from benchmarks.pixels import scenes
from benchmarks.pixels.cells import RememberingSource
from tail_dist.envs.colour_grid import FLOOR, SQUARES, ColourGrid
from tail_dist.envs.distortions import distort
from tail_dist.envs.opening import open_distorted
from tail_dist.episodes.files import load_episodes
from tail_dist.errors import InputError
from tail_dist.export.numpy_code import numpy_code
from tail_dist.export.onnx_maps import map_onnx
from tail_dist.faults.cameras.fault import KINDS, Hypothesis
from tail_dist.maps.camera import Camera
from tail_dist.maps.explain import explain
from tail_dist.methods.frames import rehearsal, retouching, source
from tail_dist.methods.problem import Problem
from tail_dist.methods.run import run_method
from tail_dist.methods.senses import source_of
from tail_dist.methods.settings import MethodSettings, SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.policies.loading import load_policy
from tail_dist.report.scoring import score
from tail_dist.rollout.domains import LiveDomain, RecordedDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.cameras import Ball, centre_ball, grid, seek

BGR, TURNED = {"kind": "channel_order"}, {"kind": "turn", "degrees": 180}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(source, "STEPS", 2000)
    monkeypatch.setattr(retouching, "UPDATES", 600)
    monkeypatch.setattr(rehearsal, "MOST_FRAMES", 200)
    monkeypatch.setattr(rehearsal, "REHEARSAL_STEPS", 80)


@cache
def prepared(make, act):
    runner = Runner(make, Role.SOURCE)
    runner.policies = [load_policy(act, runner.observations, runner.actions)]
    return runner.policies, RememberingSource(LocalPool(runner))


def adapted(specs, make=grid, act=seek, steps=500, method="auto", recorded=False, horizon=40):
    """The outcome, its explanation, and a function that scores it."""
    policies, domain = prepared(make, act)
    make_target = specs if callable(specs) else partial(open_distorted, make, {}, specs)
    target = LiveDomain(LocalPool(Runner(make_target, Role.TARGET, policies)), steps, False)
    if recorded:
        log = target.collect([EpisodeRequest(Drive(action_noise=1), 20, n) for n in range(20)])
        target = RecordedDomain(target.observations, target.actions, log)
    outcome = run_method(Problem(policies, domain, target, horizon), MethodSettings(method))
    scored = partial(score, outcome.undo, policies[0], make, make_target, 10, horizon)
    return outcome, explain(outcome.undo, outcome.findings).text(), scored


def test_adapt_restores_bgr_turned_and_rescaled_frames_exactly(tmp_path):
    target = partial(open_distorted, grid, {}, [BGR, TURNED, {"kind": "transpose_channels"}])
    result = tail_dist.adapt(
        seek, grid, target, target_steps=200, workers=0, tracking=False, out=tmp_path / "run"
    )
    assert result.verdict == "restored"
    assert "BGR, turned 180°, channels first" in result.explain()
    frame, shown = grid().reset(seed=5)[0], target().reset(seed=5)[0]
    restored = tail_dist.load(tmp_path / "run")(shown)
    assert restored.dtype == np.uint8 and np.array_equal(restored, frame)
    assert result.policy.predict(shown, deterministic=True)[0] == seek(frame[None])[0]
    assert (tmp_path / "run/figures/frames.png").stat().st_size
    stored = [load_episodes(file) for file in (tmp_path / "run/episodes").glob("*.npz")]
    assert {each.observations.dtype.name for file in stored for each in file} == {"uint8"}


@pytest.mark.slow
def test_actors_probe_rehearse_and_try_a_map_that_colours_grey_frames(ray_cluster, tmp_path):
    target = partial(open_distorted, grid, {}, [{"kind": "grey"}])
    options = {"workers": 1, "source_workers": 1, "tracking": False, "out": tmp_path / "run"}
    result = tail_dist.adapt(seek, grid, target, target_steps=2000, **options)
    assert result.verdict == "restored" and result.undo.transform.retouch is not None
    assert score(result.undo, result.policy.policy, grid, target, 20).recovery > 0.95


def test_an_untouched_target_is_unchanged():
    assert adapted([], steps=200)[0].verdict == "unchanged"


def test_a_recording_tells_a_mirror_in_a_symmetric_scene():
    outcome, text, scored = adapted([{"kind": "flip"}, {"kind": "range"}], recorded=True)
    assert (outcome.verdict, scored().map_error) == ("restored", 0)
    assert "flipped upside down, values from 0 to 1" in text


def test_a_prism_with_a_tint_is_measured():
    prism = {"kind": "prism", "degrees": -12, "right": 1, "down": 0.6}
    outcome, _, scored = adapted([prism, {"kind": "brightness", "factor": [0.9, 0.7, 0.6]}])
    found = {
        change.kind: change.details for change in explain(outcome.undo, outcome.findings).changes
    }
    assert set(found) == {"brightness", "rotation", "shift"}
    assert found["rotation"]["degrees"] == pytest.approx(-12, abs=0.3)
    assert found["brightness"]["factor"] == pytest.approx([0.9, 0.7, 0.6], abs=0.03)
    assert outcome.verdict == "restored" and scored().recovery > 0.9


def test_a_network_colours_grey_frames_for_another_goal_too():
    outcome, text, scored = adapted([{"kind": "grey"}])
    assert (outcome.verdict, outcome.undo.transform.family) == ("restored", "convolutional")
    assert "grey-scale" in text and scored().recovery > 0.9
    other = partial(grid, goal="red")
    policy = prepared(other, partial(seek, goal="red"))[0][0]
    target = partial(open_distorted, other, {}, [{"kind": "grey"}])
    assert score(outcome.undo, policy, other, target, 10, 40).recovery > 0.9


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "grey", "weights": [0.43, 0.41, 0.16]},
        {"kind": "occlude", "top": 12, "left": 12, "height": 16, "width": 16},
    ],
    ids=["one grey for two colours", "patch"],
)
def test_a_camera_that_loses_what_the_policy_needs_is_not_restored(monkeypatch, spec):
    monkeypatch.setattr(retouching, "UPDATES", 100)
    outcome, _, scored = adapted([spec])
    assert outcome.verdict in ("partial", "failed") and scored().recovery < 0.9
    assert "loses something that the policy needs" in outcome.reasons[0]


class BothEnd(ColourGrid):
    def step(self, action):
        frame, reward, _, truncated, info = super().step(action)
        return frame, reward, self._cell in self._squares.values(), truncated, info


@pytest.mark.parametrize(("task", "is_told"), [(ColourGrid, True), (BothEnd, False)])
def test_only_endings_tell_swapped_colours_apart(monkeypatch, task, is_told):
    pure = {"green": (0, 200, 0), "red": (200, 0, 0)}
    for name, colour in pure.items():
        monkeypatch.setitem(SQUARES, name, colour)
    monkeypatch.setattr("tail_dist.envs.colour_grid.WALL", (99, 99, 99))
    for module in ("tail_dist.envs.colour_grid", "tests.cameras"):
        monkeypatch.setattr(f"{module}.AGENT", (255, 255, 255))
    swapped = [{"kind": "channel_order", "order": "GRB"}]
    outcome, text, _ = adapted(swapped, lambda: gym.wrappers.TimeLimit(task(), 40))
    if is_told:
        assert outcome.verdict == "restored" and "GRB" in text
    else:
        assert outcome.verdict in ("partial", "failed") and '"GRB"' in outcome.reasons[0]


def test_a_recorded_source_serves():
    policies, domain = prepared(grid, seek)
    shown = domain.collect([EpisodeRequest(Drive(action_noise=0.2), 40, n) for n in range(200)])
    recording = RecordedDomain(domain.observations, domain.actions, shown)
    make_target = partial(open_distorted, grid, {}, [BGR, TURNED])
    target = LiveDomain(LocalPool(Runner(make_target, Role.TARGET, policies)), 300, False)
    outcome = run_method(Problem(policies, recording, target, 40), MethodSettings())
    assert explain(outcome.undo, outcome.findings).text().endswith("BGR, turned 180°.")


def stacked_ball():
    return gym.wrappers.FrameStackObservation(Ball(), 2)


def centre_newest(stacks):
    return centre_ball(stacks[:, -1])


def test_stacked_float_frames_of_a_continuous_scene():
    specs = [{"kind": "turn", "degrees": 90}, {"kind": "invert"}]
    outcome, text, scored = adapted(specs, stacked_ball, centre_newest, steps=200)
    assert outcome.verdict == "restored" and scored().undo_error < 1e-6
    assert text.endswith("inverted, turned 90° anticlockwise.")


def test_tail_learns_a_camera_too():
    outcome, _, _ = adapted([{"kind": "brightness", "offset": 0.1}], steps=1000, method="tail")
    assert outcome.undo.transform.camera.colouring.lift == pytest.approx([0.1] * 3, abs=0.04)


def edited(edit, make=grid):
    def target():
        env = make()
        return gym.wrappers.TransformObservation(env, edit, env.observation_space)

    return target


def test_a_camera_that_sees_one_thing_twice_is_not_believed():
    """Goal and decoy are both green in the target. Every tile is one that the source has."""

    def all_green(frame):
        is_red = (frame == SQUARES["red"]).all(axis=2, keepdims=True)
        return np.where(is_red, np.uint8(SQUARES["green"]), frame)

    outcome, _, _ = adapted(edited(all_green), recorded=True)
    assert outcome.verdict in ("partial", "failed") and "[200  40  40]" in " ".join(outcome.reasons)


def test_a_patch_in_the_floors_colour_is_found_by_the_wall_that_it_cuts():
    patch = np.zeros((40, 40, 1), dtype=bool)
    patch[3:6, 10:20] = True
    outcome, _, _ = adapted(edited(lambda frame: np.where(patch, np.uint8(FLOOR), frame)))
    covered = outcome.undo.transform.camera.view.covered
    assert covered[3, 10:20].all() and covered[4:6].any() and not (covered & ~patch[..., 0]).any()


@pytest.mark.parametrize(
    ("specs", "told"),
    [
        (
            [{"kind": "crop", "top": 3, "right": 2}, BGR],
            "BGR, cropped by 3 px at the top and 2 px at the right.",
        ),
        ([{"kind": "resize", "height": 60, "width": 48}], "resized to 60 × 48."),
    ],
    ids=["cropped", "resized"],
)
def test_frames_of_another_size(specs, told):
    outcome, text, scored = adapted(specs, steps=300)
    assert text == f"What changed in the target's frames: {told}"
    assert outcome.verdict == "restored" and scored().recovery > 0.95


@pytest.mark.slow
def test_noise_is_no_fault_and_hides_none():
    rng = np.random.default_rng(0)

    def noisy(frame):
        return (frame[::-1] + rng.normal(0, 5, frame.shape)).clip(0, 255).round().astype(np.uint8)

    outcome, text, _ = adapted(edited(noisy), steps=300)
    assert (outcome.verdict, text.split(": ")[1]) == ("restored", "flipped upside down.")


def test_a_log_of_another_scene_is_not_believed():
    """The ball moves as it should, so only the still part of the frames is wrong."""

    class Elsewhere(Ball):
        scene = Ball.scene[:, :, np.random.default_rng(0).permutation(Ball.size[1])]

    outcome, _, _ = adapted(Elsewhere, Ball, centre_ball, recorded=True)
    assert outcome.verdict == "failed"


class TwoCameras(gym.ObservationWrapper):
    """The ball from afar and from close by, and a vector."""

    def __init__(self):
        super().__init__(Ball())
        picture = self.env.observation_space
        self.observation_space = gym.spaces.Dict(
            far=picture, near=picture, time=gym.spaces.Box(0, 1, (1,))
        )

    def observation(self, frame):
        near = frame[:, 5:15, 7:21].repeat(2, axis=1).repeat(2, axis=2)
        return {"far": frame, "near": near, "time": np.float32([self.env.steps / 20])}


def centre_from_afar(observations):
    return centre_ball(observations["far"])


EXCHANGED = {"kind": "exchange_cameras", "first": "far", "second": "near"}


def test_two_exchanged_cameras_of_a_dict_are_named_stored_and_exported(tmp_path):
    def target():
        env = distort(TwoCameras(), [EXCHANGED])
        flipped = lambda seen: seen | {"near": seen["near"][::-1]}  # noqa: E731
        return gym.wrappers.TransformObservation(env, flipped, env.observation_space)

    result = tail_dist.adapt(
        centre_from_afar,
        TwoCameras,
        target,
        target_steps=300,
        workers=0,
        tracking=False,
        out=tmp_path,
    )
    assert result.verdict == "restored"
    assert [(each["camera"], each["kind"]) for each in result.changes] == [
        ("far", "channel_order"),
        ("far", "exchanged"),
        ("near", "exchanged"),
    ]
    assert (tmp_path / "figures/frames.png").stat().st_size
    true, shown = TwoCameras().reset(seed=5)[0], target().reset(seed=5)[0]
    undo, code = tail_dist.load(tmp_path), {}
    exec(numpy_code(undo), code)
    session = onnxruntime.InferenceSession(map_onnx(undo))
    inputs = {
        own.name: shown[key][None] for own, key in zip(session.get_inputs(), shown, strict=True)
    }
    by_onnx = {key: own[0] for key, own in zip(true, session.run(None, inputs), strict=True)}
    for restored in (undo(shown), code["undo"](shown), by_onnx):
        for key in true:
            np.testing.assert_allclose(restored[key], true[key], atol=1e-6)


@pytest.mark.slow
def test_a_wrong_vector_beside_sound_cameras_is_not_passed():
    slow = edited(lambda seen: seen | {"time": 1 - seen["time"]}, TwoCameras)
    assert adapted(slow, TwoCameras, centre_from_afar, steps=300)[0].verdict in (
        "partial",
        "failed",
    )


PUT_IN = {
    "Invert": ({"is_inverted": True}, {"kind": "invert"}),
    "ChannelOrder": ({"order": (1, 2, 0)}, {"kind": "channel_order", "order": "GBR"}),
    "Grey": ({"weights": (0.299, 0.587, 0.114), "channels": 1}, {"kind": "grey"}),
    "Orientation": ({"signs": (-1, 1)}, {"kind": "flip"}),
    "Framing": ({"numbers": (1, 2, 3, 0)}, {"kind": "crop", "top": 1, "bottom": 2, "left": 3}),
    "Warp": ({"numbers": (20, 1, -2)}, {"kind": "prism", "degrees": 20, "down": 1, "right": -2}),
    "Tone": (
        {"numbers": (-30,) * 3 + (10,) * 3 + (0,)},
        {"kind": "brightness", "factor": 0.7, "offset": 0.1},
    ),
}


@pytest.mark.parametrize("name", PUT_IN)
def test_a_fault_shows_what_its_distortion_does(name):
    values, spec = PUT_IN[name]
    frame, shown = grid().reset(seed=0)[0], distort(grid(), [spec]).reset(seed=0)[0]
    fault = next(kind for kind in KINDS if kind.__name__ == name)(**values)
    camera = Hypothesis((fault,)).camera(
        SimpleNamespace(plain=Camera.plain((40, 40), shown.shape[:2], 3))
    )
    expected = camera(frame.reshape(-1, 3) / np.float32(255)).reshape(shown.shape)
    np.testing.assert_allclose(255 * expected, shown, atol=0.51)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "specs", "told"),
    [
        ("pong", [{"kind": "grey"}], "grey-scale."),
        ("breakout", [{"kind": "flip"}, BGR], "BGR, flipped upside down."),
    ],
)
def test_real_games(monkeypatch, scene, specs, told):
    monkeypatch.undo()
    outcome, text, scored = adapted(specs, *scenes.SCENES[scene], steps=1500, horizon=200)
    assert (outcome.verdict, text.split(": ")[1]) == ("restored", told)
    assert scored().recovery >= 0.9


def test_a_stack_of_vectors_is_not_taken_for_an_image():
    def history():
        return gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 4)

    domain = LiveDomain(LocalPool(Runner(history, Role.SOURCE)))
    assert type(source_of(Problem([], domain, domain, 40), SourceSettings())) is Source


def test_stacks_of_different_lengths_are_refused_before_any_step():
    def target():
        return gym.wrappers.FrameStackObservation(grid(), 2)

    with pytest.raises(InputError, match=r"hold 1 frame\(s\).* hold 2"):
        tail_dist.adapt(seek, grid, target, workers=0, tracking=False)
