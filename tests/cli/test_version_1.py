"""What the first release stored still opens. The files in `version_1` are never regenerated.

`version_1/run` is a whole run on an arm whose angles are exchanged, with 0.5 added to the first,
whose speeds are in degrees, and whose actions are exchanged, with one reversed.
"""

import json
import runpy
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.methods.settings import MethodSettings
from tail_dist.policies.loading import load_policy
from tail_dist.store.folder import RunFolder
from tail_dist.store.state import check_usable, parameters_of
from tests.robots import stored_episodes

STORED = Path(__file__).parent / "version_1"
SHOWN, MEANT = np.array([0.2, 0.1, 57.3, -114.6]), [0.1, -0.3, 1, -2]
CHOSEN, SENT = np.array([0.25, 0.5]), [-0.5, 0.25]


@pytest.fixture(autouse=True)
def _stored_run(_temporary_working_folder, monkeypatch):
    shutil.copytree(STORED / "run", "run")
    monkeypatch.syspath_prepend(STORED)


def test_load():
    undo = tail_dist.load("run")
    np.testing.assert_allclose(undo(SHOWN), [0.1, -0.30001671, 0.99978977, -2.00013378], atol=1e-7)
    assert undo.action(CHOSEN).tolist() == SENT
    assert undo.source.names == ("shoulder", "elbow", "shoulder_speed", "elbow_speed")
    assert sum(episode.steps for episode in stored_episodes("run")) == 500


def test_explain(run):
    code, text = run("explain", "run")
    assert code == 0, text
    for words in ("restored", "order [1, 0]", "0.50001 ± 0.00010", "degrees", "1 is reversed"):
        assert words in text
    assert json.loads(run("explain", "run", "--json")[1])["verdict"] == "restored"


def test_evaluate(run):
    code, text = run("evaluate", "run", "--episodes=2", "--json")
    assert code == 0, text
    [report] = json.loads(text)
    assert report["score"]["recovery"] == pytest.approx(1, abs=1e-3)
    assert report["score"]["naive"] < report["score"]["adapted"] - 40


def test_export(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    code, text = run("export", "run")
    assert code == 0, text
    plain = runpy.run_path("run/export/undo.py")
    np.testing.assert_allclose(plain["undo"](SHOWN), MEANT, atol=1e-3)
    assert plain["action"](CHOSEN).tolist() == SENT

    def graph(name, **inputs):
        return onnxruntime.InferenceSession(f"run/export/{name}.onnx").run(None, inputs)[0][0]

    np.testing.assert_allclose(graph("undo", observation=SHOWN[None]), MEANT, atol=1e-3)
    assert graph("action", action=np.float32([CHOSEN])).tolist() == SENT
    # The policy chooses 2 (goal - angle) - 0.6 speed = (0.8, 1).
    np.testing.assert_allclose(graph("adapted", observation=SHOWN[None]), [-1, 0.8], atol=1e-3)


def test_a_learned_policy():
    spaces = ObservationLayout.vector(4), ActionSpec(low=(-1.0, -1.0), high=(1.0, 1.0))
    policy = load_policy(STORED / "policy.safetensors", *spaces)
    actions, _ = policy.act(np.array([[0.7, -0.3, 0.1, 0.2]]))
    np.testing.assert_allclose(actions, [[0.17670922, -0.3348664]], atol=1e-5)


def test_settings_that_came_later_do_not_count_as_changed():
    folder = RunFolder("run", Path("run"))
    stored = json.loads(Path("run/run.json").read_text())["parameters"]
    stored = parameters_of(asdict(MethodSettings())) | stored
    check_usable(folder, stored, resume=True)
    with pytest.raises(InputError, match=r"another tail\.starts"):
        check_usable(folder, stored | {"tail.starts": 4}, resume=True)
