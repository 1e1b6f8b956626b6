"""Kinds of fault from users' bug reports, on Hopper and on the logs of a real arm."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction
from scipy.spatial.transform import Rotation

import tail_dist
from benchmarks.repair.tasks import TASKS, Bench
from tail_dist.envs.distortions import distort
from tail_dist.episodes.files import save_episodes
from tail_dist.episodes.recordings import read_recording

slow = pytest.mark.slow
DEGREES = 180 / np.pi


@pytest.fixture(scope="module")
def hopper(policies_dir):
    return Bench.of(TASKS["Hopper"], policies_dir, None)


@pytest.fixture(scope="module")
def roomy_hopper(hopper):
    return Bench(roomy, partial(acted, hopper.policy), 3, None)


def acted(policy, observations):
    return policy.act(observations)[0]


def roomy():
    """With room in the declared range for what a repair must send."""
    env = gym.make("Hopper-v5")
    env.action_space = gym.spaces.Box(-4, 4, (3,), np.float32)
    return env


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"kind": "action_scale", "factor": 4},
            {"kind": "action_scale", "actions": [0, 1, 2], "factor": 4},
        ),
        pytest.param(
            {"kind": "action_scale", "factor": 0.5, "actions": [2]},
            {"kind": "action_scale", "actions": [2], "factor": 0.5},
            marks=slow,
        ),
        pytest.param(
            {"kind": "action_offset", "amount": [-0.2, 0.4, -0.3]},
            {"kind": "action_offset", "offset": pytest.approx([-0.2, 0.4, -0.3], abs=0.03)},
            marks=slow,
        ),
        pytest.param(
            {"kind": "relative_actions", "channels": [2, 3, 4], "factor": -1},
            {"kind": "action_offset", "relative_to": "position"},
            marks=slow,
        ),
        pytest.param(
            {"kind": "accumulate_actions"},
            {"kind": "action_offset", "relative_to": "last action"},
            marks=slow,
        ),
        pytest.param({"kind": "wrap", "channels": [4]}, {"kind": "wrap"}, marks=slow),
        (
            {"kind": "filter", "smoothing": 0.8, "channels": [8, 9, 10]},
            {"kind": "filter", "channels": [8, 9, 10], "smoothing": 0.8},
        ),
    ],
)
def test_it_is_named_and_repaired(roomy_hopper, spec, expected):
    hopper = roomy_hopper

    def target():
        return distort(roomy(), [spec])

    outcome, _ = hopper.adapt(target, 3000, seed=0)
    (change,) = outcome.findings.changes
    assert {key: change[key] for key in expected} == expected
    assert outcome.verdict == "restored"
    assert hopper.recovery(target, outcome.undo, episodes=3) > 0.95


@slow
@pytest.mark.parametrize(("skip", "factor"), [(2, 2), (8, 0.5)])
def test_another_control_rate_is_named_with_its_factor(hopper, skip, factor):
    outcome, _ = hopper.adapt(lambda: gym.make("Hopper-v5", frame_skip=skip), 3000, seed=0)
    assert [(each["kind"], each["factor"]) for each in outcome.findings.changes] == [
        ("rate", factor)
    ]
    assert outcome.undo.is_identity


def test_actions_never_unnormalised_are_named_with_the_range_that_stops_their_repair(policies_dir):
    pendulum = Bench.of(TASKS["Pendulum"], policies_dir, None)

    def target():
        return distort(pendulum.make_source(), [{"kind": "action_scale", "factor": 0.5}])

    outcome, _ = pendulum.adapt(target, 3000, seed=0)
    (change,) = outcome.findings.changes
    assert (change["kind"], change["factor"]) == ("action_scale", 0.5)
    assert outcome.verdict == "partial"
    assert "The declared action range stops a full repair" in " ".join(outcome.reasons)


def test_outputs_from_minus_1_to_1_for_a_range_from_0_to_1(roomy_hopper):
    def target():
        space = roomy().action_space
        return TransformAction(roomy(), lambda a: np.r_[a[:2], (a[2] + 1) / 2], space)

    outcome, _ = roomy_hopper.adapt(target, 3000, seed=0)
    scale, offset = outcome.findings.changes
    assert {"kind": "action_scale", "actions": [2], "factor": 0.5}.items() <= scale.items()
    assert {"kind": "action_offset", "actions": [2], "offset": [0.5]}.items() <= offset.items()
    assert outcome.verdict == "restored"
    assert roomy_hopper.recovery(target, outcome.undo, episodes=3) > 0.95


@slow
def test_other_gains_are_named_motor_by_motor(hopper):
    def target():
        return distort(hopper.make_source(), [{"kind": "action_scale", "factor": [1.5, 2, 1]}])

    outcome, _ = hopper.adapt(target, 3000, seed=0)
    named = [(each["kind"], each["actions"], each["factor"]) for each in outcome.findings.changes]
    assert named == [("action_scale", [0], 1.5), ("action_scale", [1], 2)]
    assert outcome.verdict == "restored"
    assert hopper.recovery(target, outcome.undo, episodes=3) > 0.95


@pytest.mark.parametrize(
    ("convert", "given", "read_as"),
    [
        (lambda sent: Rotation.from_rotvec(sent).as_euler("xyz"), "xyz", "rotvec"),
        pytest.param(
            lambda sent: Rotation.from_euler("XYZ", sent).as_rotvec(), "rotvec", "XYZ", marks=slow
        ),
    ],
)
def test_a_rotation_in_another_form_names_its_three_actions(hopper, convert, given, read_as):
    def target():
        env = hopper.make_source()
        return TransformAction(env, convert, env.action_space)

    outcome, _ = hopper.adapt(target, 3000, seed=0)
    (change,) = outcome.findings.changes
    expected = {"kind": "frame", "actions": [0, 1, 2], "given": given, "read_as": read_as}
    assert expected.items() <= change.items() and outcome.undo.is_identity


@slow
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"kind": "delete", "channels": [5, 6]},
            {"kind": "dead", "channels": [5, 6], "missing": True},
        ),
        (
            {"kind": "difference", "channels": [8, 9, 10], "positions": [2, 3, 4], "period": 0.008},
            {"kind": "filter", "channels": [8, 9, 10], "differenced": True},
        ),
        (
            {"kind": "delay", "steps": 3, "channels": [4, 10]},
            {"kind": "delay", "channels": [4, 10], "steps": 3, "side": "sensors"},
        ),
        (
            {"kind": "delay_actions", "steps": 3, "actions": [1]},
            {"kind": "delay", "actions": [1], "steps": 3, "side": "actions"},
        ),
    ],
)
def test_what_is_lost_is_named_and_an_estimator_stands_in(hopper, spec, expected):
    def target():
        return distort(hopper.make_source(), [spec])

    outcome, _ = hopper.adapt(target, 3000, seed=0)
    (change,) = outcome.findings.changes
    assert expected.items() <= change.items() and outcome.verdict == "restored"
    assert hopper.recovery(target, outcome.undo, episodes=3) > 0.95


@slow
def test_actions_logged_a_row_off_give_the_clean_logs_map_and_a_note(policies_dir):
    cartpole, spec = (
        Bench.of(TASKS["CartPole"], policies_dir, None),
        {"kind": "sign", "channels": [1]},
    )
    runs = cartpole.run(lambda: distort(cartpole.make_source(), [spec]), None, 4)
    clean = [replace(each.head(100), rewards=None) for each in runs]
    late = [replace(each, actions=np.r_[0, each.actions[:-1]]) for each in clean]

    def adapted(log):
        save_episodes("log.npz", log)
        policy, options = policies_dir / TASKS["CartPole"].policy, {"workers": 0, "tracking": False}
        return tail_dist.adapt(policy, "CartPole-v1", "log.npz", progress=False, **options)

    results = adapted(clean), adapted(late)
    for result, is_told in zip(results, (False, True), strict=True):
        np.testing.assert_allclose(result.undo(np.ones(4)), [1, -1, 1, 1])
        assert ("the action of the row before" in " ".join(result.reasons)) == is_told


@pytest.fixture(scope="module")
def arm_logs():
    if "TAIL_DIST_LOGS" not in os.environ:
        pytest.skip("TAIL_DIST_LOGS names no folder of logs.")
    return read_recording(Path(os.environ["TAIL_DIST_LOGS"]) / "so101").episodes


@pytest.mark.parametrize(
    ("order", "factors", "commands", "kinds"),
    [
        (range(6), [1] * 6, 1, []),
        pytest.param(range(6), [DEGREES] * 6, 1, ["scale"], marks=slow),
        pytest.param(range(6), [1, 1, -1, 1, 1, 1], 1, ["sign"], marks=slow),
        pytest.param([0, 2, 1, 3, 4, 5], [1] * 6, 1, ["reorder"], marks=slow),
        (range(6), [DEGREES] * 6, DEGREES, ["scale"]),
    ],
)
def test_a_real_arm_with_other_motions_in_the_target(arm_logs, order, factors, commands, kinds):
    def shown(true):
        return (true.reshape(-1, 2, 6)[..., list(order)] * factors).reshape(-1, 12)

    save_episodes("source.npz", arm_logs[:3])
    target = [
        replace(each, observations=shown(each.observations), actions=commands * each.actions)
        for each in arm_logs[3:]
    ]
    save_episodes("target.npz", target)
    options = {"workers": 0, "tracking": False, "progress": False}
    result = tail_dist.adapt(None, "source.npz", "target.npz", **options)
    assert [change["kind"] for change in result.changes] == kinds
    assert result.undo.is_identity == (not kinds)
    true = arm_logs[4]
    np.testing.assert_allclose(result.undo(shown(true.observations)), true.observations, atol=1e-4)
    np.testing.assert_allclose(result.undo.action(true.actions), commands * true.actions, atol=1e-4)
