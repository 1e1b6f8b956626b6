from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.envs.distortions import distort
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.policies.loading import load_policy
from tail_dist.report.scoring import score
from tests.robots import GRID, QUARTER_TURN, TURNED, staircase

LAYOUT = ObservationLayout.vector(2)
STAIRCASE = np.array([((step + 1) // 2, step // 2) for step in range(15)])


def scored(weight, bias=(0, 0), distortions=TURNED["distortions"]):
    undo = UndoMap(AffineMap(weight, np.array(bias)), LAYOUT, LAYOUT)
    policy = load_policy(staircase, LAYOUT, ActionSpec(choices=4))
    return score(
        undo, policy, partial(gym.make, GRID), lambda: distort(gym.make(GRID), distortions)
    )


def test_the_errors_are_those_worked_out_by_hand():
    result = scored(QUARTER_TURN.T, bias=(0.3, -0.4))
    assert (result.adapted, result.naive, result.reference, result.recovery) == (-14, -50, -14, 1)
    assert result.undo_error == pytest.approx(0.25)
    assert result.map_error == pytest.approx(np.sqrt(np.mean(([0.3, 0.4] / STAIRCASE.std(0)) ** 2)))


def test_no_repair_recovers_nothing():
    result = scored(np.eye(2))
    assert result.recovery <= 0
    assert result.undo_error == pytest.approx(2 * np.mean(np.sum(STAIRCASE**2, axis=1)))


def test_where_no_inverse_exists_the_reference_is_the_source():
    result = scored(np.eye(2), distortions=[{"kind": "zero", "channels": [0]}])
    assert (result.reference, result.adapted) == (-14, -50)
