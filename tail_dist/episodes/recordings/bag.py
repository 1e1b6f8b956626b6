"""ROS 1 bags, ROS 2 bags and MCAP files, through `rosbags`. Each topic is a stream."""

from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from tail_dist.episodes.recordings.columns import ColumnSettings, Selection
from tail_dist.episodes.recordings.joining import SECONDS_COLUMN
from tail_dist.episodes.recordings.messages import STAMP, Leaves, branches, leaves
from tail_dist.episodes.recordings.recording import Recording, check_size
from tail_dist.episodes.recordings.streams import read_streams
from tail_dist.episodes.recordings.table import Stream, Table
from tail_dist.errors import InputError

FIRST_MESSAGES = 200
"""These tell a topic's fields. Several nodes may publish there, each with its own joints."""
LARGE_BYTES = 50_000
"""A larger message is an image or a cloud, and one of them is enough."""
DAMAGED = (
    "If the recorder was killed, `rosbag reindex`, `ros2 bag reindex` or `mcap recover` may "
    "restore it."
)


def read(path: Path, settings: ColumnSettings) -> Recording:
    with streams(path, settings) as topics:
        return read_streams(topics, settings, "topics")


@contextmanager
def streams(path: Path, settings: ColumnSettings) -> Iterator[list[Stream]]:
    types = _known_types(path)
    try:
        reader = AnyReader([path], default_typestore=types)
        reader.open()
    except Exception as error:
        raise InputError(f"The bag does not open: {str(error).rstrip('.')}. {DAMAGED}") from error
    with closing(reader):
        topics = reader.topics
        # So that every topic lists its joints in one order: that of the busiest.
        ranks: dict[str, int] = {}
        by_count = sorted(topics, key=lambda topic: -topics[topic].msgcount)
        found = {topic: _stream(reader, topic, ranks) for topic in by_count}
        yield [found[topic] for topic in topics]


def _known_types(path: Path) -> Typestore:
    """For a bag that holds no definitions: ROS's own, and any in PACKAGE/msg/ beside the data."""
    types = get_typestore(Stores.LATEST)
    definitions: dict[str, Any] = {}
    for file in (path if path.is_dir() else path.parent).glob("*/msg/*.msg"):
        name = f"{file.parts[-3]}/msg/{file.stem}"
        if name not in types.fielddefs:
            definitions |= get_types_from_msg(file.read_text(encoding="utf-8"), name)
    types.register(definitions)
    return types


def _messages(reader: AnyReader, topic: str) -> Iterator[tuple[float, Any, int]]:
    """Each message's time in seconds, its content, and its size."""
    number = 0
    try:
        for connection, nanoseconds, raw in reader.messages(reader.topics[topic].connections):
            yield nanoseconds / 1e9, reader.deserialize(raw, connection.msgtype), len(raw)
            number += 1
    except Exception as error:
        raise InputError(
            f"Message {number} is damaged: {str(error).rstrip('.')}. {DAMAGED}"
        ) from error


@dataclass
class _Survey:
    """What a topic's first messages hold."""

    widths: dict[str, int] = field(default_factory=dict)
    joints: dict[str, str] = field(default_factory=dict)
    stamps: list[tuple[float, float]] = field(default_factory=list)

    def add(self, time: float, found: Leaves) -> None:
        for name, value in found.values.items():
            self.widths.setdefault(name, np.size(value))
        self.joints |= found.joints
        if STAMP in found.values:
            self.stamps.append((time, found.values[STAMP]))

    @property
    def stamp_lag(self) -> float | None:
        """None if the publisher left its stamps unset."""
        times, stamps = np.reshape(self.stamps, (-1, 2)).T
        return (
            float(np.median(times - stamps)) if len(set(stamps)) > len(stamps) / 2 > 0.5 else None
        )

    def headers(self, ranks: dict[str, int]) -> list[str]:
        """In the message's order, with each field's joints together and in order of rank."""
        fields: dict[str, list[str]] = {}
        for name in self.widths:
            joint = self.joints.get(name, "")
            ranks.setdefault(joint, len(ranks))
            fields.setdefault(name.removesuffix(joint), []).append(name)
        return [
            name
            for names in fields.values()
            for name in sorted(names, key=lambda name: ranks[self.joints.get(name, "")])
        ]


def _stream(reader: AnyReader, topic: str, ranks: dict[str, int]) -> Stream:
    info, survey, fault = reader.topics[topic], _Survey(), None
    if not info.msgcount:
        fault = "It has no messages."
    elif info.msgtype not in reader.typestore.fielddefs:
        package = str(info.msgtype).partition("/")[0]
        fault = (
            f"The bag does not define its type, {info.msgtype}. Copy that package's .msg files "
            f"to {package}/msg/ in the bag's folder."
        )
    else:
        try:
            for time, message, size in islice(_messages(reader, topic), FIRST_MESSAGES):
                survey.add(time, leaves(message))
                if size > LARGE_BYTES:
                    break
        except InputError as error:
            survey, fault = _Survey(), str(error)
    names = survey.headers(ranks)
    headers = [SECONDS_COLUMN, *names] if names else []
    widths = [survey.widths.get(name, 1) for name in headers]
    load = partial(_load, reader, topic, widths)
    return Stream(topic, headers, widths, load, fault, survey.stamp_lag)


def _load(reader: AnyReader, topic: str, widths: list[int], selection: Selection) -> Table:
    count, headers = reader.topics[topic].msgcount, selection.headers
    check_size(count, sum(widths[at] for at in selection.positions))
    columns = {at: array("d") for at in selection.positions}
    wanted = branches(headers[at] for at in columns)
    rows = 0
    for time, message, _ in _messages(reader, topic):
        values = leaves(message, wanted).values
        values[SECONDS_COLUMN] = time
        for at, column in columns.items():
            value = values.get(headers[at])
            if value is None:
                column.extend([np.nan] * widths[at])
            elif not isinstance(value, np.ndarray):
                column.append(value)
            elif len(value) == widths[at]:
                column.frombytes(value.astype(np.float64).tobytes())
            else:
                raise InputError(
                    f"In message {rows}, {headers[at]!r} holds a list of {len(value)}, "
                    f"not {widths[at]}."
                )
        rows += 1
    if rows < count:
        raise InputError(f"Only {rows:,} of its {count:,} messages are there. {DAMAGED}")
    arrays = {at: np.frombuffer(column).reshape(rows, -1) for at, column in columns.items()}
    return Table(selection, arrays, lambda row: f"message {row}")
