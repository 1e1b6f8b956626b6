"""Faults named from one run of a public robot with a reality gap."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.robots.cases import Bench, Case
from benchmarks.robots.faults import is_right, make_faults
from benchmarks.robots.robots import ROBOTS
from tail_dist.config import make_config
from tail_dist.envs.distortions import distort
from tail_dist.episodes import Episode
from tail_dist.faults import Hypothesis
from tail_dist.faults.joint_order import JointOrder, lacks_pose
from tail_dist.faults.late_sensors import LateSensors
from tail_dist.faults.physics import Physics
from tail_dist.faults.slots import Slots
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.rehearsal import controls
from tail_dist.methods.verify.verdict import Judge
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.methods.faults.conftest import studied
from tests.methods.faults.test_naming import named

STEPS = 500


@cache
def opened(robot, folder):
    settings = ROBOTS[robot].settings(folder)
    make = make_config(settings).source.maker()
    return make, studied(make, settings["policy"], STEPS)


def runs(make, source, specs, seeds, steps=STEPS):
    runner = Runner(lambda: distort(make(), specs), Role.TARGET, source.problem.policies)
    episodes = runner.run([EpisodeRequest(Drive(0), steps, seed) for seed in seeds])
    return [replace(each, rewards=None) for each in episodes]


def explained(folder, robot, fault, seed, steps):
    make, source = opened(robot, folder)
    made = make_faults(fault, make().unwrapped, seed)
    specs = [{"kind": "gap", "seed": seed}, *(each.spec for each in made)]
    return named(source, *runs(make, source, specs, [seed], steps))[1], made


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "fault"),
    [
        ("h1", "gyro_in_world"),
        ("h1", "xyzw"),
        ("h1", "heavier"),
        ("go1", "gyro_in_world"),
        ("go1", "linvel_in_world"),
        ("go1", "no_linvel"),
        ("go1", "sensors_1_late"),
        ("go1", "actions_1_late"),
        ("go1", "half_stiffness"),
        ("go1", "heavier"),
    ],
)
def test_it_is_named_and_nothing_else_is(robots_dir, robot, fault):
    changes, made = explained(robots_dir, robot, fault, 1, STEPS)
    assert is_right(changes, made), changes


@pytest.mark.parametrize(
    ("robot", "fault", "seed"),
    [
        # Replays of this trot drift, so that by luck an offset or another factor suits them.
        ("go1", "one_action_scale", 2),
        ("go1", "one_action_scale", 19),
        # The replay from the nearest reset lands otherwise than the log does.
        ("go1", "flip_about_pose", 3),
        # The linear model's best order has the hips and ankles of left and right mixed up.
        pytest.param("g1", "random_order", 10, marks=pytest.mark.slow),
        pytest.param("g1", "random_order", 0, marks=pytest.mark.slow),
        # Its arms move little, so their sensors' noise is much of the misfit.
        pytest.param("g1", "tilt", 15, marks=pytest.mark.slow),
    ],
)
def test_a_hundred_steps_give_the_very_fault_and_not_one_like_it(robots_dir, robot, fault, seed):
    changes, made = explained(robots_dir, robot, fault, seed, 100)
    assert is_right(changes, made), changes


@pytest.mark.parametrize("seed", [12, 65])
def test_the_true_order_is_proposed_though_its_replay_falls_as_the_robot_did(robots_dir, seed):
    make, source = opened("go1", robots_dir)
    [made] = make_faults("random_order", make().unwrapped, seed)
    bench = Bench(ROBOTS["go1"].settings(robots_dir), 0, None)
    log = bench.log(bench.target([{"kind": "gap", "seed": seed}, made.spec]), seed)
    run = Episode(log.filter(like="obs").to_numpy(), log.filter(like="action").to_numpy()[:-1])
    healthy = Hypothesis() + Physics(source.structure)
    clues = Objective(source, source.domain.observations, source.simulator, [run], healthy)
    orders = [each.order for h in JointOrder.candidates(clues) for each in h.of_kind(JointOrder)]
    assert any(made.fits({"order": list(order), "in_actions": True}) for order in orders)


@pytest.mark.parametrize("robot", ["go1", "g1"])
def test_joints_that_a_wrong_order_sends_astray_do_not_pass_for_a_missing_pose(robots_dir, robot):
    make, source = opened(robot, robots_dir)
    healthy = Hypothesis() + Physics(source.structure)
    for seed in range(8):
        specs = [each.spec for each in make_faults("three", make().unwrapped, seed)]
        specs = [spec for spec in specs if spec.get("where") != "targets"]
        run = runs(make, source, [{"kind": "gap", "seed": seed}, *specs], [seed], 20)
        clues = Objective(source, source.domain.observations, source.simulator, run, healthy)
        assert not lacks_pose(Slots.likeliest(clues, healthy)), seed


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [3, 29], ids=["one_swap_fails_its_trial", "no_pose_in_the_targets"]
)
def test_a_hidden_order_is_found_in_few_falls(robots_dir, tmp_path, seed):
    row = Case("go1", "three", "live", seed).run(robots_dir, tmp_path, 2, None)
    assert row["right"] and row["recovery"] > 0.95 and row["falls"] <= 2


@pytest.mark.slow
def test_a_gait_that_the_gap_changes_passes_and_one_that_a_late_sensor_changes_does_not(robots_dir):
    make, source = opened("g1", robots_dir)
    gap, late = {"kind": "gap", "seed": 11}, {"kind": "delay", "steps": 1}
    healthy, faulty = (runs(make, source, specs, range(110, 113)) for specs in ([gap], [gap, late]))
    sound = Hypothesis() + Physics(source.structure)
    objective = Objective(source, source.domain.observations, source.simulator, healthy, sound)
    judge, others = Judge(source), cache(controls(source, objective))
    assert judge.behaviour([healthy], False)[1], "it does walk otherwise than in the source"
    assert not judge.behaviour([healthy], False, others)[1]
    assert judge.behaviour([faulty], False, others)[1]


def test_the_noise_of_the_joints_shows_even_in_a_fall(robots_dir):
    make, source = opened("g1", robots_dir)
    structure, specs = source.structure, [{"kind": "gap", "seed": 0}, {"kind": "delay", "steps": 3}]
    late = LateSensors(structure, (*structure.sensed,), 3)
    found = Hypothesis() + Physics(structure) + late
    for fall in runs(make, source, specs, range(3), 50):
        objective = Objective(source, source.domain.observations, source.simulator, [fall], found)
        positions, speeds = objective.sensor_noise(found)[structure.joints.sensors]
        assert positions == pytest.approx(0.002, rel=0.6) and speeds == pytest.approx(0.2, rel=0.6)
