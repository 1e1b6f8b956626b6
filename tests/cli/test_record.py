from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.cli.record import record
from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.recordings import read_recording, write_probes
from tail_dist.errors import InputError
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.maps.storage import save_map

LOG = Path("log.csv")


def test_random_actions_obey_the_dynamics_and_the_step_count():
    record("CartPole-v1", LOG, steps=100, seed=0)
    recording = read_recording(LOG)
    assert recording.steps == 100 and recording.episodes[0].terminated
    env = gym.make("CartPole-v1").unwrapped
    episode = recording.episodes[1]
    env.state = episode.observations[0]
    replayed = [env.step(action)[0] for action in episode.actions[:5].tolist()]
    np.testing.assert_allclose(replayed, episode.observations[1:6], atol=1e-5)


def test_a_seed_repeats_a_recording_and_no_seed_does_not():
    for name, seed in {"a": 1, "b": 1, "c": None, "d": None}.items():
        record("Pendulum-v1", Path(f"{name}.csv"), steps=5, seed=seed)
    a, b, c, d = (Path(f"{name}.csv").read_bytes() for name in "abcd")
    assert a == b and c != d


def test_a_policy_with_noise_in_a_configs_target():
    """The policy gives ±1 in the source, of a declared ±2, and 0 in the target."""
    Path("still_policy.py").write_text(
        "def act(seen):\n    return "
        "(seen[:, :1] ** 2 + seen[:, 1:2] ** 2 < 2) * (2.0 * (seen[:, 2:] > 0) - 1)\n"
    )
    Path("run.yaml").write_text(
        "policy: still_policy.py:act\nsource: Pendulum-v1\nchannel_names: [x, y, spin]\n"
        "target: {distortions: [{kind: scale, factor: 10}]}\n"
    )
    record("run.yaml", LOG, steps=400, policy="still_policy.py:act", noise=0.1, seed=0)
    recording = read_recording(LOG)
    assert recording.observations.names == ("x", "y", "spin")
    assert np.hypot(*recording.episodes[0].observations[0, :2]) == pytest.approx(10)
    assert np.std([each.actions for each in recording.episodes]) == pytest.approx(0.1, rel=0.15)
    record("run.yaml", Path("source.npz"), steps=1, source=True)
    seen = read_recording("source.npz").episodes[0].observations
    assert np.hypot(*seen[0, :2]) == pytest.approx(1)


def test_a_policy_behind_a_map_logs_what_the_target_showed():
    Path("echo_policy.py").write_text("def act(seen):\n    return seen[:, :1]\n")
    layout = ObservationLayout.vector(3)
    save_map(UndoMap(AffineMap(-0.5 * np.eye(3), np.zeros(3)), layout, layout), Path("map"))
    record("Pendulum-v1", LOG, steps=9, policy="echo_policy.py:act", saved_map="map", noise=0)
    (episode,) = read_recording(LOG).episodes
    np.testing.assert_allclose(np.hypot(*episode.observations[:, :2].T), 1, rtol=1e-5)
    np.testing.assert_allclose(episode.actions, -0.5 * episode.observations[:-1, :1], rtol=1e-5)
    with pytest.raises(InputError, match="takes 3 channels, but the environment gives 4"):
        record("CartPole-v1", Path("other.csv"), policy="echo_policy.py:act", saved_map="map")


def test_a_probe_file_is_played_as_written():
    sequences = [np.array([[0.5], [-2.0]]), np.ones((3, 1))]
    write_probes("probes.csv", sequences)
    record("Pendulum-v1", LOG, probes=Path("probes.csv"))
    np.testing.assert_equal([each.actions for each in read_recording(LOG).episodes], sequences)


def test_the_steps_before_a_fault_are_kept():
    Path("frail_robot.py").write_text(
        "import gymnasium as gym\n"
        "def make():\n"
        "    left = iter([1.0] * 7)\n"
        "    return gym.wrappers.TransformReward(gym.make('Pendulum-v1'), lambda _: next(left))\n"
    )
    with pytest.raises(InputError, match="at step 3"):
        record("frail_robot.py:make", LOG, episode_steps=5)
    assert [episode.steps for episode in read_recording(LOG).episodes] == [5, 2]


@pytest.mark.parametrize(
    ("out", "message"),
    [("log.csv", "never overwritten"), ("log.xlsx", "which format"), ("log.csv/a.csv", "folder")],
)
def test_a_bad_destination_is_refused_before_the_environment_opens(out, message):
    LOG.write_text("precious")
    with pytest.raises(InputError, match=message):
        record("Missing-v0", Path(out))
    assert LOG.read_text() == "precious"
