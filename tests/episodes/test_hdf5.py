"""HDF5 files in D4RL's and robomimic's layouts."""

import numpy as np
import pytest

from tail_dist.episodes.recordings import ColumnSettings, read_recording
from tail_dist.errors import InputError

h5py = pytest.importorskip("h5py")

PATHS = np.random.default_rng(0).normal(size=(11, 5, 3)).astype(np.float32)
SENT = np.random.default_rng(1).normal(size=(11, 4, 2))


def save(arrays, name="log.hdf5"):
    with h5py.File(name, "w") as file:
        for key, values in arrays.items():
            file[key] = values
    return name


def robomimic(has_next=True):
    arrays = {"mask/train": np.array([b"demo_0"])}
    for number, (path, actions) in enumerate(zip(PATHS, SENT, strict=True)):
        demo = {"actions": actions, "rewards": np.ones(4), "dones": [0, 1, 0, 1], "states": actions}
        for group, rows in [("obs", path[:-1]), ("next_obs", path[1:])][: 1 + has_next]:
            demo |= {f"{group}/joint_pos": rows[:, 1:], f"{group}/height": rows[:, 0]}
            demo[f"{group}/image"] = np.zeros((4, 8, 8, 3), np.uint8)
        arrays |= {f"data/demo_{number}/{key}": values for key, values in demo.items()}
    return arrays


def d4rl(has_next=True):
    ends, odd = np.arange(44) % 4 == 3, np.arange(44) // 4 % 2 == 1
    return {
        "observations": PATHS[:, :-1].reshape(-1, 3),
        "actions": SENT.reshape(-1, 2),
        "rewards": np.ones(44),
        "terminals": ends & ~odd,
        "timeouts": ends & odd,
        "infos/qpos": np.zeros((44, 6)),
        "metadata/algorithm": "SAC",
        "metadata/policy/fc0/weight": np.zeros((7, 3)),
    } | ({"next_observations": PATHS[:, 1:].reshape(-1, 3)} if has_next else {})


@pytest.mark.parametrize("layout", [d4rl, robomimic])
@pytest.mark.parametrize("has_next", [True, False])
def test_the_episodes_come_back_in_order(layout, has_next):
    episodes = read_recording(save(layout(has_next))).episodes
    np.testing.assert_array_equal([e.observations for e in episodes], PATHS[:, : 4 + has_next])
    np.testing.assert_array_equal([e.actions for e in episodes], SENT[:, : 3 + has_next])
    assert [e.rewards.sum() for e in episodes] == [3 + has_next] * 11
    assert [e.terminated for e in episodes[:2]] == [True, layout is robomimic]


def test_the_config_chooses_and_orders_the_arrays():
    [note] = read_recording(save(robomimic())).notes
    assert note == "Took obs/height, obs/joint_pos for the observations, in that order."
    recording = read_recording(save(robomimic()), ColumnSettings(("obs/joint_pos", "obs/height")))
    assert recording.observations.names == ("obs/joint_pos[0]", "obs/joint_pos[1]", "obs/height")
    np.testing.assert_array_equal(recording.episodes[10].observations, PATHS[10][:, [1, 2, 0]])


def test_groups_with_times_of_their_own_are_joined():
    arrays = {"imu/t": np.arange(50) / 500, "imu/gyro": np.arange(50)}
    arrays |= {"policy/t": np.arange(5) / 50, "policy/action": np.arange(5) + 0.5}
    [episode] = read_recording(save(arrays, "log.h5"), ColumnSettings("imu/gyro")).episodes
    assert episode.observations[:, 0].tolist() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "demo_3: It has no array 'obs/joint_pos'"),
        (np.zeros((2, 2)), "demo_3: The array 'obs/joint_pos' has 2 rows"),
        (np.zeros((4, 3)), "demo_3: 'obs/joint_pos' is not as wide as in /data/demo_0"),
        (np.full((4, 2), np.nan), r"row 0 .* of /data/demo_3, column 'obs/joint_pos'"),
    ],
)
def test_a_bad_episode_is_named(values, message):
    arrays = robomimic(has_next=False) | {"data/demo_3/obs/joint_pos": values}
    with pytest.raises(InputError, match=message):
        read_recording(save({key: each for key, each in arrays.items() if each is not None}))


def test_a_cut_file_is_named(tmp_path):
    path = save(d4rl(), tmp_path / "log.hdf5")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"log\.hdf5 cannot be read.*truncated"):
        read_recording(path)


def test_size_is_limited_before_the_arrays_are_read():
    with h5py.File("log.hdf5", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, (10**10, 4), "f4", chunks=(100, 4))
    with pytest.raises(InputError, match="the limit is 16 GiB"):
        read_recording("log.hdf5")
