"""The four formats: what we write comes back exactly, and what others write is understood."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tail_dist.episodes import ActionSpec, Episode, Field, ObservationLayout, files
from tail_dist.episodes.recordings import (
    ColumnSettings,
    Recording,
    fit_recording,
    is_recording,
    policy_action_spec,
    read_probes,
    read_recording,
    shared_action_spec,
    write_probes,
    write_recording,
)
from tail_dist.errors import InputError

VERSION_1 = Path(__file__).parent / "version_1"
NAMES = ["log.csv", "log.parquet", "log.npz", "log-v0"]
BOX = ActionSpec(low=(-1.0, -2.0), high=(1.0, np.inf))
KEYED = ObservationLayout(
    (Field(("z", "q"), (2, 5)), Field(("a",), (2,))), tuple(f'θ, "{at}"' for at in range(12))
)


def sample(spec=BOX, layout=KEYED, seed=0):
    rng = np.random.default_rng(seed)
    episodes = [
        Episode(
            rng.normal(size=(steps + 1, layout.size)) * 10.0 ** rng.integers(-20, 20, layout.size),
            spec.sample(rng, steps),
            rng.normal(size=steps) if at % 3 else None,
            terminated=at % 4 in (1, 3),
            truncated=at % 4 >= 2,
        )
        for at, steps in enumerate([1, 1, *rng.integers(1, 6, 10)])
    ]
    return Recording(episodes, layout, spec)


def contents(recording):
    """Bytes, so that equal means bit for bit, shapes and types included."""
    return [
        [
            (v.dtype, v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v
            for v in vars(e).values()
        ]
        for e in recording.episodes
    ]


def needs_its_library(name):
    if not Path(name).suffix:
        pytest.importorskip("minari")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "spec", [BOX, ActionSpec(3, start=-1), ActionSpec(low=(0.0,), high=(1.0,))]
)
def test_every_format_gives_the_same_episodes(name, spec, tmp_path):
    needs_its_library(name)
    recording = sample(spec)
    write_recording(tmp_path / name, recording)
    assert is_recording(tmp_path / name) and [p.name for p in tmp_path.iterdir()] == [name]
    loaded = read_recording(tmp_path / name)
    assert contents(loaded) == contents(recording)
    assert loaded.observations.names == KEYED.names
    assert loaded.declares_actions == (name != "log.csv")
    fitted = fit_recording(loaded, spec, replace(KEYED, names=None))
    assert contents(fitted) == contents(recording)
    assert [field.path for field in fitted.observations.fields] == [("z", "q"), ("a",)]
    assert shared_action_spec(loaded, loaded) == shared_action_spec(recording, recording)
    with pytest.raises(InputError, match="never overwritten"):
        write_recording(tmp_path / name, recording)


@pytest.mark.parametrize("name", ["episodes.csv", "episodes.parquet"])
def test_version_1_still_opens(name):
    [episode] = read_recording(VERSION_1 / name).episodes
    assert episode.observations.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert (episode.actions.tolist(), episode.terminated) == ([1, 0], True)


def test_a_version_1_probe_file_still_opens():
    sequences = read_probes(VERSION_1 / "probes.csv", BOX)
    assert [each.tolist() for each in sequences] == [[[0.5, -1], [0.25, 0.125]], [[1, 0]]]


@pytest.mark.parametrize(
    ("name", "module"),
    [("log.csv", "csv_file"), ("log.parquet", "parquet_file"), ("log-v0", "minari_dataset")],
)
def test_a_newer_version_is_refused(name, module, tmp_path, monkeypatch):
    needs_its_library(name)
    with monkeypatch.context() as patch:
        patch.setattr(f"tail_dist.episodes.recordings.{module}.VERSION", 2)
        write_recording(tmp_path / name, sample())
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_recording(tmp_path / name)


@pytest.mark.parametrize("name", NAMES)
def test_size_is_limited(name, tmp_path, monkeypatch):
    needs_its_library(name)
    write_recording(tmp_path / name, sample())
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        read_recording(tmp_path / name)


@pytest.mark.parametrize("name", ["log.parquet", "log.npz"])
def test_a_cut_file_is_named(name, tmp_path):
    write_recording(tmp_path / name, sample())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_recording(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_opens_ours_and_we_open_its(data_format, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_recording(tmp_path / "ours-v0", sample())
    ours = minari.load_dataset("ours-v0")
    np.testing.assert_array_equal(ours[3].actions, sample().episodes[3].actions)

    seen = np.arange(12, dtype=np.float32).reshape(3, 4)
    buffer = EpisodeBuffer(0, 0, None, seen, [1, 0], [1.0, 1.0], [False, True], [False, False], {})
    env = gym.make("CartPole-v1")
    minari.create_dataset_from_buffers("its-v0", [buffer], env, data_format=data_format)
    its = read_recording(tmp_path / "its-v0")
    np.testing.assert_array_equal(its.episodes[0].observations, seen)
    assert its.actions == ActionSpec(2) and its.episodes[0].terminated

    metadata = tmp_path / "its-v0/data/metadata.json"
    metadata.write_text(metadata.read_text().replace('"action_space"', '"lost"'))
    with pytest.raises(InputError, match="lacks the observation or action space"):
        read_recording(tmp_path / "its-v0")


def lerobot_table(episode):
    state = np.arange(6, dtype=np.float32).reshape(3, 2) + 10 * episode
    return pd.DataFrame(
        {
            "observation.images.top": [{"bytes": b"jpeg", "path": "0.jpg"}] * 3,
            "action": list(-state),
            "observation.state": list(state),
            "episode_index": episode,
            "frame_index": range(3),
            "next.done": [False, True, True],
        }
    )


NESTED = [[["pan", "lift"]], {"arm": {"motors": ["pan"]}, "lifts": ["lift"]}, {"lift": 1, "pan": 0}]


@pytest.mark.parametrize("names", [["pan", "lift"], {"motors": ["pan", "lift"]}, *NESTED])
@pytest.mark.parametrize("chunk", ["chunk-000", "left/chunk-000"])
@pytest.mark.parametrize("is_linked", [False, True])
def test_a_lerobot_folder(names, chunk, is_linked, tmp_path):
    (data := tmp_path / "data" / chunk).mkdir(parents=True)
    (tmp_path / "meta").mkdir()
    info = {"features": {"observation.state": {"names": names}}}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    for episode in (0, 1):
        lerobot_table(episode).to_parquet(file := data / f"file-00{episode}.parquet")
        if is_linked:
            file.symlink_to(file.rename(Path(f"blob{episode}").absolute()))
    for path in (tmp_path, file):
        recording = read_recording(path)
        assert recording.observations.names == ("pan", "lift")
        last = recording.episodes[-1]
        assert last.observations.tolist() == [[10, 11], [12, 13], [14, 15]]
        assert last.actions.tolist() == [[-10, -11], [-12, -13]] and last.terminated
    assert len(read_recording(tmp_path).episodes) == 2


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0], r"row 1 .*'obs' holds a list of 1, not 2"),
        ([1.0, None], r"row 1 .*'obs', item 1 is empty"),
        (None, r"row 1 .*'obs', item 0 is empty"),
    ],
)
def test_a_bad_list_is_named(cell, message, tmp_path):
    columns = {"episode": ["a"] * 3, "obs": [[0.0, 1], cell, [2.0, 3]], "action": [[1], [0], None]}
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "log.parquet")


def test_named_lists_and_structs(tmp_path):
    arm = [{"q": [0.0, 1], "v": 2.0}, {"q": [3.0, 4], "v": 5.0}]
    table = pa.table({"run": ["a", "a"], "arm": arm, "u": [[[0.5], [1]], None]})
    pq.write_table(table, tmp_path / "log.parquet")
    recording = read_recording(tmp_path / "log.parquet", ColumnSettings("arm.*", "u", "run"))
    assert recording.observations.names == ("arm.q[0]", "arm.q[1]", "arm.v")
    assert recording.episodes[0].observations.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert recording.episodes[0].actions.tolist() == [[0.5, 1]]


SEEN, SENT = np.arange(12.0).reshape(6, 2), np.array([0, 1, 0, 1, 1, 0])


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": SEEN, "actions": SENT, "episode": [7, 7, 7, 8, 8, 8]},
        {"obs": SEEN, "action": SENT[:, None], "terminals": [0, 0, 1, 0, 0, 1]},
        {"obs": SEEN.reshape(2, 3, 2), "actions": SENT.reshape(2, 3)[:, :2]},
        {"obs_0": SEEN[:, 0], "obs_1": SEEN[:, 1], "action_0": SENT, "episode": list("bbbaaa")},
    ],
)
def test_other_peoples_npz(arrays, tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **arrays, notes=np.array([{}]))
    episodes = read_recording(tmp_path / "log.npz").episodes
    np.testing.assert_array_equal([each.observations for each in episodes], SEEN.reshape(2, 3, 2))
    assert [each.actions.tolist() for each in episodes] == [[0, 1], [1, 1]]


def test_an_npz_of_one_episode_or_of_unlike_lengths(tmp_path):
    np.savez(tmp_path / "log.npz", obs=SEEN, actions=SENT[:5])
    assert read_recording(tmp_path / "log.npz").steps == 5
    np.savez(tmp_path / "log.npz", obs=SEEN, actions=SENT[:4])
    with pytest.raises(InputError, match="'actions' has 4 rows, and the observations have 6"):
        read_recording(tmp_path / "log.npz")
    np.savez(tmp_path / "log.npz", obs=SEEN.astype(object), actions=SENT)
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        read_recording(tmp_path / "log.npz")


def logged(tmp_path, actions):
    np.savez(tmp_path / "log.npz", obs=SEEN[: len(actions) + 1], actions=actions)
    return read_recording(tmp_path / "log.npz")


def test_a_column_of_whole_numbers_fits_either_kind_of_space(tmp_path):
    recording = logged(tmp_path, [0, 2, 1])
    assert fit_recording(recording, ActionSpec(4)).episodes[0].actions.tolist() == [0, 2, 1]
    box = fit_recording(recording, ActionSpec(low=(-1.5,), high=(1.5,)))
    assert box.episodes[0].actions.tolist() == [[0], [1.5], [1]]
    with pytest.raises(InputError, match=r"action 2 at step 1, which is not in Discrete\(2\)"):
        fit_recording(recording, ActionSpec(2))
    with pytest.raises(InputError, match="1 action columns, but Box"):
        fit_recording(recording, BOX)
    with pytest.raises(InputError, match=r"actions are Discrete\(3\), not Discrete\(4\)"):
        fit_recording(sample(ActionSpec(3)), ActionSpec(4))


@pytest.mark.parametrize("bound", [1.0, 100.0])
def test_actions_in_other_units_are_refused_and_raw_outputs_are_clipped(bound, tmp_path):
    raw, box = np.array([0.3, -1.4, 0.9, -0.6]), ActionSpec(low=(-bound,), high=(bound,))
    with pytest.raises(InputError, match="action 0 between -1400 and 900, far outside its range"):
        fit_recording(logged(tmp_path, 1000 * raw), box)
    fitted = fit_recording(logged(tmp_path, bound * raw), box)
    assert fitted.episodes[0].actions[1] == -bound
    assert fitted.notes == ("Clipped 25% of the logged actions to the action space.",)
    write_probes(tmp_path / "probes.csv", [1000 * raw])
    with pytest.raises(InputError, match="far outside its range"):
        read_probes(tmp_path / "probes.csv", box)


def test_a_log_takes_the_other_side_s_dtypes_only_where_they_hold_its_values(tmp_path):
    np.savez(tmp_path / "log.npz", obs=[[1, 0.5, 300], [2, 0, 0]], actions=[1])
    live = ObservationLayout(tuple(Field((key,), (1,), "uint8") for key in "abc"))
    fitted = fit_recording(read_recording(tmp_path / "log.npz"), ActionSpec(2), live)
    assert [field.dtype for field in fitted.observations.fields] == ["uint8", "float32", "float32"]


def test_a_log_that_states_its_observation_space_keeps_it():
    vector = ObservationLayout.vector(KEYED.size, "float64")
    assert fit_recording(sample(BOX, vector), BOX, KEYED).observations == vector


def test_two_logs_share_one_action_space(tmp_path):
    few, more, smooth = (logged(tmp_path, each) for each in ([1, 1], [3, 0], [-0.5, 0.5]))
    assert shared_action_spec(few, more) == ActionSpec(4)
    assert shared_action_spec(more, smooth) == ActionSpec(low=(-0.5,), high=(3,))
    assert policy_action_spec(more, smooth) == ActionSpec(low=(-np.inf,), high=(np.inf,))
    assert policy_action_spec(few, sample(ActionSpec(5))) == ActionSpec(5)
    with pytest.raises(InputError, match="1 action columns, and the target's has 2"):
        shared_action_spec(few, sample())


@pytest.mark.parametrize("spec", [BOX, ActionSpec(3)])
def test_probes_come_back_exactly(spec, tmp_path):
    sequences = [episode.actions for episode in sample(spec).episodes]
    write_probes(tmp_path / "probes.csv", sequences)
    np.testing.assert_equal(read_probes(tmp_path / "probes.csv", spec), sequences)


@pytest.mark.parametrize("name", ["log.npz", "log-v0"])
def test_large_frames_stay_uint8(name, tmp_path):
    if name == "log-v0":
        pytest.importorskip("minari")
    layout = ObservationLayout((Field((), (64, 64, 3), "uint8"),))
    frames = np.random.default_rng(0).integers(256, size=(3, layout.size), dtype=np.uint8)
    write_recording(tmp_path / name, Recording([Episode(frames, np.zeros((2, 2)))], layout, BOX))
    read = read_recording(tmp_path / name)
    assert read.observations == layout and read.episodes[0].observations.dtype == np.uint8
    assert np.array_equal(read.episodes[0].observations, frames)
