"""The worked example of docs/architecture.md: one file, and no other change."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import tail_dist
from tail_dist.cli import app
from tail_dist.faults import FAULTS
from tests.methods.auto.arm import Arm, adapt, reach, states

EXAMPLE = Path(__file__).with_name("crosstalk.py")


@pytest.fixture
def _crosstalk():
    kind = runpy.run_path(str(EXAMPLE))["Crosstalk"]
    yield
    FAULTS.remove(kind)


def test_the_docs_show_this_very_file():
    assert EXAMPLE.read_text() in (Path(__file__).parents[3] / "docs/architecture.md").read_text()


@pytest.mark.usefixtures("_crosstalk")
def test_it_is_simulated_identified_stored_explained_and_exported():
    fault = {"kind": "fault", "name": "Crosstalk", "values": {"channel": 1}}
    result = adapt(reach, Arm, {"distortions": [fault]}, out="run", score_episodes=3)
    assert result.verdict == "restored" and result.score.map_error < 1e-9
    assert [(each["kind"], each["channels"]) for each in result.changes] == [("crosstalk", [1])]

    true = states()
    shown = true + np.outer(true[:, 0], [0, 1, 0, 0])
    np.testing.assert_allclose(tail_dist.load("run")(shown), true, atol=1e-12)
    assert "is added to channel 1" in CliRunner().invoke(app, ["explain", "run"]).output
    CliRunner().invoke(app, ["export", "run"])
    np.testing.assert_allclose(
        runpy.run_path("run/export/undo.py")["undo"](shown), true, atol=1e-12
    )
    graph = onnxruntime.InferenceSession("run/export/undo.onnx")
    np.testing.assert_allclose(graph.run(None, {"observation": shown})[0], true, atol=1e-12)
