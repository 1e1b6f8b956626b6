"""Faults with no inverse, each named from one whole run of a public robot with a reality gap."""

from dataclasses import replace
from functools import cache

import pytest

from benchmarks.robots.faults import is_right, make_faults
from benchmarks.robots.robots import ROBOTS
from tail_dist.config import make_config
from tail_dist.envs.distortions import distort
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
    make, source = opened(robot, robots_dir)
    made = make_faults(fault, make().unwrapped, 1)
    specs = [{"kind": "gap", "seed": 1}, *(each.spec for each in made)]
    runner = Runner(lambda: distort(make(), specs), Role.TARGET, source.problem.policies)
    [run] = runner.run([EpisodeRequest(Drive(0), STEPS, 1)])
    changes = named(source, replace(run, rewards=None))[1]
    assert is_right(changes, made), changes
