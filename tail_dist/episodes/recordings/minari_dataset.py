"""Minari datasets, through Minari's own storage classes."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.files import HEADER, check_bytes
from tail_dist.episodes.recordings.columns import ColumnSettings
from tail_dist.episodes.recordings.recording import (
    FORMAT,
    VERSION,
    Recording,
    as_actions,
    check_size,
    known_rewards,
)
from tail_dist.episodes.spaces import ActionSpec, Field, ObservationLayout
from tail_dist.episodes.stored import check_version
from tail_dist.errors import InputError

BATCH = 50


def read(path: Path, settings: ColumnSettings) -> Recording:
    folder = path.parent if path.is_file() else path
    if (folder / "data/metadata.json").is_file():
        folder /= "data"
    metadata = MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find them by importing and running whatever the file names.
        raise InputError(
            "Its metadata.json lacks the observation or action space. Save the dataset again "
            "with a recent Minari."
        )
    header = metadata.get(HEADER, {"format": FORMAT, "version": VERSION, "names": None})
    check_version(header, FORMAT, VERSION)
    fields = tuple(_fields(json.loads(metadata["observation_space"]), ()))
    layout = ObservationLayout(fields, header["names"] and tuple(header["names"]))
    spec = _action_spec(json.loads(metadata["action_space"]))
    if layout.has_image:
        check_bytes(metadata["total_steps"] * layout.size * np.dtype(layout.stored_dtype).itemsize)
    else:
        check_size(metadata["total_steps"], layout.size)

    episodes = []
    for stored in _stored_episodes(folder, metadata["total_episodes"]):
        try:
            episode = Episode(
                layout.flatten(stored["observations"]).astype(layout.stored_dtype, copy=False),
                as_actions(stored["actions"], spec),
                known_rewards(np.array(stored["rewards"], dtype=np.float64)),
                bool(stored["terminations"][-1:].any()),
                bool(stored["truncations"][-1:].any()),
            )
        except InputError as error:
            raise InputError(f"Episode {stored['id']}: {error}") from error
        if episode.steps:
            episodes.append(episode)
    if not episodes:
        raise InputError("It has no steps.")
    return Recording(episodes, layout, spec)


def _stored_episodes(folder: Path, count: int) -> Iterator[dict[str, Any]]:
    """In batches, since HDF5's cache of an open file grows with each episode and slows it down."""
    storage = MinariStorage.read(folder)
    for start in range(0, count, BATCH):
        yield from storage.get_episodes(range(start, min(start + BATCH, count)))


def write(path: Path, recording: Recording) -> None:
    """Make the folder `path`, which `minari.load_dataset` opens if it lies in Minari's store."""
    layout, spec, episodes = recording.observations, recording.actions, recording.episodes
    seen = np.concatenate([episode.observations for episode in episodes])
    # An environment may give more digits than the dtype of its space holds.
    if not np.array_equal(layout.flatten(layout.unflatten(seen)), seen):
        layout = replace(layout, fields=tuple(replace(f, dtype="float64") for f in layout.fields))
    action_space: gym.Space = gym.spaces.Discrete(spec.size, start=spec.start)
    if not spec.is_discrete:
        action_space = gym.spaces.Box(np.array(spec.low), np.array(spec.high), dtype=np.float64)

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        dataset = Path(scratch).resolve() / "dataset"
        dataset.mkdir()
        storage = MinariStorage.new(
            dataset / "data", _space(layout.fields, 0), action_space, jpeg_encoding=False
        )
        storage.update_episodes(_buffer(episode, layout, spec) for episode in episodes)
        storage.update_metadata(
            {
                "dataset_id": path.name,
                "minari_version": minari.__version__,
                HEADER: {"format": FORMAT, "version": VERSION, "names": layout.names},
            }
        )
        dataset.rename(path)


def _buffer(episode: Episode, layout: ObservationLayout, spec: ActionSpec) -> EpisodeBuffer:
    is_last = np.arange(episode.steps) == episode.steps - 1
    arrays: dict[str, Any] = {
        "observations": layout.unflatten(episode.observations),
        "actions": as_actions(episode.actions, spec),
        "rewards": np.full(episode.steps, np.nan) if episode.rewards is None else episode.rewards,
        "terminations": is_last & episode.terminated,
        "truncations": is_last & episode.truncated,
    }
    return EpisodeBuffer(**arrays, infos={})


def _fields(space: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[Field]:
    if space["type"] == "Dict":
        for key, part in space["subspaces"].items():
            yield from _fields(part, (*path, key))
    elif space["type"] == "Box":
        yield Field(path, tuple(space["shape"]), space["dtype"])
    elif space["type"] == "MultiBinary":
        yield Field(path, tuple(np.atleast_1d(space["n"]).tolist()), "int8")
    else:
        raise InputError(
            f"Observations must be a Box, a MultiBinary or a Dict of them, not {space['type']}."
        )


def _action_spec(space: Mapping[str, Any]) -> ActionSpec:
    if space["type"] == "Discrete":
        return ActionSpec(choices=space["n"], start=space["start"])
    if space["type"] != "Box":
        raise InputError(f"Actions must be Discrete or a Box, not {space['type']}.")
    low, high = (tuple(map(float, np.ravel(space[bound]))) for bound in ("low", "high"))
    return ActionSpec(low=low, high=high)


def _space(fields: tuple[Field, ...], depth: int) -> gym.Space:
    """The space of fields whose paths agree in their first `depth` keys."""
    if len(fields[0].path) > depth:
        keys = dict.fromkeys(field.path[depth] for field in fields)
        members = {key: tuple(f for f in fields if f.path[depth] == key) for key in keys}
        # From a list of pairs, Gymnasium keeps the keys' order.
        return gym.spaces.Dict([(key, _space(part, depth + 1)) for key, part in members.items()])
    shape, dtype = fields[0].shape, np.dtype(fields[0].dtype)
    if dtype.kind == "f":
        return gym.spaces.Box(-np.inf, np.inf, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.spaces.Box(low, high, shape, dtype.type)
