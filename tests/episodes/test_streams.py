"""Streams with times of their own are joined to the control steps."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tail_dist.episodes.recordings import ColumnSettings, Term, read_recording
from tail_dist.errors import InputError

STEPS = np.arange(40) * 0.02
NAMED = ColumnSettings("state.x", "command.u")


def write(name, times, header="time", **columns):
    path = Path("log", f"{name}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({header: times, **columns}).to_csv(path, index=False)


def joined(state_times, action_times, settings=NAMED, **more):
    """Each sample's value is its row, and each action is its row and a half."""
    write("state", state_times, x=np.arange(len(state_times)))
    write("command", action_times, u=np.arange(len(action_times)) + 0.5, **more)
    return read_recording("log", settings)


def rows(recording):
    return [each.observations[:, 0].astype(int).tolist() for each in recording.episodes]


def test_seconds_take_the_part_in_which_the_policy_ran():
    part = ColumnSettings("state.x", "command.u", seconds=(0.3, 0.4))
    recording = joined(1.7e9 + STEPS, 1.7e9 + STEPS[5:], part)
    assert rows(recording) == [list(range(20, 27))] and not recording.notes
    Path("one.csv").write_text("time,obs,action\n7,1,0.5\n7.3,2,1.5\n7.4,3,2.5\n7.5,4,3.5\n")
    assert rows(read_recording("one.csv", ColumnSettings(seconds=(0.3, 0.4)))) == [[2, 3]]
    with pytest.raises(InputError, match=r"no step from 5 s to 6 s.* from 0 s to 0\.5 s"):
        read_recording("one.csv", ColumnSettings(seconds=(5, 6)))


@pytest.mark.parametrize("latency", [-0.002, 0, 0.003, 0.012])
def test_jitter_never_tips_a_step_onto_another_sample(latency):
    for seed in range(3):
        jitter = np.random.default_rng(seed).uniform(-0.003, 0.003, (2, 40))
        recording = joined(1.7e9 + STEPS + jitter[0], 1.7e9 + STEPS[:-1] + latency + jitter[1, 1:])
        assert rows(recording) == [list(range(40))] and not recording.notes
        assert recording.episodes[0].actions[:, 0].tolist() == list(np.arange(39) + 0.5)
        assert recording.period == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("hertz", [7, 33, 137, 331])
def test_a_stream_at_its_own_pace_gives_its_latest_sample(hertz):
    samples = np.arange(-1, 1.2 * hertz) / hertz + 1e-4
    steps, state = pd.DataFrame({"time": STEPS}), pd.DataFrame({"time": samples}).reset_index()
    assert rows(joined(samples, STEPS))[0][:-1] == pd.merge_asof(steps, state)["index"].tolist()


def test_a_setpoint_that_is_sent_now_and_then_holds():
    assert rows(joined([-5, 0.205, 0.21], STEPS)) == [[0] * 11 + [2] * 30]


def test_a_sensor_that_comes_unevenly_is_not_held():
    uneven = np.sort(np.concatenate([STEPS - 0.002, STEPS - 0.001, STEPS]))
    recording = joined(uneven[:90], STEPS)
    assert rows(recording) == [[*range(2, 90, 3), 89]]
    assert "Dropped 9 steps with no fresh sample" in recording.notes[0]


def test_steps_without_a_fresh_sample_are_dropped_and_told():
    recording = joined(np.delete(STEPS, [0, 1, 20]), STEPS)
    assert rows(recording) == [list(range(18)), list(range(18, 37))]
    assert recording.episodes[1].actions[0] == 21.5
    assert recording.notes == (
        "Dropped 3 steps with no fresh sample of 'state.x', first row 2 of command.",
    )


@pytest.mark.parametrize("later", [45, 0])
def test_a_pause_or_a_clock_that_starts_again_ends_the_episode(later):
    times = np.concatenate([STEPS, STEPS + later])
    assert rows(joined(times, times)) == [list(range(40)), list(range(40, 80))]


def test_steps_and_flags_beside_the_actions_count():
    recording = joined(STEPS, STEPS, step=np.arange(40) % 30, done=np.arange(40) == 9)
    assert [each[0] for each in rows(recording)] == [0, 10, 30]
    assert [each.terminated for each in recording.episodes] == [True, False, False]


def test_units_of_time():
    write("command", STEPS, u=STEPS)
    write("state", 1000 * STEPS, "time_ms", x=range(40))
    assert rows(read_recording("log", NAMED)) == [list(range(40))]
    write("state", 1000 * STEPS, x=range(40))
    with pytest.raises(InputError, match="state and command seem to have different units"):
        read_recording("log", NAMED)


def test_a_command_that_is_sent_again_and_again_gives_the_policy_s_steps():
    times = np.arange(403) * 0.002
    write("state", times, x=range(403))
    # The policy runs a little slow, and the log begins part way through its step.
    policy_steps = np.floor((times + 0.0141) / 0.0204)
    write("command", times, u=policy_steps + 0.5)
    assert "set `columns.rate` to 50" in read_recording("log", NAMED).notes[0]
    recording = read_recording("log", ColumnSettings("x", "u", rate=50))
    assert rows(recording) == [(np.flatnonzero(np.diff(policy_steps)) + 1).tolist()]


def test_one_table_whose_rows_each_hold_one_topic():
    state = pd.DataFrame({"__time": np.arange(160) * 0.005, "obs": range(160)})
    command = pd.DataFrame({"__time": STEPS + 0.001, "action": STEPS})
    pd.concat([state, command]).sort_values("__time").to_csv("log.csv", index=False)
    assert rows(read_recording("log.csv")) == [list(range(0, 160, 4))]


def test_files_that_are_whole_runs_stay_apart():
    for run in (10, 9):
        write(f"run{run}", STEPS[:3], obs=[run] * 3, action=0.5)
    Path("log/notes.txt").write_text("It fell.")
    Path("log/metadata.json").write_text("{}")
    assert rows(read_recording("log")) == [[9] * 3, [10] * 3]
    assert rows(read_recording(["log/run10.csv", "log/run9.csv"])) == [[10] * 3, [9] * 3]
    write("run11", STEPS[:3], obs_0=0, obs_1=0, action=0.5)
    with pytest.raises(InputError, match=r"run9.csv and .*run11.csv .* 1 and 2 channels"):
        read_recording("log")


@pytest.mark.parametrize(
    ("times", "settings", "message"),
    [
        (STEPS + 60, NAMED, r"'state.x' runs from 60.000 s to 60.780 s, and the actions from 0"),
        (STEPS, ColumnSettings("imu.x", "u"), r"no 'imu.x'.* files are 'command', 'state'"),
        (STEPS, ColumnSettings("state.y", "u"), r"no 'state.y'.*'time', 'x'"),
        (STEPS, ColumnSettings(), "Say what the actions are.*tail-dist inspect"),
        ([*STEPS, np.nan], NAMED, "row 42 of state, column 'time' holds no time"),
        ([*STEPS, *STEPS], NAMED, "starts again 1 times in state, and 0"),
        (STEPS, ColumnSettings(Term("x", scale=(1, 2)), "u"), "1 channels, but its scale lists 2"),
    ],
)
def test_the_cause_is_named(times, settings, message):
    with pytest.raises(InputError, match=message):
        joined(times, STEPS, settings)


def test_an_arm_s_two_files_need_no_config():
    lists = [str([0.5 * at, 1.0]) for at in range(40)]
    write("control", 1e6 * STEPS, "timestamp", type="CONTROL", positions=lists)
    write("motors", 1e6 * STEPS, "timestamp", positions=lists, velocities=lists, torques=lists)
    recording = read_recording("log")
    assert recording.observations.names == ("q[0]", "q[1]", "dq[0]", "dq[1]")
    assert recording.episodes[0].observations[39].tolist() == [19.5, 1, 19.5, 1]
    assert "motors.positions and motors.velocities for the observations" in recording.notes[0]
    assert recording.period == pytest.approx(0.02)


def test_a_real_arm_s_logs_load_as_they_are():
    if "TAIL_DIST_LOGS" not in os.environ:
        pytest.skip("TAIL_DIST_LOGS does not name a folder of logs")
    arm = Path(os.environ["TAIL_DIST_LOGS"], "so101")

    def cells(file, *names):
        with file.open() as opened:
            return [
                [x for n in names for x in json.loads(row[n])] for row in csv.DictReader(opened)
            ]

    for motion, episode in zip(sorted(arm.glob("*/")), read_recording(arm).episodes, strict=True):
        seen = cells(motion / "state_motor.csv", "positions", "velocities")
        assert episode.observations.tolist() == seen
        assert episode.actions.tolist() == cells(motion / "control.csv", "positions")[:-1]
