"""ROS 1 bags, ROS 2 bags and MCAP files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rosbags")

from rosbags.typesys import get_types_from_msg

from tail_dist.episodes import files
from tail_dist.episodes.recordings import ColumnSettings, Term, is_recording, read_recording
from tail_dist.errors import InputError
from tests.episodes.bags import Bag

KINDS = ["ros1", "sqlite3", "mcap"]
JOINTS = ColumnSettings(Term("/joint_states.position", "q", ("knee", "hip")), "/action.data")
EXPECTED = [[step, -step] for step in range(20)]


def walk(kind="sqlite3"):
    bag = Bag(kind)
    for step in range(20):
        time = 0.02 * step
        # The order changes from one message to the next, and another node publishes there too.
        pairs = [("hip", -step), ("left_knee", 7), ("knee", step)][:: 1 if step % 2 else -1]
        bag.add("/joint_states", time, bag.joint_state(time, *zip(*pairs, strict=True)))
        bag.add("/joint_states", time + 0.001, bag.joint_state(time, ["grip"], [5]))
        bag.add("/action", time + 0.002, bag.floats([step + 0.5]))
    return bag


def seen(recording):
    [episode] = recording.episodes
    return episode.observations.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_joints_are_matched_by_name(kind):
    path = walk(kind).write("walk")
    for each in (path, *path.glob("*.db3"), *path.glob("*.mcap")):
        recording = read_recording(each, JOINTS)
        assert is_recording(each) and seen(recording) == EXPECTED and not recording.notes
        assert recording.observations.names == ("q.knee", "q.hip")


def test_topics_list_their_joints_in_one_order():
    bag = Bag()
    for step in range(5):
        bag.add("/state", 0.02 * step, bag.joint_state(0.02 * step, "ab", [1, 2]))
        bag.add("/goal", 0.02 * step, bag.joint_state(0.02 * step, "ba", [2.5, 1.5]))
    [episode] = read_recording(bag.write("arm")).episodes
    order = np.argsort(episode.observations[0])
    assert episode.actions[0][order].tolist() == [1.5, 2.5]


@pytest.mark.parametrize("are_set", [True, False])
def test_stamps_are_used_where_every_topic_sets_them(are_set):
    bag = Bag()
    for step in range(20):
        time = 0.02 * step
        # The recorder takes its messages in bursts, on another clock than a simulator's.
        logged = 1000 + 0.1 * (step // 5) + 1e-5 * step if are_set else time
        bag.add("/state", logged, bag.joint_state(time, "ab", [step, -step]))
        bag.add("/goal", logged + 0.001, bag.joint_state(time * are_set, "ab", [0.5, step]))
    assert seen(read_recording(bag.write("arm"))) == EXPECTED


def test_topics_of_the_usual_names_need_no_config():
    bag = Bag()
    for step, values in enumerate(EXPECTED):
        bag.add("/policy/obs", 0.02 * step, bag.floats(values))
        bag.add("/policy/action", 0.02 * step + 0.004, bag.floats([step + 0.5]))
    assert seen(read_recording(bag.write("walk"))) == EXPECTED


def test_a_maker_s_own_messages_with_and_without_their_definitions():
    bag = Bag()
    texts = {"Motor": "float32 q\nfloat32 dq", "State": "uint8 IDLE=0\nMotor[11] motors"}
    for name, text in texts.items():
        bag.store.register(get_types_from_msg(text, f"maker/msg/{name}"))
    for step in range(20):
        motors = [bag.make("maker/Motor", step * (at - 9), 0) for at in range(11)]
        bag.add("/lowstate", 0.02 * step, bag.make("maker/State", motors))
        bag.add("/action", 0.02 * step, bag.floats([step + 0.5]))
    path = bag.write("walk")
    columns = ColumnSettings(Term("/lowstate.motors.*.q", items=(10, 8)), "/action.data")
    assert seen(read_recording(path, columns)) == EXPECTED

    # Releases of ROS 2 up to Humble store none.
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DROP TABLE message_definitions")
        database.execute("UPDATE schema SET schema_version = 3")
    with pytest.raises(InputError, match=r"'/lowstate' .* maker/msg/State\. Copy .* maker/msg/"):
        read_recording(path, columns)
    (path / "maker/msg").mkdir(parents=True)
    for name, text in texts.items():
        (path / f"maker/msg/{name}.msg").write_text(text)
    assert seen(read_recording(path, columns)) == EXPECTED


def test_a_file_from_mcap_s_own_library():
    writing = pytest.importorskip("mcap_ros2.writer")
    with Path("walk.mcap").open("wb") as file:
        writer = writing.Writer(file)
        schema = writer.register_msgdef("own/msg/Values", "float64[] data")
        for step, values in enumerate(EXPECTED):
            for topic, data in (("/obs", values), ("/action", [step + 0.5])):
                writer.write_message(topic, schema, {"data": data}, 20_000_000 * (step + 1))
        writer.finish()
    assert seen(read_recording("walk.mcap")) == EXPECTED


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ("/imu.angular_velocity", "no '/imu.angular_velocity'.* are '/action', '/joint_states'"),
        ("/joint_states.effort", r"no '/joint_states.effort'.*'position.knee'"),
        (Term("/joint_states.position", joints=("toe",)), r"no joint 'toe'.*position.hip'"),
        (Term("/action.data", items=(1,)), "items 0 to 0, and no item 1"),
        (Term("/joint_states.position", gravity="xyzw"), "quaternion of length 1"),
    ],
)
def test_what_is_missing_is_named(observations, message):
    with pytest.raises(InputError, match=f"^walk: .*{message}"):
        read_recording(walk().write("walk"), ColumnSettings(observations, "/action.data"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_cut_bag_is_named(kind, kept):
    path = walk(kind).write("walk")
    file = path if path.is_file() else max(path.iterdir(), key=lambda each: each.stat().st_size)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(InputError, match=f"^{path}: .*(does not open|is damaged).*reindex"):
        read_recording(path, JOINTS)


def test_a_damaged_message_is_named():
    path = walk().write("walk")
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("UPDATE messages SET data = substr(data, 1, 9) WHERE id = 9")
    with pytest.raises(InputError, match="'/action' cannot be read: Message 2 is damaged"):
        read_recording(path, JOINTS)


def test_size_is_limited_before_the_messages_are_read(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 300)
    with pytest.raises(InputError, match=r"/action: .*the limit is"):
        read_recording(walk().write("walk"), JOINTS)
