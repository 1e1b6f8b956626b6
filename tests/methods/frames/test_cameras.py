"""Whole adaptations of policies that see images."""

from dataclasses import replace
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest

import tail_dist
from benchmarks.pixels.cells import RememberingSource
from tail_dist.envs.colour_grid import FLOOR, SQUARES, ColourGrid
from tail_dist.envs.opening import open_distorted
from tail_dist.episodes.files import load_episodes
from tail_dist.errors import InputError
from tail_dist.maps import FrameMap
from tail_dist.maps.explain import explain
from tail_dist.methods import auto
from tail_dist.methods.frames import rehearsal, retouching, source
from tail_dist.methods.frames.footage import Footage
from tail_dist.methods.frames.identifier import FrameEstimate
from tail_dist.methods.frames.judge import FrameJudge, FrameReviewer
from tail_dist.methods.frames.occlusion import covered_pixels
from tail_dist.methods.frames.source import FrameSource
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


def adapted(specs, make=grid, act=seek, steps=500, method="auto", recorded=False):
    """The outcome, its explanation, and a function that scores it."""
    policies, domain = prepared(make, act)
    make_target = partial(open_distorted, make, {}, specs)
    target = LiveDomain(LocalPool(Runner(make_target, Role.TARGET, policies)), steps, False)
    if recorded:
        log = target.collect([EpisodeRequest(Drive(action_noise=1), 20, n) for n in range(20)])
        target = RecordedDomain(target.observations, target.actions, log)
    outcome = run_method(Problem(policies, domain, target, 40), MethodSettings(method))
    scored = partial(score, outcome.undo, policies[0], make, make_target, 10, 40)
    return outcome, explain(outcome.undo).text(), scored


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


def test_an_untouched_target_is_unchanged():
    assert adapted([], steps=200)[0].verdict == "unchanged"


def test_a_recording_tells_a_mirror_in_a_symmetric_scene():
    outcome, text, scored = adapted([{"kind": "flip"}, {"kind": "range"}], recorded=True)
    assert (outcome.verdict, scored().map_error) == ("restored", 0)
    assert "flipped upside down, values from 0 to 1" in text


def test_a_prism_with_a_tint_is_measured():
    prism = {"kind": "prism", "degrees": -12, "right": 1, "down": 0.6}
    outcome, _, scored = adapted([prism, {"kind": "brightness", "factor": [0.9, 0.7, 0.6]}])
    found = {change.kind: change.details for change in explain(outcome.undo).changes}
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
    monkeypatch.setattr(auto, "MOST_ROUNDS", 2)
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


def test_a_camera_that_sees_one_thing_twice_is_not_believed():
    """Goal and decoy are both green in the target. Every tile is one that the source has."""
    policies, domain = prepared(grid, seek)
    judge = FrameJudge(FrameSource(Problem(policies, domain, domain, 40), SourceSettings()))
    own, estimate = judge.source.reference, FrameEstimate(judge.source.nothing)

    def all_green(episode):
        pixels = episode.observations.reshape(episode.steps + 1, -1, 3).copy()
        pixels[(pixels == SQUARES["red"]).all(axis=2)] = SQUARES["green"]
        return replace(episode, observations=pixels.reshape(episode.steps + 1, -1))

    def assess(episodes):
        review = FrameReviewer(judge).review(estimate, episodes, None)
        return judge.assess(judge.source.undo_map(estimate.transform), [episodes], review)

    assert assess(own[:16]).is_good
    assessment = assess([all_green(each) for each in own[:16]])
    assert not assessment.is_good and "[200  40  40]" in " ".join(assessment.reasons)


def test_a_patch_that_shows_only_as_a_thin_line_is_found():
    policies, domain = prepared(grid, seek)
    known = FrameSource(Problem(policies, domain, domain, 40), SourceSettings())
    patch = np.zeros((40, 40), dtype=bool)
    patch[3:6, 10:20] = True

    def with_patch(episode):
        pixels = episode.observations.reshape(-1, 40, 40, 3).copy()
        pixels[:, patch] = FLOOR
        return replace(episode, observations=pixels.reshape(episode.steps + 1, -1))

    footage = Footage(known.format, [with_patch(each) for each in known.reference[:40]], 3)
    covered = covered_pixels(known, footage, FrameMap.identity(known.format, "uint8").camera)
    assert covered[3, 10:20].all() and covered[4:6].any() and not (covered & ~patch).any()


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
