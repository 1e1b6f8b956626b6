"""A CSV as people save it gives the same episodes as a clean one, or a message with the cause."""

import re
from array import array

import numpy as np
import pandas as pd
import pytest
import torch

from tail_dist.episodes.recordings import ColumnSettings, csv_rows, read_recording
from tail_dist.errors import InputError

CLEAN = """episode,obs_0,obs_1,action_0
0,0.5,-1.25,0.1
0,1.5,1e-3,0.2
0,2.5,3,
1,3.5,4,-0.3
1,4.5,5,
"""
EXPECTED = [
    ([[0.5, -1.25], [1.5, 0.001], [2.5, 3]], [[0.1], [0.2]]),
    ([[3.5, 4], [4.5, 5]], [[-0.3]]),
]
HEADER, *ROWS = CLEAN.splitlines()


def lines(*rows):
    return "\n".join(rows) + "\n"


def column(name, values):
    return [f"{row},{value}" for row, value in zip([HEADER, *ROWS], [name, *values], strict=True)]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 128)
    monkeypatch.setattr("tail_dist.episodes.recordings.table.BLOCK_ROWS", 2)

    def read(text, encoding="utf-8", **columns):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_recording(tmp_path / "log.csv", ColumnSettings(**columns))

    return read


def values(recording):
    return [(each.observations.tolist(), each.actions.tolist()) for each in recording.episodes]


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "numpy.savetxt": "# " + CLEAN.replace(",\n", ",nan\n").replace(",", " "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "case and spaces": lines(" Episode ,OBS 0, Obs[1] (rad),Action-0", *ROWS),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": lines('Robot 7; "log, of May', "Observations and actions", "", "sep=,") + CLEAN,
    "index": lines(f",{HEADER}", *(f"{at},{row}" for at, row in enumerate(ROWS))),
    "another order": lines(*(",".join(row.split(",")[::-1]) for row in [HEADER, *ROWS])),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "short last rows": CLEAN.replace(",\n", "\n"),
    "an action on the last row": CLEAN.replace(",\n", ",0.9\n"),
    "text labels": CLEAN.replace("\n0,", "\nb,").replace("\n1,", "\na,"),
    "labels as floats": CLEAN.replace("\n1,3", "\n1.0,3"),
    "counted from 1": lines("episode,obs_1,obs_2,action_1", *ROWS),
    "units": lines(HEADER, "-,m/s2,1/s,N m", *ROWS),
    "minus signs": CLEAN.replace("-", "−"),
    "repeated header": lines(HEADER, *ROWS[:3], HEADER, *ROWS[3:]),
    "notes": lines(*column("notes", ["", '"a,\nb"', "1,5".join('""'), "", "x"])),
    "shuffled, with steps": lines(*np.array(column("step", "01201"))[[0, 5, 2, 4, 3, 1]]),
    "flags for labels": lines(*(row.split(",", 1)[1] for row in column("done", "01010"))),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_same_as_a_clean_one(form, read):
    assert values(read(SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1e-3", ""), "row 3, column 'obs_1' is empty"),
        ("Title\n\n" + CLEAN.replace("4.5", "NaN"), "row 8, column 'obs_0' is empty, NaN"),
        (CLEAN.replace("0.2", ""), "row 3, column 'action_0' is empty"),
        (CLEAN.replace("1e-3", "inf"), "row 3, column 'obs_1' .* infinite"),
        (CLEAN.replace("\n1,4", "\n,4"), "row 6, column 'episode' is empty"),
        (CLEAN.replace("1e-3", "3 rad"), "row 3, column 'obs_1' holds '3 rad'"),
        (CLEAN.replace(".", ","), "Row 2 has 7 cells.*semicolons"),
        (lines(*column("time", "12345")).replace("1e-3,", ""), "Row 3 has 4 cells"),
        ("episode;obs;action\n0;1,234;1\n0;2;0\n", "row 2.*decimals or thousands"),
        ("episode;obs;action\n0;1.234;1\n0;2,5;0\n", "'1.234'.*'2,5'.*one decimal mark"),
        (CLEAN.replace("obs_1", "obs_2"), "obs_2, but no obs_1"),
        (CLEAN.replace("obs_0", "time"), "obs_1, but no obs_0"),
        (CLEAN.replace("obs_1", "OBS 0"), "both 'obs_0' .* and 'OBS 0'"),
        ("Title\n" + CLEAN.replace("obs", "q"), "columns.observations.*'q_0', 'q_1'"),
        (CLEAN.replace("episode", "trial"), "no column 'episode'"),
        ("obs_0,action_0\n1,2\n3,4\n", "no column 'episode'"),
        (CLEAN + ROWS[0], "One episode is in row 4 and row 7"),
        (lines(*column("step", "01101")), "row 3 and row 4, at the same step"),
        (lines(HEADER, ROWS[0], ROWS[3]), "no steps"),
        (CLEAN + "Total\n" + ROWS[4], "Row 7 has 1 cells"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
)
def test_the_cause_is_named(text, message, read):
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(encoding, read):
    with pytest.raises(InputError, match="Save it as CSV in UTF-8"):
        read("Essai réel\n" * (encoding == "cp1252") + CLEAN, encoding)


@pytest.mark.parametrize("cell", ["-1,234,567.5", "-1.234.567,5", "-1\u00a0234\u00a0567,5"])
def test_thousands_separators_that_are_not_ambiguous(cell, read):
    assert values(read(f"episode;obs;action\n0;{cell};1\n0;2;\n")) == [([[-1234567.5], [2]], [1])]


def test_obs_10_comes_after_obs_9(read):
    table = pd.DataFrame({f"obs_{at}": [at, at] for at in range(12)} | {"episode": 0, "action": 1})
    text = table.sort_index(axis=1).to_csv()
    for recording in (read(text), read(text.replace("obs_", "q"), observations="Q*")):
        assert recording.episodes[0].observations[0].tolist() == list(range(12))


def test_columns_named_in_the_config_name_the_channels(read):
    text = lines("Trial,Knee Angle,hip[0],torque", *ROWS)
    recording = read(text, observations=("hip[0]", "knee_angle"), actions="torque", episode="trial")
    assert recording.observations.names == ("hip[0]", "Knee Angle")
    assert recording.episodes[1].observations.tolist() == [[4, 3.5], [5, 4.5]]
    assert read(CLEAN).observations.names is None
    with pytest.raises(InputError, match=r"no column 'ankle', which `columns\.observations`"):
        read(text, observations=("ankle",), actions="torque")


def test_one_run_without_labels(read):
    assert values(read("obs,action\n1,0.5\n2,0.5\n", episode=None)) == [([[1], [2]], [[0.5]])]


@pytest.mark.parametrize("flags", [["False", "TRUE", "", "0", ""], "00100"])
def test_a_flag_may_be_on_the_last_step_or_the_final_observation(flags, read):
    recording = read(lines(*column("terminated", flags)))
    assert values(recording) == EXPECTED
    assert [episode.terminated for episode in recording.episodes] == [True, False]


def test_a_star_keeps_the_file_s_order(read):
    names = ["q_hip", "q_knee", "q_ankle", "q_toe1", "q_arm", "q_toe2"]
    text = pd.DataFrame([range(6)] * 2, columns=names).assign(action=1, episode=0).to_csv()
    recording = read(text, observations="q_*")
    assert list(recording.observations.names) == names
    assert recording.episodes[0].observations[0].tolist() == list(range(6))


PRINTS = {
    "list": lambda values: str(values.tolist()),
    "tuple": lambda values: str(tuple(values.tolist())),
    "scalars": lambda values: str(list(values)),
    "array": str,
    "array's repr": lambda values: repr(values.astype(np.float32)),
    "ROS's array": lambda values: repr(array("d", values)),
    "tensor": lambda values: repr(torch.tensor(values[None], requires_grad=True).float()),
    "on a GPU": lambda values: repr(torch.tensor(values)).replace(")", ", device='cuda:0')"),
}


@pytest.mark.parametrize("form", PRINTS)
@pytest.mark.parametrize("is_quoted", [True, False])
def test_lists_in_cells(form, is_quoted, read, monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 1000)
    # Long ones are printed over several lines, which only quotes can hold together.
    seen = np.random.default_rng(0).integers(-99, 99, (20, 30 if is_quoted else 3)) / 8
    cell = (lambda values: f'"{PRINTS[form](values)}"') if is_quoted else PRINTS[form]
    rows = (f"{at},{cell(each)},{cell(each[:2])}" for at, each in enumerate(seen))
    assert values(read(lines("time,obs,action", *rows))) == [
        (seen.tolist(), seen[:-1, :2].tolist())
    ]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1]", "holds a list of 1, not 2"),
        ("[1, x]", "not a plain number"),
        ("[1, ..., 2]", "shortened"),
        ("[1, 2", "where other rows hold a list"),
        ("[]", "is empty"),
    ],
)
def test_a_bad_list_is_named(cell, message, read):
    rows = [f'0,"{each}",1' for each in ["[1, 2]"] * 30 + [cell, "[1, 2]", "[1, 2]"]]
    with pytest.raises(InputError, match=f"row 32, column 'obs'.*{message}"):
        read(lines("episode,obs,action", *rows))


@pytest.mark.parametrize("as_lists", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_a_file_cut_anywhere_in_its_last_line_gives_only_true_values(
    as_lists, order, read, monkeypatch
):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 1000)
    seen = (np.random.default_rng(0).integers(1000, 9999, (15, 2)) * 10 + 1) / 1e5
    parts = {"obs": seen.tolist()} if as_lists else {"obs_0": seen[:, 0], "obs_1": seen[:, 1]}
    table = pd.DataFrame({"time": np.arange(15) + 10, **parts, "action": 0.25})
    text = table.iloc[:, [0, *range(1, table.shape[1])[::order]]].to_csv(index=False)
    for end in range(text.rindex("\n", 0, -1) + 2, len(text)):
        recording = read(text[:end])
        [(found, _)] = values(recording)
        assert found == seen[: 15 - len(recording.notes)].tolist()
        assert recording.notes in ((), ("Dropped row 16, the last, which is half written.",))
    assert len(found) == 15


@pytest.mark.parametrize(("name", "counts"), [("step", "01201"), ("time", "12345")])
def test_an_exactly_repeated_row_is_dropped_and_told(name, counts, read):
    header, *rows = column(name, counts)
    recording = read(lines(header, *rows[:2], *rows[1:]))
    assert values(recording) == EXPECTED
    assert recording.notes == ("Dropped 1 exactly repeated row, first row 4.",)


def test_standing_still_is_no_repeat(read):
    assert read(lines(HEADER, *[ROWS[0]] * 3)).steps == 2
