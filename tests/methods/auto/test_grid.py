"""The paper's grid, with a narrow policy: the case that Algorithm 1 cannot solve."""

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.envs.distortions import truth
from tail_dist.envs.grid import CELLS
from tail_dist.episodes import Episode
from tail_dist.episodes.files import save_episodes
from tests.methods.auto.arm import adapt, distorted, mean_return

RIGHT, DOWN = 1, 3


def along_the_edge(cells):
    return np.where(cells[:, 0] < 6.5, RIGHT, DOWN)


def grid(slip=0.0):
    return gym.make("tail_dist.envs:Grid-v0", slip=slip)


def undo_error(result, target):
    return np.sum((result.undo(truth(target()).forward(CELLS)) - CELLS) ** 2, axis=1).mean()


@pytest.mark.parametrize("degrees", [15, 90, 180, 255])
def test_any_rotation_is_undone_over_all_cells(degrees):
    target = distorted({"kind": "rotate", "degrees": degrees}, make=grid)
    result = adapt(along_the_edge, grid, target, target_steps=200)
    assert undo_error(result, target) < 1e-6
    assert (result.verdict, mean_return(result.policy, target)) == ("restored", -14)


def test_slip_and_noise():
    def slippery():
        return grid(0.1)

    specs = {"kind": "rotate", "degrees": 120}, {"kind": "noise", "deviation": 0.1}
    target = distorted(*specs, make=slippery)
    assert undo_error(adapt(along_the_edge, slippery, target, target_steps=1000), target) < 0.05


def test_a_warp():
    warp = {"kind": "warp", "amplitude": 2, "wavelength": 14}
    target = distorted(warp, {"kind": "rotate", "degrees": 45}, make=grid)
    result = adapt(along_the_edge, grid, target, target_steps=1000)
    assert (result.verdict, mean_return(result.policy, target)) == ("restored", -14)


def test_one_path_as_the_only_demonstration(tmp_path):
    actions = np.repeat([RIGHT, DOWN], 7)
    cells = np.array([(x, 0) for x in range(8)] + [(7, y) for y in range(1, 8)], dtype=float)
    save_episodes(tmp_path / "shown.npz", [Episode(cells, actions, terminated=True)] * 10)
    target = distorted({"kind": "rotate", "degrees": 90}, make=grid)
    result = adapt(None, tmp_path / "shown.npz", target, target_steps=1000)
    assert mean_return(result.policy, target) == -14
