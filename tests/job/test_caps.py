"""The cap on falls, and the user's approval of each episode."""

import io
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import tail_dist
from tail_dist.config import read_config
from tail_dist.errors import InputError
from tests.robots import GRID, Robot, staircase

adapt = partial(tail_dist.adapt, workers=0, tracking=False, progress=False, out="run")


class Falling(gym.Wrapper):
    """The grid, in which every episode ends in a fall at its ninth step."""

    def __init__(self, diary):
        super().__init__(gym.make(GRID))
        self.diary = Robot(diary)

    def reset(self, **arguments):
        self.diary.write("reset")
        self.left = 9
        return super().reset(**arguments)

    def step(self, action):
        self.diary.write("step")
        seen, reward, _, *rest = super().step(action)
        self.left -= 1
        if not self.left:
            self.diary.write("fall")
        return seen, reward, not self.left, *rest


@pytest.fixture
def robot(tmp_path):
    return Robot(tmp_path / "diary")


def counts(robot):
    return tuple(len(robot.events(kind)) for kind in ("step", "reset", "fall"))


@pytest.mark.parametrize(
    ("method", "workers"),
    [
        ("auto", 0),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [("auto", 2), ("tail", 0)]),
    ],
)
def test_falls_are_capped_and_counted_across_resumes(request, robot, method, workers):
    if workers:
        request.getfixturevalue("ray_cluster")
    run = partial(adapt, staircase, GRID, partial(Falling, robot.diary), method=method, resume=True)
    result = run(max_falls=3, workers=workers)
    assert (result.target_steps, result.resets, result.falls) == counts(robot)
    assert (result.falls, result.is_success) == (3, False)
    assert "max_falls=3" in result.reasons[-1]
    with pytest.raises(InputError, match="Raise max_falls above 3"):
        run(max_falls=3)
    result = run(max_falls=4)
    assert (result.target_steps, result.resets, result.falls) == counts(robot)
    assert result.falls == 4


def test_each_episode_waits_for_approval_and_a_no_ends_them(robot):
    asked = []

    def approve(proposal):
        assert tuple(proposal.spent) == counts(robot)
        asked.append(proposal)
        return len(asked) <= 2

    result = adapt(staircase, GRID, partial(Falling, robot.diary), approve=approve)
    assert (len(asked), result.resets, len(robot.events("reset"))) == (3, 2, 2)
    assert not result.is_success and "declined" in result.reasons[-1]
    assert all(
        np.shape(each.actions) == (each.max_steps,) for each in asked if each.kind == "probe"
    )
    assert read_config("run/config.yaml").approve is True


def test_the_terminal_asks_until_all_is_approved(robot, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    with pytest.raises(InputError, match="nobody answers"):
        adapt(staircase, GRID, robot, approve=True)
    assert robot.steps == 0
    monkeypatch.setattr("sys.stdin", io.StringIO("Y\n\nmaybe\nall\n"))
    capsys.readouterr()
    assert adapt(staircase, GRID, robot, approve=True).verdict == "restored"
    assert capsys.readouterr().err.count("Run it? [yes/no/all]") == 4
