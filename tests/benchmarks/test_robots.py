"""The robot benchmark's own scoring. Running it is left to `python -m benchmarks.robots`."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.robots import report
from benchmarks.robots.__main__ import main
from benchmarks.robots.cases import Bench, Case, Cost, Watched
from benchmarks.robots.faults import GROUP_OF, is_right, make_faults
from benchmarks.robots.robots import ROBOTS
from tail_dist.envs.distortions import truth
from tests.pup import GAP, pup, trot, walk

BY_DEPTH = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]
REORDER = {"kind": "reorder", "order": BY_DEPTH, "in_actions": True}


def made(name, seed=0):
    return make_faults(name, pup().unwrapped, seed)


def test_every_fault_can_be_made_and_follows_its_seed():
    for name in (name for name in GROUP_OF if Case("pup", name, "live", 0).applies):
        specs = [fault.spec for fault in made(name)]
        assert specs == [fault.spec for fault in made(name)]
        assert walk(pup(*specs, episode_steps=5)) != walk(pup(episode_steps=5)) or name == "none"
    assert len({str([fault.spec for fault in made("three", seed)]) for seed in range(5)}) == 5


@pytest.mark.parametrize(
    ("changes", "right"),
    [
        ([REORDER], True),
        ([REORDER, {"kind": "undetermined"}], True),
        ([], False),
        ([REORDER, {"kind": "physics"}], False),
        ([REORDER | {"order": np.argsort(BY_DEPTH).tolist()}], False),
        ([REORDER | {"in_actions": False}], False),
        ([{"kind": "reorder"}], False),
    ],
)
def test_a_right_explanation_names_every_fault_and_no_other(changes, right):
    assert is_right(changes, made("breadth_first")) == right
    assert is_right(changes, made("none")) == (not changes)


def test_details_count():
    [tilt], [flip], [scale] = made("tilt"), made("flip"), made("one_action_scale")
    turn = {"kind": "rotation", "axis": tilt.spec["axis"]}
    assert [tilt.is_named_by(turn | {"degrees": by}) for by in (13, 21, -15)] == [1, 0, 0]
    names = pup().action_space.names
    sign = {"kind": "sign", "joint": flip.spec["joint"], "side": "both", "offset": 0.2}
    assert not any(flip.is_named_by(sign | other) for other in ({"offset": 0}, {"side": "motors"}))
    [late], delay = made("sensors_2_late"), {"kind": "delay", "steps": 2}
    assert [late.is_named_by(delay | {"side": side}) for side in ("sensors", "actions")] == [1, 0]
    named = [flip.is_named_by(sign | {"joint": at}) for at in range(12)]
    assert named == [name == flip.spec["joint"] for name in names]
    assert scale.is_named_by(scale.spec)
    assert not scale.is_named_by(scale.spec | {"actions": list(range(12))})
    assert not scale.is_named_by(scale.spec | {"factor": 1 / scale.spec["factor"]})


def test_a_log_is_one_failed_run_and_the_truth_recovers_everything(tmp_path):
    bench, cost = Bench(ROBOTS["pup"].settings(tmp_path), 2, tmp_path), Cost()
    faults = made("left_right")
    specs = [GAP, faults[0].spec]
    log = bench.log(Watched(bench.target(specs), cost), seed=0)
    observations, actions = (log.filter(like=name).to_numpy() for name in ("obs_", "action_"))
    np.testing.assert_allclose(actions, trot(observations), atol=1e-4)
    assert 15 <= len(log) < 100 and log.time[10] == pytest.approx(0.2)
    assert cost == Cost(len(log), 1, 1, np.abs(actions).max())
    assert len(bench.log(bench.target([GAP]), seed=0)) == 100

    exact = bench.score(truth(bench.target(specs)).undo, [GAP], faults)
    assert exact["recovery"] == pytest.approx(1, abs=0.02) and exact["recovery_error"] < 0.02
    assert bench.score(None, [GAP], faults)["recovery"] < 0.3


def test_the_tables_count_what_they_say():
    usual = {"robot": "h1", "mode": "live", "seed": 0, "right": True, "recovery_error": 0.02}
    usual |= dict.fromkeys([*report.COSTS, "of_source", "policy_largest_action"], 1)
    usual |= {"verdict": "restored", "recovery": 1, "healthy_of_source": 1, "is_identity": True}
    rows = [
        {"fault": "flip"},
        {"fault": "flip", "right": False, "verdict": "partial"},
        {"fault": "tilt", "recovery": 0.89},
        {"fault": "three", "recovery": 0.87},
        {"fault": "three", "resets": 9},
        {"fault": "three"},
        {"fault": "none", "verdict": "unchanged"},
        {"fault": "none", "verdict": "failed", "healthy_of_source": 0.8, "is_identity": False},
    ]
    tables = list(report.tables(pd.DataFrame([usual | row for row in rows])).values())
    assert tables[1].solved.item() == tables[2].filter(like="8 resets").squeeze() == "1 of 3"
    assert tables[3].iloc[0, :2].tolist() == ["1 of 2", "1 of 1"]
    assert tables[-2].iloc[0].tolist() == ["1 of 6", "4 of 6", "7 of 8"]
    assert tables[-1].recovery.tolist() == [0.87]


@pytest.mark.slow
def test_a_case_runs_once(tmp_path, capsys):
    words = [".", "--robot", "pup", "--fault", "mounting", "--seed", "0", "--episodes", "2"]
    for _ in range(2):
        main([*words, "--results", str(tmp_path)])
    assert capsys.readouterr().out.count("pup mounting log 0") == 1
    row = json.loads((tmp_path / "pup-mounting-log-0.json").read_text())
    assert row["verdict"] != "error" and row["resets"] == 1 and row["seconds"] > 0
