"""What few steps leave open: goals, rare events and like joints. And what replays pin down."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from benchmarks.repair.tasks import TASKS, Bench
from tail_dist.envs.distortions import truth
from tail_dist.maps import AffineMap, ChannelMap
from tail_dist.methods.learned.anchors import anchors_of
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.rare import flag_swaps, rare_errors
from tail_dist.methods.learned.solver import Quadratic, solve
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.verdict import Judge
from tests.methods.auto.arm import Arm, TouchingArm, adapt, distorted, reach
from tests.methods.faults.conftest import studied


def channel_map(size, rows=None):
    return Candidate(
        AffineMap(np.eye(size)[rows or slice(None)], np.zeros(size)), np.eye(size) > 0, np.eye(2)
    )


def probes(source, seed, steps=200):
    trials = Trials(Judge(source), None, np.random.default_rng(seed))
    trials.probe(steps)
    return trials.episodes


class HomedArm(Arm):
    """Starts from nearly one pose, as a robot does."""

    def reset(self, **options):
        super().reset(**options)
        self.angles = np.array([0.1, 0.3]) + self.np_random.uniform(-0.002, 0.002, 2)
        return self.observe(), {}


@pytest.fixture(scope="module")
def homed():
    return studied(HomedArm, reach, 60)


def anchored(source, seed):
    """A dense start, and the objectives of noisy probes without and with anchors."""
    rng, start = np.random.default_rng(seed), replace(channel_map(4), free=np.ones((4, 4), bool))
    noisy = [
        replace(each, observations=rng.normal(each.observations, 0.03))
        for each in probes(source, seed)
    ]
    steps, anchors = Transitions.of(noisy, source.actions), anchors_of(source, noisy, start)
    return start, [Objective(source.dynamics, steps, True, each) for each in (None, anchors)]


def test_replays_hold_a_dense_map_better_than_the_model_alone(homed):
    errors, seen = [], homed.usual_states
    for seed in range(4):
        start, objectives = anchored(homed, seed)
        fits = [solve(each, start, 20).candidate.affine for each in objectives]
        errors.append([np.mean((fit(seen) - seen) ** 2) for fit in fits])
    alone, held = np.mean(errors, axis=0)
    assert held < 0.5 * alone


def test_the_gradient_with_anchors_is_that_of_the_loss(homed):
    start, (_, objective) = anchored(homed, 0)
    near = Quadratic(objective, replace(start, affine=AffineMap(1.1 * np.eye(4), np.full(4, 0.05))))
    gradient = near.evaluate(torch.zeros(len(near.hessian), dtype=torch.float64))[1]
    nudges = 3e-4 * torch.eye(len(gradient), dtype=torch.float64)
    slopes = [(near.evaluate(each)[0] - near.evaluate(-each)[0]) / 6e-4 for each in nudges]
    np.testing.assert_allclose(gradient, slopes, atol=0.01 * gradient.abs().max())


def test_a_log_that_starts_on_the_move_has_no_anchors(homed):
    whole = homed.reference[:4]
    late = [
        replace(each, observations=each.observations[9:], actions=each.actions[9:], rewards=None)
        for each in whole
    ]
    assert anchors_of(homed, whole, channel_map(4)) is not None
    assert anchors_of(homed, late, channel_map(4)) is None


def test_a_rare_channel_with_a_chance_partner_is_in_doubt():
    source = studied(TouchingArm, reach, 60)
    steps = Transitions.of(probes(source, 0, 1000), source.actions)
    shuffled = steps.after.copy()
    shuffled[:, 6] = np.roll(shuffled[:, 6], 137)
    right, wrong = (
        rare_errors(Objective(source.dynamics, each), channel_map(8))[6]
        for each in (steps, replace(steps, after=shuffled))
    )
    assert 0 < right < 0.2 < wrong


def test_flags_that_only_switch_together_are_not_told_apart():
    source = studied(TouchingArm, reach, 60)
    steps = Transitions.of(probes(source, 0, 1000), source.actions)
    assert not list(flag_swaps(Objective(source.dynamics, steps), channel_map(8)))
    is_raised = steps.after[:, 4:6] != source.dynamics.rest.numpy()[4:6]
    together = steps.take(is_raised[:, 0] == is_raised[:, 1])
    (swap,) = flag_swaps(Objective(source.dynamics, together), channel_map(8))
    np.testing.assert_allclose(swap(together.after), together.after)
    apart = steps.after[is_raised[:, 0] != is_raised[:, 1]]
    np.testing.assert_allclose(swap(apart)[:, 4:6], 1 - apart[:, 4:6])


def rewired(policies_dir, task, seed):
    bench = Bench.of(TASKS[task], policies_dir, None)
    target = distorted({"kind": "wiring", "seed": seed}, make=bench.make_source)
    outcome, cost = bench.adapt(target, 2000, seed)
    return outcome, truth(target()).undo.transform.as_affine(), 2000 - cost["target_steps"]


def test_legs_that_first_land_together_are_tried_until_they_are_told_apart(policies_dir):
    """Whether one lands first within the cap turns on rounding, which differs between CPUs."""
    outcome, right, steps_left = rewired(policies_dir, "LunarLander", 17)
    found, true = outcome.undo.transform.index.tolist(), right.weight.nonzero()[1].tolist()
    if outcome.findings.undetermined:
        assert outcome.findings.undetermined == (6, 7)
        assert steps_left < 400  # Too few for another landing.
        assert (found[:6], set(found[6:])) == (true[:6], set(true[6:]))
    else:
        assert found == true


@pytest.mark.slow
def test_a_policy_that_often_falls_anyway_is_not_said_to_need_a_silent_channel(policies_dir):
    outcome, *_ = rewired(policies_dir, "BipedalWalker", 1)
    assert (outcome.verdict, outcome.findings.undetermined) == ("restored", (23,))


def reacher_policy(batch):
    """The Jacobian's transpose."""
    angles = np.arctan2(batch[:, 2:4], batch[:, :2]).cumsum(axis=1)
    links = np.stack([-np.sin(angles), np.cos(angles)], axis=-1) * [[0.1], [0.11]]
    pulls = (links[:, ::-1].cumsum(axis=1)[:, ::-1] * batch[:, None, 8:10]).sum(axis=-1)
    return np.clip(-12 * pulls - 0.02 * batch[:, 6:8], -1, 1)


def reacher():
    return gym.make("Reacher-v5")


def test_a_goal_behind_a_mix_is_not_vouched_for():
    """Mirrored together with the distance to it, it gives steps that look just the same."""
    target = distorted({"kind": "dense", "seed": 11}, make=reacher)
    result = adapt(reacher_policy, reacher, target, target_steps=2500)
    assert result.verdict == "partial"
    assert "did not determine channels 4-5 and 8-9" in result.explain()


def test_exchanged_motors_of_like_joints_are_not_taken_for_a_mix():
    target = distorted({"kind": "joints", "seed": 11}, make=reacher)
    undo, right = adapt(reacher_policy, reacher, target).undo, truth(target()).undo
    assert isinstance(undo.transform, ChannelMap)
    assert undo.action_map.index.tolist() == right.action_map.index.tolist() == [1, 0]
    assert undo.transform.index.tolist() == right.transform.as_affine().weight.nonzero()[1].tolist()


@pytest.mark.parametrize(
    ("limit", "is_found"),
    [({}, True), ({"max_falls": 5}, False), ({"auto": {"probes": {"length": 20}}}, False)],
)
def test_one_long_probe_finds_a_contact_unless_the_user_limits_it(policies_dir, limit, is_found):
    """The lander's own policy takes longer to reach the ground than the cap allows."""
    target = distorted({"kind": "wiring", "seed": 11}, make=lambda: gym.make("LunarLander-v3"))
    policy = policies_dir / "ppo-LunarLander-v2.zip"
    result = adapt(policy, "LunarLander-v3", target, target_steps=250, seed=11, **limit)
    assert result.undo.transform.scale[6:].any() == is_found
