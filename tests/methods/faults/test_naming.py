"""From one run of the example robot to its causes. The faults are made by the robot's driver."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.optimize import least_squares

from tail_dist.envs.distortions import distort, truth
from tail_dist.faults import Hypothesis
from tail_dist.faults.action_scale import ActionScale
from tail_dist.faults.joint_order import JointOrder
from tail_dist.faults.physics import Physics
from tail_dist.faults.units import Unit
from tail_dist.faults.usual_orders import usual_orders
from tail_dist.maps import Echo
from tail_dist.methods.agreement import aligned, drove
from tail_dist.methods.identify.candidates import shortlist
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.repair import inverse_of
from tail_dist.methods.identify.search import diagnose
from tail_dist.methods.identify.solver import STEPS, Fit, solve
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.pup import GAP, POSE, pup

slow = pytest.mark.slow


def named(source, run):
    diagnosis = diagnose(source, source.simulator, [run])
    faults = diagnosis.hypothesis.named
    changes = [change for fault in faults for change in fault.describe(diagnosis.objective)]
    return diagnosis, [change.to_json() for change in changes]


def test_the_structure_is_that_of_the_robots_description(source):
    structure, terms = source.structure, pup().unwrapped.terms
    joints = structure.joints
    assert (joints.positions == terms["q"]).all() and (joints.speeds == terms["dq"]).all()
    assert {name: list(own) for name, own in structure.vectors.items()} == {
        name: list(terms[name]) for name in ("gyro", "gravity")
    }
    assert structure.echoes == [Echo(at, action) for action, at in enumerate(terms["last_action"])]
    assert set(structure.sensed) == {*terms["gyro"], *terms["gravity"], *terms["q"], *terms["dq"]}
    np.testing.assert_allclose([joints.pose, joints.reach], [POSE, [0.25] * 12], atol=1e-4)
    assert joints.tree == tuple(-1 if at % 3 == 0 else at - 1 for at in range(12))
    # The gyro is shown at a quarter, fifty times a second.
    assert structure.turn == pytest.approx(4 / 50, rel=0.1)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ({"kind": "joint_order", "order": "breadth_first"}, "reorder"),
        ({"kind": "joint_order", "seed": 2}, "reorder"),
        ({"kind": "imu", "axis": "x", "degrees": 180}, "rotation"),
        ({"kind": "flip_joint", "joint": "front_left_knee"}, "sign"),
        ({"kind": "action_scale", "factor": 2}, "action_scale"),
        pytest.param({"kind": "missing_pose", "where": "targets"}, "action_offset", marks=slow),
        pytest.param({"kind": "missing_pose", "where": "q"}, "offset", marks=slow),
    ],
)
def test_one_run_gives_the_cause_and_its_exact_inverse(source, own_run, spec, kind):
    run = own_run(spec)
    diagnosis, changes = named(source, run)
    assert [change["kind"] for change in changes] == [kind]
    found, true = inverse_of(source, diagnosis.hypothesis), truth(pup(spec)).undo
    sensed = source.structure.sensed
    ours, theirs = (undo.transform(run.observations)[:, sensed] for undo in (found, true))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    np.testing.assert_allclose(found.action(run.actions), true.action(run.actions), atol=1e-4)


@slow
def test_an_unusual_order_from_one_run_is_only_a_guess(source, own_run):
    diagnosis, changes = named(source, own_run({"kind": "joint_order", "seed": 1, "pose": "stays"}))
    assert [change["kind"] for change in changes] == ["reorder"]
    assert not diagnosis.is_established


def test_a_reality_gap_is_no_fault(source, own_run):
    diagnosis, changes = named(source, own_run())
    assert not changes and diagnosis.is_explained
    assert inverse_of(source, diagnosis.hypothesis).is_identity


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"kind": "stiffness", "factor": 0.5}, {"kind": "physics"}),
        (
            {"kind": "delay", "steps": 2, "channels": ["gyro", "gravity", "q", "dq"]},
            {"kind": "delay", "steps": 2},
        ),
        ({"kind": "delay", "steps": 1}, {"kind": "delay", "steps": 1, "side": "sensors"}),
        pytest.param(
            {"kind": "delay_actions", "steps": 1},
            {"kind": "delay", "steps": 1, "side": "actions"},
            marks=slow,
        ),
        pytest.param(
            {"kind": "delay", "steps": 3, "channels": ["gyro", "gravity"]},
            {"kind": "delay", "steps": 3, "channels": [0, 1, 2, 3, 4, 5]},
            marks=slow,
        ),
        (
            {"kind": "difference", "channels": "dq", "positions": "q", "period": 0.02 / 0.05},
            {"kind": "filter", "differenced": True},
        ),
        pytest.param({"kind": "quaternion"}, {"kind": "frame", "read_as": "xyzw"}, marks=slow),
        pytest.param({"kind": "zero", "channels": ["gyro"]}, {"kind": "dead"}, marks=slow),
    ],
)
def test_what_has_no_inverse_is_named_and_no_sensor_is_blamed(source, own_run, spec, expected):
    (change,) = named(source, own_run(spec))[1]
    assert expected.items() <= change.items()


def test_the_solver_ends_where_scipy_does(source, own_run):
    structure, run = source.structure, own_run({"kind": "scale", "factor": 3.3, "channels": ["q"]})
    start = Hypothesis() + Physics(structure)
    objective = Objective(source, structure.observations, source.simulator, [run], start)
    guess = Unit(structure, ("joint positions",), 2.0)
    [solution] = solve(objective, [Fit(start + guess, [guess])], 20)
    (fitted,) = solution.hypothesis.of_kind(Unit)
    assert solution.has_converged and fitted.factor == pytest.approx(3.3, rel=0.1)

    def expected(numbers):
        return objective.predictions([start + guess.with_numbers(numbers)], range(1), STEPS)[0]

    likelihood = objective.likelihood
    roots = np.sqrt(objective.counted * likelihood.weights(expected(fitted.numbers)))
    best = least_squares(
        lambda x: (roots * likelihood.residuals(expected(x))).ravel(), guess.numbers
    )
    np.testing.assert_allclose(fitted.numbers, best.x, atol=0.7)
    assert solution.loss < objective.losses([start + guess], STEPS).sum() - 20


@pytest.mark.parametrize(
    "order",
    [
        (0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11),
        (3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8),
        # Two legs of 4, a waist of 1, and two arms of 2 that hang from it.
        (0, 4, 8, 1, 5, 9, 11, 2, 6, 10, 12, 3, 7),
    ],
)
def test_the_usual_orders_hold_each_and_its_inverse(order):
    assert {order, tuple(np.argsort(order).tolist())} <= set(usual_orders(len(order)))


def test_actions_that_are_logged_a_row_late_are_moved_back_and_told(source, own_run):
    run = own_run()
    assert aligned(source, [run]) == ([run], [])
    late = replace(run, actions=np.vstack([0 * run.actions[:1], run.actions[:-1]]))
    (moved,), (note,) = aligned(source, [late])
    assert np.array_equal(moved.actions, run.actions[:-1]) and "the row before" in note


def test_another_policys_log_is_noticed(source, own_run):
    run, bare = own_run(), source.undo_map(source.identity)
    assert drove(source, bare, [run])
    assert not drove(source, bare, [replace(run, actions=run.actions[:, ::-1])])


def test_a_bodys_own_tree_gives_the_orders_that_no_common_body_has():
    # A head of two joints, then the arms, then a waist that carries the legs.
    tree = (-1, 0, -1, 2, -1, 4, -1, 6, 7, 8, 6, 10, 11)
    breadth_first = (0, 2, 4, 6, 1, 3, 5, 7, 10, 8, 11, 9, 12)
    left_for_right = (0, 1, 4, 5, 2, 3, 6, 10, 11, 12, 7, 8, 9)
    assert not {breadth_first, left_for_right} & set(usual_orders(13))
    orders = usual_orders(13, tree)
    assert "breadth-first, not" in orders[breadth_first] and "exchanged" in orders[left_for_right]


def test_a_robot_at_another_control_rate_is_explained(source):
    def make():
        return distort(pup(control_rate=25), [GAP])

    runner = Runner(make, Role.TARGET, source.problem.policies)
    diagnosis, changes = named(source, runner.run([EpisodeRequest(Drive(0), 50, 0)])[0])
    assert [(each["kind"], each["factor"]) for each in changes] == [("rate", 0.5)]
    assert diagnosis.is_explained


def test_a_near_miss_of_a_usual_order_yields_to_that_order(source):
    breadth_first = (0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11)
    near, far = (3, 0, *breadth_first[2:]), (5, 0, 9, 2, 11, 7, 1, 3, 10, 4, 8, 6)
    usual, near, far = (JointOrder(source.structure, each) for each in (breadth_first, near, far))
    assert usual in near.simpler(Hypothesis()) and not far.simpler(Hypothesis())
    assert usual.price < far.price < near.price


def test_a_search_that_has_explained_all_replays_no_further_fault(source):
    """Of a target with no reality gap, whose gyro is in degrees."""
    gyro = source.structure.vectors["gyro"].tolist()
    make = partial(pup, {"kind": "scale", "factor": 180 / np.pi, "channels": gyro})
    run = Runner(make, Role.TARGET, source.problem.policies).run([EpisodeRequest(Drive(0), 50, 0)])
    found = diagnose(source, source.simulator, run).objective
    assert [type(fault) for fault in found.hypothesis.named] == [Unit]
    for objective, is_open in ((found, False), (found.at(found.hypothesis - Unit), True)):
        kept = shortlist(objective, [ActionScale])
        assert any(each.acting.named for each in kept) == is_open
