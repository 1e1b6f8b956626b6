"""A random joint order beside the faults that can hide it."""

import numpy as np
import pytest

import tail_dist
from tail_dist.envs.distortions import truth
from tail_dist.faults import Hypothesis
from tail_dist.faults.joint_order import lacks_pose
from tail_dist.faults.physics import Physics
from tail_dist.faults.slots import Slots
from tail_dist.faults.usual_orders import partial_exchanges
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.identify.repair import inverse_of
from tests.methods.faults.test_naming import named
from tests.pup import GAP, POSE, pup, trot

ORDER = [7, 3, 11, 1, 8, 0, 10, 5, 6, 2, 9, 4]
KNEE = {"kind": "flip_joint", "joint": "front_left_knee"}
NO_POSE = {"kind": "missing_pose", "where": "q"}
NO_POSE_ADDED = {"kind": "missing_pose", "where": "targets"}


def reordered(pose):
    return {"kind": "joint_order", "order": ORDER, "pose": pose}


@pytest.mark.parametrize("pose", ["moves", "stays"])
@pytest.mark.parametrize("others", [[], [KNEE], [NO_POSE], [KNEE, NO_POSE]], ids=len)
def test_the_first_readings_tell_the_drivers_pose_and_a_flip(source, own_run, pose, others):
    run, healthy = own_run(reordered(pose), *others), Hypothesis() + Physics(source.structure)
    clues = Objective(source, source.domain.observations, source.simulator, [run], healthy)
    slots = Slots.likeliest(clues, healthy)
    assert (slots.stays, slots.is_subtracted) == (pose == "stays", NO_POSE not in others)
    flipped = np.flatnonzero(slots.is_flipped[range(12), ORDER])
    assert flipped.tolist() == [ORDER.index(2)] * (KNEE in others)
    if pose == "stays" or NO_POSE in others:
        np.testing.assert_allclose(*np.abs(POSE)[[slots.priors.argmin(axis=1), ORDER]])


@pytest.mark.parametrize("others", [[], [NO_POSE_ADDED], [NO_POSE], [NO_POSE, NO_POSE_ADDED]])
def test_the_first_moves_tell_whether_the_targets_have_the_pose(source, own_run, others):
    run, healthy = own_run(reordered("moves"), *others), Hypothesis() + Physics(source.structure)
    clues = Objective(source, source.domain.observations, source.simulator, [run], healthy)
    assert lacks_pose(Slots.likeliest(clues, healthy)) == (NO_POSE_ADDED in others)


@pytest.mark.parametrize(
    ("pose", "other", "kind"),
    [
        ("moves", NO_POSE, "offset"),
        pytest.param("stays", NO_POSE, "offset", marks=pytest.mark.slow),
        ("moves", NO_POSE_ADDED, "action_offset"),
        ("moves", {"kind": "imu", "axis": "z", "degrees": 90}, "rotation"),
    ],
)
def test_both_are_named_and_undone_exactly(source, own_run, pose, other, kind):
    run = own_run(reordered(pose), other)
    diagnosis, changes = named(source, run)
    assert sorted(change["kind"] for change in changes) == sorted(["reorder", kind])
    found, true = inverse_of(source, diagnosis.hypothesis), truth(pup(reordered(pose), other)).undo
    sensed = source.structure.sensed
    ours, theirs = (undo.transform(run.observations)[:, sensed] for undo in (found, true))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    np.testing.assert_allclose(found.action(run.actions), true.action(run.actions), atol=1e-4)


def test_partial_exchanges_are_runs_of_joints_between_two_legs():
    waist_and_two_legs = (-1, -1, 1, -1, 3)
    found = {tuple(each) for each in partial_exchanges(waist_and_two_legs)}
    assert found == {(0, 3, 2, 1, 4), (0, 1, 4, 3, 2), (0, 3, 4, 1, 2)}


@pytest.mark.slow
def test_trials_settle_an_order_whose_pose_stays_beside_a_flip():
    """One run leaves two of the knees exchanged."""
    options = {"workers": 0, "tracking": False, "progress": False, "target_steps": 2000}
    result = tail_dist.adapt(trot, pup, lambda: pup(GAP, reordered("stays"), KNEE), **options)
    found = {change["kind"]: change for change in result.changes}
    assert result.verdict == "restored" and found.keys() == {"reorder", "sign"}
    assert list(found["reorder"]["order"]) == ORDER and found["sign"]["joint"] == 2
