"""One run of a robot gives one episode, however it was logged."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("mujoco")
pytest.importorskip("rosbags")
pytest.importorskip("h5py")

from tail_dist import adapt
from tail_dist.config import make_config
from tail_dist.envs.distortions import distort
from tail_dist.envs.robot.env import Robot
from tail_dist.episodes import Episode
from tail_dist.episodes.recordings import read_recording
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.episodes.robot_logs import as_bag, as_csv, as_hdf5

ROOT = Path(__file__).parents[2]
PUP = ROOT / "examples/pup/robot.yaml"
LOGS = [as_csv, as_hdf5, as_bag]


def check(log, robot, run):
    config = make_config({"policy": "unused.pt", "source": PUP, "target": log(robot, run)})
    target = make_config(config.as_data()).target  # As a run folder stores it.
    recording = read_recording(target.recording, target.columns)
    [episode] = recording.episodes
    np.testing.assert_allclose(episode.observations, run.observations, atol=1e-6)
    np.testing.assert_allclose(episode.actions, run.actions, atol=1e-12)
    assert not recording.notes


@pytest.mark.parametrize("log", [*LOGS, partial(as_bag, kind="mcap"), partial(as_bag, kind="ros1")])
def test_every_log_gives_the_run(log):
    robot = Robot(PUP)
    actions = np.random.default_rng(0).uniform(-1, 1, (19, 12))
    seen = np.array([robot.reset(seed=0)[0], *(robot.step(action)[0] for action in actions)])
    check(log, robot, Episode(seen, actions))


def test_a_fall_of_h1_with_its_joints_in_another_order(robots_dir):
    robot = Robot(ROOT / "benchmarks/robots/h1.yaml", scene=robots_dir / "h1/scene.xml")
    faulty = distort(robot, [{"kind": "joint_order", "order": "breadth_first"}])
    runner = Runner(lambda: faulty, Role.TARGET)
    policy = load_policy(robots_dir / "h1/policy.pt", runner.observations, runner.actions)
    [fall] = runner.run([EpisodeRequest(Drive(policy), 100, 0)])
    assert fall.terminated and fall.steps >= 15
    for log in LOGS:
        check(log, robot, fall)


@pytest.mark.slow
def test_each_log_of_that_fall_gives_the_same_cause_and_a_repair(robots_dir):
    description, scene = ROOT / "benchmarks/robots/h1.yaml", robots_dir / "h1/scene.xml"
    source = {"id": "tail_dist.envs:Robot-v0", "args": {"description": description, "scene": scene}}
    faults = [{"kind": "gap", "seed": 0}, {"kind": "joint_order", "order": "breadth_first"}]

    def target(count=2):
        return distort(Robot(description, scene=scene), faults[:count])

    runner, file = Runner(target, Role.TARGET), robots_dir / "h1/policy.pt"
    policy = load_policy(file, runner.observations, runner.actions)
    [fall] = runner.run([EpisodeRequest(Drive(policy), 100, 0)])

    def earned(make, undo):
        requests = [EpisodeRequest(Drive(policy, undo), 500, seed) for seed in range(3)]
        return sum(each.rewards.sum() for each in Runner(make, Role.SCORER).run(requests))

    healthy, options = earned(partial(target, 1), None), {"workers": 0, "tracking": False}
    results = [adapt(file, source, log(target().unwrapped, fall), **options) for log in LOGS]
    assert [change["kind"] for change in results[0].changes] == ["reorder"]
    for result in results:
        assert result.changes == results[0].changes
        assert earned(target, result.undo) > 0.95 * healthy
