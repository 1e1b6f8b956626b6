"""Kinds of fault from users' bug reports, on public policies."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation
from platformdirs import user_cache_path

from benchmarks.repair.cells import Cell
from benchmarks.repair.tasks import TASKS, Bench
from tail_dist.envs.distortions import distort, truth
from tail_dist.maps.explain import explain


@pytest.fixture(scope="module")
def bench(policies_dir):
    benches, cache = {}, user_cache_path("tail-dist")

    def of(task):
        if task not in benches:
            benches[task] = Bench.of(TASKS[task], policies_dir, cache)
        return benches[task]

    return of


def repair(bench, *specs):
    """The verdict, the explanation's changes, and a function for the recovery."""

    def target():
        return distort(bench.make_source(), specs)

    outcome, _ = bench.adapt(target, 2500, seed=0)
    changes = explain(outcome.undo, outcome.findings).to_json()["changes"]
    return outcome.verdict, changes, lambda: bench.recovery(target, outcome.undo, episodes=4)


@pytest.mark.slow
def test_a_wiring_that_a_heavier_body_has_bent_is_refined(bench):
    row = Cell("HalfCheetah", "heavier", 1, "auto", 5000).run(bench("HalfCheetah"))
    assert row["verdict"] == "restored" and row["recovery"] > 0.95


@pytest.mark.slow
def test_another_simulators_joint_order(bench):
    order = [3, 0, 4, 1, 5, 2]
    verdict, (change,), recovery = repair(
        bench("HalfCheetah"),
        {"kind": "permute", "order": order, "channels": list(range(2, 8))},
        {"kind": "permute", "order": order, "channels": list(range(11, 17))},
        {"kind": "permute_actions", "order": order},
    )
    assert verdict == "restored" and recovery() > 0.95
    assert (change["order"], change["starts"], change["in_actions"]) == (order, [2, 11], True)


@pytest.mark.slow
def test_a_walkers_legs_are_not_taken_for_each_other(bench):
    """Its mirror image explains the steps nearly as well, but the policy leads with one leg."""
    walker = bench("BipedalWalker")

    def target():
        return distort(walker.make_source(), [{"kind": "joints", "seed": 3}])

    outcome, _ = walker.adapt(target, 5000, seed=3)
    assert list(outcome.undo.action_map.index) == list(truth(target()).undo.action_map.index)


@pytest.mark.slow
def test_quaternion_order(bench):
    roll = {"kind": "permute", "order": [3, 0, 1, 2], "channels": [2, 3, 4, 5]}
    verdict, (change,), _ = repair(bench("HalfCheetah"), roll)
    assert (verdict, change["kind"], change["channels"]) == ("restored", "roll", [2, 3, 4, 5])


@pytest.mark.slow
def test_degrees_for_radians_round_a_midpoint(bench):
    verdict, (change,), _ = repair(
        bench("Hopper"),
        {"kind": "scale", "factor": 57.2958, "channels": [1, 2, 3, 4]},
        {"kind": "offset", "amount": -30, "channels": [1, 2, 3, 4]},
    )
    assert (verdict, change["channels"]) == ("restored", [1, 2, 3, 4])
    assert change["familiar_factor"] == "180/π"
    assert change["offset"] == pytest.approx(-30, abs=0.3)


@pytest.mark.slow
def test_a_recalibration(bench):
    verdict, changes, _ = repair(
        bench("Hopper"),
        {"kind": "sign", "channels": [2]},
        {"kind": "offset", "amount": [np.pi / 2, -np.pi / 2], "channels": [2, 3]},
    )
    found = [(each["channels"], each["factor"], each["familiar_offset"]) for each in changes]
    assert (verdict, found) == ("restored", [([2], -1, "π/2"), ([3], 1, "-π/2")])


def test_metres_a_second_squared_for_a_unit_vector(bench):
    scale = {"kind": "scale", "factor": 9.81, "channels": [0, 1]}
    verdict, (change,), _ = repair(bench("Pendulum"), scale)
    assert (verdict, change["channels"], change["familiar_factor"]) == ("restored", [0, 1], "9.81")


def test_normalisation_left_out(bench):
    hopper = bench("Hopper")
    mean, scale = hopper.states.mean(axis=0), hopper.states.std(axis=0)

    def source():
        env = hopper.make_source()
        return TransformObservation(env, lambda raw: (raw - mean) / scale, env.observation_space)

    def policy(standard):
        return hopper.policy.act(standard * scale + mean)[0]

    outcome, _ = Bench(source, policy, 4, hopper.cache).adapt(hopper.make_source, 2500, seed=0)
    (change,) = explain(outcome.undo, outcome.findings).to_json()["changes"]
    assert (outcome.verdict, change["kind"]) == ("restored", "normalisation")
    np.testing.assert_allclose(change["scales"], scale, rtol=0.03)
    np.testing.assert_allclose((change["means"] - mean) / scale, 0, atol=0.05)


@pytest.fixture(scope="module")
def stacked(bench):
    cartpole = bench("CartPole")

    def source():
        return FlattenObservation(FrameStackObservation(gym.make("CartPole-v1"), 4))

    def policy(history):
        return cartpole.policy.act(history[:, -4:])[0]

    return Bench(source, policy, 4, cartpole.cache)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "words"),
    [
        (np.arange(16).reshape(4, 4).T, "term-major"),
        (np.arange(16).reshape(4, 4)[::-1], "newest first"),
    ],
)
def test_history_in_another_layout(stacked, order, words):
    verdict, (change,), _ = repair(stacked, {"kind": "permute", "order": order.ravel().tolist()})
    assert (verdict, change["kind"]) == ("restored", "history")
    assert words in change["text"]


@pytest.mark.slow
def test_a_landers_mixed_speeds_and_leg_contacts_behind_noise(bench):
    lander = bench("LunarLander")
    deviation = lander.states.std(axis=0)
    specs = (
        {"kind": "noise", "deviation": (0.02 * deviation).tolist()},
        {"kind": "dense", "seed": 10},
    )

    def target():
        return distort(lander.make_source(), specs)

    outcome, _ = lander.adapt(target, 5000, seed=10)
    errors = outcome.undo.transform(truth(target()).forward(lander.states)) - lander.states
    assert (np.sqrt(np.mean(errors**2, axis=0)) < 0.25 * deviation).all()
