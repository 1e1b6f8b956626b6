from pathlib import Path

import numpy as np
import pytest

from tail_dist.episodes import Episode, files
from tail_dist.episodes.files import load_episodes, save_episodes
from tail_dist.errors import InputError

VERSION_1 = Path(__file__).parent / "version_1"
EPISODES = [
    Episode(np.arange(6.0).reshape(3, 2), np.array([1, 0]), np.array([0.5, np.nan]), True, False),
    Episode(np.ones((1, 2)), np.empty(0, dtype=np.int64)),
    Episode(np.full((2, 2), 0.1), np.array([1]), None, False, True),
]


def test_episodes_come_back_exactly(tmp_path):
    for episodes in (EPISODES, []):
        save_episodes(tmp_path / "episodes.npz", episodes)
        loaded = load_episodes(tmp_path / "episodes.npz")
        np.testing.assert_equal(list(map(vars, loaded)), list(map(vars, episodes)))
    assert [file.name for file in tmp_path.iterdir()] == ["episodes.npz"]


def test_version_1_still_opens():
    loaded = load_episodes(VERSION_1 / "episodes.npz")
    np.testing.assert_equal(list(map(vars, loaded)), list(map(vars, EPISODES)))


def test_a_newer_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "VERSION", 2)
        save_episodes(tmp_path / "episodes.npz", EPISODES)
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        load_episodes(tmp_path / "episodes.npz")


def test_a_cut_file_is_named(tmp_path):
    whole = (VERSION_1 / "episodes.npz").read_bytes()
    for length in range(0, len(whole), 97):
        (tmp_path / "cut.npz").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut\.npz cannot be read"):
            load_episodes(tmp_path / "cut.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    with np.load(VERSION_1 / "episodes.npz") as arrays:
        np.savez(tmp_path / "pickled.npz", **{**arrays, "actions": np.array([1, 0, 1], object)})
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        load_episodes(tmp_path / "pickled.npz")
