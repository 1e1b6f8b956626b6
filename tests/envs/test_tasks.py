import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tail_dist.envs.distortions import distort
from tail_dist.envs.tree import INVERTED_LABELS
from tail_dist.errors import InputError

GRID, TREE = "tail_dist.envs:Grid-v0", "tail_dist.envs:Tree-v0"
LEFT, RIGHT, UP, DOWN = range(4)
OURS = [name for name, spec in gym.registry.items() if "tail_dist" in str(spec.entry_point)]


def test_the_tasks_are_registered():
    assert sorted(OURS) == ["ColourGrid-v0", "Grid-v0", "Robot-v0", "Tree-v0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(set(OURS) - {"Robot-v0"}))
def test_gymnasium_accepts_every_registered_environment(name):
    check_env(gym.make(name).unwrapped)


def test_the_grid_has_walls_and_a_goal_14_steps_away():
    env = gym.make(GRID)
    env.reset(seed=0)
    assert [env.step(action)[0].tolist() for action in (LEFT, UP)] == [[0, 0], [0, 0]]
    steps = [env.step(action) for action in [RIGHT] * 8 + [DOWN] * 7]
    assert steps[6][0].tolist() == steps[7][0].tolist() == [7, 0]
    assert steps[-1][0].tolist() == [7, 7]
    assert [step[2] for step in steps] == [False] * 14 + [True]
    assert {step[1] for step in steps} == {-1}


def test_the_grid_stops_after_50_steps():
    env = gym.make(GRID)
    env.reset(seed=0)
    assert [env.step(LEFT)[3] for _ in range(50)] == [False] * 49 + [True]


def test_a_slip_takes_a_uniformly_random_action():
    env = gym.make(GRID, slip=0.4)
    env.reset(seed=0)
    cells = [env.reset() and tuple(env.step(RIGHT)[0]) for _ in range(2000)]
    shares = [cells.count(cell) / 2000 for cell in [(1, 0), (0, 1), (0, 0)]]
    assert shares == pytest.approx([0.7, 0.1, 0.2], abs=0.03)


@pytest.mark.parametrize("slip", [-0.1, 10, "often", None, [0.1], True, np.nan])
def test_slip_must_be_a_probability(slip):
    with pytest.raises(InputError, match="slip"):
        gym.make(GRID, slip=slip)


@pytest.mark.parametrize("name", [GRID, TREE])
def test_an_action_outside_the_space_is_refused(name):
    env = gym.make(name)
    env.reset()
    with pytest.raises(InputError, match="not -1"):
        env.step(-1)


def test_one_leaf_of_eight_pays():
    env = gym.make(TREE)
    paid = []
    for path in itertools.product([0, 1], repeat=3):
        env.reset()
        steps = [env.step(action) for action in path]
        assert [step[2] for step in steps] == [False, False, True]
        paid.append(sum(step[1] for step in steps))
    assert sorted(paid) == [0] * 7 + [1]


@pytest.mark.parametrize(("specs", "expected"), [((), 1), (INVERTED_LABELS, 0)])
def test_the_papers_rule_wins_until_the_labels_are_inverted(specs, expected):
    env = distort(gym.make(TREE), specs)
    label, _ = env.reset()
    for _ in range(3):
        label, reward, *_ = env.step(1 if label[0] == 0 else 0)
    assert reward == expected
