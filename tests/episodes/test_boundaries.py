"""Where a table's episodes begin and end."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode

from tail_dist.episodes.recordings import ColumnSettings, read_recording
from tail_dist.errors import InputError

RUN = np.arange(15) * 0.02
FIVE_RUNS = (45 * np.arange(5)[:, None] + RUN).ravel()


def read(settings=None, suffix="csv", **columns):
    table = pd.DataFrame(columns)
    table = table.assign(obs=np.arange(len(table)), action=np.arange(len(table)) + 0.5)
    getattr(table, f"to_{suffix}")(f"log.{suffix}", index=False)
    return read_recording(f"log.{suffix}", settings)


def starts(recording):
    return [int(each.observations[0, 0]) for each in recording.episodes]


@pytest.mark.parametrize(
    "time",
    [
        {"time": RUN},
        {"t": RUN + 1.7e9},
        {"Time (ms)": 1000 * RUN},
        {"%time": 1_700_000_000_000_000_000 + 20_000_000 * np.arange(15)},
        {"timestamp": pd.date_range("2024-05-31", periods=15, freq="20ms", tz="CET")},
        {"time": [f"14:00:{second:06.3f}" for second in RUN]},
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_one_failed_run_needs_only_its_times(time, suffix):
    recording = read(suffix=suffix, **time)
    assert [each.steps for each in recording.episodes] == [14] and not recording.notes
    assert recording.period == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"time": FIVE_RUNS}, ColumnSettings(episode=None)),
        ({"time": FIVE_RUNS, "done": 0}, None),
        ({"time": FIVE_RUNS, "episode": 0}, None),
        ({"time": FIVE_RUNS, "step": range(75)}, None),
        ({"time": np.tile(RUN, 5)}, None),
        ({"clock": 1e6 * FIVE_RUNS}, ColumnSettings(time="clock")),
        ({"step": np.tile(range(15), 5)}, None),
        ({"step": np.tile(range(15), 5), "episode": "monday"}, None),
        ({"step": np.rint(50 * FIVE_RUNS), "episode": 0}, None),
    ],
)
def test_five_runs_are_five_episodes(columns, settings):
    assert starts(read(settings, **columns)) == [0, 15, 30, 45, 60]


def test_a_lost_row_ends_the_episode_and_a_late_one_does_not():
    for seed in range(5):
        times = 0.02 * (np.arange(200) + np.random.default_rng(seed).uniform(-0.08, 0.08, 200))
        times[50] += 0.0165
        recording = read(time=np.delete(times, 120))
        assert starts(recording) == [0, 120]
        assert "1 break in the time or the steps, first at row 122" in recording.notes[0]


@pytest.mark.parametrize(
    "time", [np.random.default_rng(0).random(30), np.arange(30) // 10, ["May"] * 30, [0] * 30]
)
def test_a_column_that_is_no_clock_cuts_nothing(time):
    assert starts(read(time=time, episode=np.arange(30) // 15)) == [0, 15]
    with pytest.raises(InputError, match=r"'time' (does not rise|holds 'May')"):
        read(time=time)


@pytest.mark.parametrize("cell", ["Total", "inf"])
def test_a_row_with_no_time_is_named(cell):
    with pytest.raises(InputError, match=f"row 17, column 'time' holds '{cell}'"):
        read(time=[*RUN, cell])


def test_rows_out_of_order_are_not_read_as_they_stand():
    with pytest.raises(InputError, match="row 4, the steps go back"):
        read(step=[0, 3, 2, 1])
    with pytest.raises(InputError, match="Sort the rows by time"):
        read(time=RUN[::-1], episode=0)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("left_out", [[], ["episode"], ["episode", "reward"]])
def test_no_step_of_a_vector_environment_s_log_crosses_a_reset(mode, task, left_out):
    envs = gym.vector.SyncVectorEnv([lambda: gym.make(task, 25)], autoreset_mode=mode)
    envs.action_space.seed(0)
    seen, rows, label, true_starts = envs.reset(seed=0)[0], [], 0, []
    fresh, ended = True, False
    for _ in range(160):
        true_starts += [seen[0].tolist()] * bool(fresh)
        action = envs.action_space.sample()
        after, [reward], [terminated], [truncated], _ = envs.step(action)
        rows.append([label, seen[0].tolist(), action.item(), reward, terminated, truncated])
        fresh = ended if mode is AutoresetMode.NEXT_STEP else terminated or truncated
        seen, ended = after, terminated or truncated
        label += ended
    names = ["episode", "obs", "action", "reward", "terminated", "truncated"]
    pd.DataFrame(rows, columns=names).drop(columns=left_out).to_parquet("log.parquet")
    episodes = read_recording("log.parquet").episodes
    assert [each.observations[0].tolist() for each in episodes] == true_starts[: len(episodes)]
    assert len(episodes) > 5 and all(each.ended for each in episodes[:-1])
    assert max(each.steps for each in episodes) == 24 + (mode is AutoresetMode.NEXT_STEP)


def test_a_jolt_after_each_reset_is_no_autoreset():
    rng = np.random.default_rng(0)
    path = np.append(0, np.exp(-np.arange(29) / 5))
    seen = np.tile(path, 4)[:, None] + rng.normal(0, 0.001, (120, 2))
    np.savez("log.npz", obs=seen, action=seen, truncated=np.arange(120) % 30 == 29)
    assert [each.steps for each in read_recording("log.npz").episodes] == [29] * 4


@pytest.mark.parametrize("label", ["episode", "env"])
def test_the_interleaved_log_of_three_environments(label):
    envs, rows = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync"), []
    envs.action_space.seed(0)
    seen, episodes = envs.reset(seed=0)[0], np.arange(3)
    for step in range(100):
        after, rewards, ended, *_ = envs.step(actions := envs.action_space.sample())
        rows += zip(
            range(3), episodes.tolist(), [step] * 3, seen, actions, rewards, ended, strict=True
        )
        seen, episodes[ended] = after, episodes.max() + 1 + np.arange(ended.sum())
    table = pd.DataFrame(
        rows, columns=["env", "episode", "step", "obs", "action", "reward", "done"]
    )
    table.to_parquet("log.parquet")
    recording = read_recording("log.parquet", ColumnSettings(episode=label))
    assert len(recording.episodes) > 9 and "autoreset" in recording.notes[0]
    for each in (episode.observations for episode in recording.episodes):
        # The pole's angle goes on by its speed, as it does in no reset.
        np.testing.assert_allclose(np.diff(each[:, 2]), 0.02 * each[:-1, 3], atol=1e-6)
