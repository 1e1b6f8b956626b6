import json
from dataclasses import replace

import pytest

from benchmarks.paper import running, tables
from benchmarks.paper.cases import EXPERIMENTS, HIGH, tail
from benchmarks.paper.sources import Mirrored
from tail_dist.errors import InputError
from tests.methods.tail.worlds import HighEntropy, Linear, problem_of, sample


class Untrained:
    cache = None

    def policy(self, task, name):
        return HighEntropy()


def test_a_result_is_measured_kept_and_tabulated(tmp_path, monkeypatch):
    case = replace(tail(HIGH, critic_steps=1), budget=200)
    result = running.result_of(case, 0, Untrained(), tmp_path)
    assert result["curves"][0]["error"] == pytest.approx(70)
    assert result["curves"][-1]["steps"] == result["steps"] <= 200
    table = tables.experiment_table(EXPERIMENTS["tail"], {"a row": [result]})
    assert "| a row | 0 of 1 |" in table

    monkeypatch.delattr(running, "run")
    assert running.result_of(case, 0, Untrained(), tmp_path)["error"] == result["error"]
    (path,) = tmp_path.glob("*/result.json")
    path.write_text(json.dumps({**result, "version": 2}))
    with pytest.raises(InputError, match="version 2"):
        running.result_of(case, 0, Untrained(), tmp_path)


def test_the_mirrored_policy_takes_the_mirrored_route():
    along_the_walls = Linear([[0, 0], [-60, 0], [0, 0], [0, 0]], [-99, 390, -99, 0])
    source = problem_of([], [along_the_walls, Mirrored(along_the_walls)]).source
    first, second = (sample(source, 1, policy)[0].observations for policy in (0, 1))
    assert first[7].tolist() == [7, 0]
    assert second.tolist() == first[:, ::-1].tolist()
