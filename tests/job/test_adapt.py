"""`tail_dist.adapt` from end to end."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

import tail_dist
from tail_dist.envs.distortions import distort
from tail_dist.envs.grid import CELLS, Grid
from tail_dist.episodes.recordings import Recording, write_recording
from tail_dist.errors import InputError
from tail_dist.report.scoring import score
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tail_dist.store.folder import claimed
from tail_dist.store.metrics import read_curves
from tests.robots import GRID, QUARTER_TURN, TURNED, Robot, staircase, stored_episodes

adapt = partial(tail_dist.adapt, target_steps=1000, workers=0, tracking=False, progress=False)


@pytest.fixture
def robot(tmp_path):
    return Robot(tmp_path / "diary")


def steps_to_goal(policy, env):
    observation, _ = env.reset()
    for step in range(1, 51):
        action, _ = policy.predict(observation, deterministic=True)
        observation, _, terminated, _, _ = env.step(action)
        if terminated:
            return step
    return None


def test_a_black_box_is_repaired_and_every_step_is_counted_and_kept(robot):
    result = adapt(staircase, GRID, robot, channel_names=["east", "[bold]$south$"])
    assert result.verdict == "restored"
    assert result.target_steps == robot.steps <= 1000
    assert sum(each.steps for each in stored_episodes(result.location)) == robot.steps
    assert (len(robot.events("open")), len(robot.events("close"))) == (1, 1)
    assert result.score is None
    assert "[bold]$south$" in result.explain()
    np.testing.assert_allclose(result.undo(CELLS @ QUARTER_TURN.T), CELLS, atol=0.05)
    assert tail_dist.load(result.location)(CELLS).tolist() == result.undo(CELLS).tolist()
    assert steps_to_goal(result.policy, robot()) == 14

    folder = Path(result.location)
    assert folder.parent == Path.cwd() / "runs"
    assert json.loads((folder / "result.json").read_text())["seconds"]
    assert read_curves(folder / "metrics.jsonl")["target_return"][-1][1] == -14


def test_the_whole_run_is_the_same_with_0_1_and_2_workers(ray_cluster):
    results = [adapt(staircase, GRID, TURNED, workers=workers) for workers in (0, 1, 2)]
    seen = [
        np.concatenate([each.observations for each in stored_episodes(result.location)])
        for result in results
    ]
    for result, observations in zip(results, seen, strict=True):
        np.testing.assert_array_equal(observations, seen[0])
        np.testing.assert_array_equal(result.undo(CELLS), results[0].undo(CELLS))
        assert (result.score.naive, result.score.adapted, result.score.recovery) == (-50, -14, 1)


@pytest.mark.parametrize("reward_weight", [0, 0.1])
def test_rewards_reach_the_method_only_when_asked_for(robot, monkeypatch, reward_weight):
    def spy(problem, settings):
        (episode,) = problem.target.collect([EpisodeRequest(Drive(), 5, 0)])
        raise LookupError(episode.rewards is not None)

    monkeypatch.setattr("tail_dist.job.adaptation.run_method", spy)
    with pytest.raises(LookupError, match=str(bool(reward_weight))):
        adapt(staircase, GRID, robot, method="tail", tail={"reward_weight": reward_weight})


def test_a_recorded_target_takes_no_steps(robot, tmp_path):
    runner, rng = Runner(robot, Role.TARGET), np.random.default_rng(0)
    episodes = [
        runner.run([EpisodeRequest(Script(rng.choice(4, 50, p=[0.15, 0.35] * 2)), 50, seed)])[0]
        for seed in range(20)
    ]
    write_recording(tmp_path / "log.csv", Recording(episodes, runner.observations, runner.actions))
    result = adapt(staircase, GRID, tmp_path / "log.csv")
    assert result.target_steps == 0
    assert steps_to_goal(result.policy, robot()) == 14


def test_results_reach_a_uri_and_resume_from_it(robot, tmp_path):
    uri = (tmp_path / "bucket" / "run").as_uri()
    robot = Robot(robot.diary, "raise", at_step=60)
    with pytest.raises(InputError, match="cable came out"):
        adapt(staircase, GRID, robot, out=uri)
    assert sum(each.steps for each in stored_episodes(tmp_path / "bucket/run")) == 59
    with pytest.raises(InputError, match="a Python object, and so cannot be compared"):
        adapt(staircase, GRID, robot, out=uri)
    result = adapt(staircase, GRID, robot, out=uri, resume=True)
    assert (result.verdict, result.target_steps) == ("restored", robot.steps)
    np.testing.assert_array_equal(tail_dist.load(uri)(CELLS), result.undo(CELLS))


def test_a_finished_run_is_never_overwritten_and_replays_on_request(robot):
    first = adapt(staircase, GRID, robot, out="run")
    metrics = Path("run/metrics.jsonl").read_text()
    with pytest.raises(InputError, match="already holds a finished run"):
        adapt(staircase, GRID, robot, out="run")
    with pytest.raises(InputError, match="another target"):
        adapt(staircase, GRID, TURNED, out="run", resume=True)
    with pytest.raises(InputError, match="finished run, with another policy"):
        adapt("typo.zip", GRID, robot, out="run", resume=True)
    assert "typo" not in Path("run/config.yaml").read_text()
    again = adapt(staircase, GRID, robot, out="run", resume=True)
    assert first.target_steps < robot.steps == again.target_steps <= first.target_steps + 12
    # Only the closing counts are new.
    assert Path("run/metrics.jsonl").read_text().splitlines()[:-1] == metrics.splitlines()


def turned(degrees, **_):
    return distort(gym.make(GRID), [{"kind": "rotate", "degrees": degrees}])


def test_one_function_with_other_arguments_is_another_target():
    adapt(staircase, GRID, partial(turned, 90), out="run")
    with pytest.raises(InputError, match="another target"):
        adapt(staircase, GRID, partial(turned, 180), out="run", resume=True)


@pytest.mark.parametrize(("method", "cap"), [("auto", 120), ("tail", 1500)])
def test_a_raised_cap_builds_on_the_steps_taken(robot, method, cap):
    first = adapt(staircase, GRID, robot, target_steps=cap, method=method, out="run")
    more = adapt(
        staircase, GRID, robot, target_steps=cap + 400, method=method, out="run", resume=True
    )
    assert robot.steps == more.target_steps <= cap + 400
    if method == "auto":
        assert more.verdict == "restored"
        assert 0 < more.target_steps - first.target_steps <= 12
    else:
        steps = [step for step, _ in read_curves(Path("run/metrics.jsonl"))["wasserstein"]]
        resumed = [step for step in steps if step > first.target_steps]
        paces = dict(read_curves(Path("run/metrics.jsonl"))["wasserstein_floor"])
        assert resumed and len(set(paces.values())) == 1


def test_secrets_are_not_saved_and_infinities_are():
    args = {"degrees": 90, "api_key": "s3cret", "feed": "rtsp://me:s3cret@cam", "limit": np.inf}
    adapt(staircase, GRID, {"python": turned, "args": args}, out="run")
    assert not [file for file in Path("run").rglob("*.*") if b"s3cret" in file.read_bytes()]
    saved = yaml.safe_load(Path("run/config.yaml").read_text())["target"]["args"]
    assert saved == args | {"api_key": "<hidden>", "feed": "<hidden>"}
    with pytest.raises(InputError, match=r"args.api_key may be a secret"):
        adapt(staircase, GRID, {"python": turned, "args": saved})


def test_a_folder_in_use_or_with_the_users_files_is_left_alone(robot, tmp_path):
    with claimed("busy"), pytest.raises(InputError, match="in use by another run"):
        adapt(staircase, GRID, robot, out="busy")
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its config.yaml"):
        adapt(staircase, GRID, robot, out=tmp_path)
    with pytest.raises(InputError, match="Cannot use"):
        adapt(staircase, GRID, robot, out=tmp_path / "config.yaml")
    assert (tmp_path / "config.yaml").read_text() == "mine"
    assert not robot.events("open")


def nan_source():
    return gym.wrappers.TransformObservation(
        gym.make(GRID), lambda x: np.where(x > 5, np.nan, x), None
    )


class OldGrid(Grid):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


def raising_source():
    raise OSError("no licence")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wrokers": 1}, "Did you mean 'workers'"),
        ({"policy": "absent.zip"}, r"absent.zip"),
        ({"policy": __file__}, r"test_adapt.py"),
        ({"source": "CartPol-v1"}, "CartPole"),
        ({"source": "nowhere.at_all:make"}, "Importing nowhere.at_all"),
        ({"source": Grid()}, "Give the function, not the environment"),
        ({"source": "CartPole-v1", "policy": lambda x: [0] * len(x)}, "action spaces do not match"),
        ({"source": nan_source}, r"source's observation at step \d+ is NaN"),
        ({"source": raising_source}, "source environment raised OSError.*no licence"),
        ({"source": Grid, "policy": lambda x: [0] * len(x)}, "never ends"),
        ({"channel_names": ["x"]}, "1 channel names were given for 2"),
        ({"target": {"distortions": [{"kind": "rotat"}]}}, "Distortion 1"),
        ({"source": OldGrid}, "step must return .* old Gym"),
        ({"target_steps": 0}, "target_steps is 0"),
    ],
)
def test_bad_input_is_named_before_any_target_step(robot, changes, message):
    with pytest.raises(InputError, match=message):
        adapt(**{"policy": staircase, "source": GRID, "target": robot} | changes)
    assert robot.steps == 0
    assert len(robot.events("open")) == len(robot.events("close"))
    assert not list(Path().glob("runs/*"))


@pytest.mark.slow
def test_halfcheetah_runs_again_behind_a_dense_black_box(policies_dir, ray_cluster):
    make_source = partial(gym.make, "HalfCheetah-v5")

    def make_target():
        return distort(make_source(), [{"kind": "dense", "seed": 11}])

    result = adapt(
        policies_dir / "sac-HalfCheetah-v3.zip",
        make_source,
        make_target,
        target_steps=5000,
        workers=1,
    )
    assert result.verdict == "restored"
    assert result.target_steps <= 5000
    assert score(result.undo, result.policy.policy, make_source, make_target).recovery >= 0.95
