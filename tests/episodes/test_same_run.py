"""One run of a robot gives one episode, however it was logged."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

for library in ("mujoco", "rosbags", "h5py"):
    pytest.importorskip(library)

from tail_dist.config import make_config  # noqa: E402
from tail_dist.envs.robot.env import Robot  # noqa: E402
from tail_dist.episodes import Episode  # noqa: E402
from tail_dist.episodes.recordings import read_recording  # noqa: E402
from tests.episodes.robot_logs import as_bag, as_csv, as_hdf5  # noqa: E402

PUP = Path(__file__).parents[2] / "examples/pup/robot.yaml"


@pytest.mark.parametrize(
    "log", [as_csv, as_hdf5, as_bag, partial(as_bag, kind="mcap"), partial(as_bag, kind="ros1")]
)
def test_every_log_gives_the_run(log):
    robot = Robot(PUP)
    actions = np.random.default_rng(0).uniform(-1, 1, (19, 12))
    seen = np.array([robot.reset(seed=0)[0], *(robot.step(action)[0] for action in actions)])
    config = make_config(
        {"policy": "unused.pt", "source": PUP, "target": log(robot, Episode(seen, actions))}
    )
    target = make_config(config.as_data()).target  # As a run folder stores it.
    recording = read_recording(target.recording, target.columns)
    [episode] = recording.episodes
    np.testing.assert_allclose(episode.observations, seen, atol=1e-6)
    np.testing.assert_allclose(episode.actions, actions, atol=1e-12)
    assert not recording.notes
