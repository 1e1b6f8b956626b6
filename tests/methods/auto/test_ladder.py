"""`auto` finds the right map, in the simplest family, whatever the observations look like."""

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.envs.distortions import truth
from tail_dist.maps import AffineMap, ChannelMap, NeuralMap
from tests.methods.auto.arm import (
    Arm,
    TouchingArm,
    adapt,
    box,
    distorted,
    mean_return,
    reach,
    shown_as,
    states,
    worst_error,
)


@pytest.mark.parametrize("make", [Arm, TouchingArm])
def test_a_healthy_target_is_unchanged_and_gets_the_identity(make):
    result = adapt(reach, make, make)
    assert result.verdict == "unchanged"
    assert np.array_equal(result.undo(states(make)), states(make))
    assert result.target_steps < 2000


def test_channels_that_are_fine_stay_exactly_untouched():
    target = distorted({"kind": "scale", "factor": 57.3, "channels": [1]})
    undo = adapt(reach, Arm, target).undo
    assert undo.transform.untouched.tolist() == [True, False, True, True]
    assert 1 / undo.transform.scale[1] == pytest.approx(57.3, rel=0.01)


def test_a_turn_of_two_channels_leaves_the_others_alone():
    target = distorted({"kind": "rotate", "degrees": 40, "channels": [2, 3]})
    result = adapt(reach, Arm, target)
    assert np.array_equal(result.undo.transform.weight[:2], np.eye(4)[:2])
    assert not result.undo.transform.weight[2:, :2].any()
    assert worst_error(result, target) < 0.02


@pytest.mark.parametrize("make", [Arm, TouchingArm])
@pytest.mark.parametrize(("kind", "family"), [("wiring", ChannelMap), ("dense", AffineMap)])
def test_wiring_and_mixing_are_undone(make, kind, family):
    target = distorted({"kind": kind, "seed": 1}, make=make)
    result = adapt(reach, make, target, seed=1)
    assert (result.verdict, type(result.undo.transform)) == ("restored", family)
    assert worst_error(result, target, make) < 0.06


def test_sensor_noise_does_not_bend_the_wiring():
    target = distorted({"kind": "noise", "deviation": 0.01}, {"kind": "wiring", "seed": 2})
    result = adapt(reach, Arm, target)
    found, right = (each.transform.as_affine() for each in (result.undo, truth(target()).undo))
    np.testing.assert_allclose(found.weight, right.weight, rtol=0.04)
    assert result.verdict == "restored"


def test_a_bent_sensor_gets_a_network():
    def bend(observation):
        return np.concatenate([np.sinh(3 * observation[:2]), observation[2:]])

    result = adapt(reach, Arm, shown_as(bend, box(4)))
    assert isinstance(result.undo.transform, NeuralMap)
    assert np.abs(result.undo(np.array([bend(each) for each in states()])) - states()).mean() < 0.03


def test_extra_and_duplicated_channels_are_ignored():
    rng = np.random.default_rng(0)

    def widen(observation):
        return np.array([rng.normal(), *observation[::-1], observation[0], 7.0])

    result = adapt(reach, Arm, shown_as(widen, box(7)))
    assert result.verdict == "restored"
    assert np.array_equal(result.undo(np.array([widen(each) for each in states()])), states())


def test_dict_observations_on_both_sides():
    def split(observation, unit=1.0):
        return {"angles": unit * observation[:2], "speeds": observation[2:]}

    def policy(batch):
        return reach(np.hstack([batch["angles"], batch["speeds"]]))

    space = gym.spaces.Dict(angles=box(2), speeds=box(2))
    result = adapt(policy, shown_as(split, space), shown_as(lambda o: split(o, 57.3), space))
    undone = result.undo(split(np.array([0.5, -0.2, 1.0, 2.0]), 57.3))
    np.testing.assert_allclose(undone["angles"], [0.5, -0.2], atol=0.01)
    assert undone["speeds"].tolist() == [1.0, 2.0]
    assert "angles" in result.explain() and "speeds" not in result.explain()


@pytest.mark.parametrize("kind", ["wiring", "dense"])
def test_swapped_and_negated_actions_are_found_and_applied(kind):
    actions = {"kind": "permute_actions", "order": [1, 0], "negate": [0]}
    target = distorted(actions, {"kind": kind, "seed": 3})
    result = adapt(reach, Arm, target)
    action = np.array([0.25, -0.5])
    assert np.array_equal(result.undo.action(action), truth(target()).undo.action(action))
    healthy = mean_return(adapt(reach, Arm, Arm).policy, Arm)
    assert mean_return(result.policy, target) == pytest.approx(healthy, rel=0.05)


def test_weaker_motors_are_not_blamed_on_the_sensors():
    assert adapt(reach, Arm, lambda: Arm(strength=0.93)).undo.is_identity
