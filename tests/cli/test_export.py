"""`tail-dist export` and `tail-dist train-source`, as a person runs them."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import tail_dist

ON_THE_ROBOT = """
import sys
sys.modules.update(dict.fromkeys(["tail_dist", "torch", "ray", "onnx", "gymnasium"]))
import numpy as np, onnxruntime
sys.path.insert(0, sys.argv[1])
from undo import undo

session = onnxruntime.InferenceSession(sys.argv[1] + "/adapted.onnx")
cell = np.zeros(2)
for step in range(1, 51):
    turned = np.array([-cell[1], cell[0]])
    assert np.allclose(undo(turned), cell, atol=1e-3)
    (action,), = session.run(None, {"observation": turned[None]})
    cell = (cell + [(-1, 0), (1, 0), (0, -1), (0, 1)][action]).clip(0, 7)
    if (cell == 7).all():
        break
print(step)
"""


def turned_grid():
    space = gym.spaces.Box(-7, 7, (2,), np.float64)
    grid = gym.make("tail_dist.envs:Grid-v0")
    return gym.wrappers.TransformObservation(grid, lambda at: np.float64([-at[1], at[0]]), space)


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    """A real run, whose policy file walks the diagonal and whose target no config can open."""
    folder = tmp_path_factory.mktemp("export")
    layer = torch.nn.Linear(2, 4)
    weight, bias = torch.tensor([[0, 0], [-9, 9], [0, 0], [9, -9]]), torch.tensor([-9, 5, -9, 0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    torch.save(layer, folder / "policy.pt")
    settings = {"workers": 0, "tracking": False, "progress": False, "out": folder / "run"}
    result = tail_dist.adapt(
        folder / "policy.pt", "tail_dist.envs:Grid-v0", turned_grid, **settings
    )
    assert result.verdict == "restored"
    return folder / "run"


def test_the_export_repairs_the_policy_without_this_package(run, repaired):
    code, text = run("export", repaired)
    assert code == 0, text
    assert "'observation' float64[batch, 2] -> 'action' int64[batch]" in text
    command = [sys.executable, "-I", "-c", ON_THE_ROBOT, repaired / "export"]
    assert subprocess.check_output(command, text=True) == "14\n"


def test_a_file_that_differs_is_replaced_only_when_asked(run, repaired):
    assert run("export", repaired, "--out", "here")[0] == 0
    assert run("export", repaired, "--out", "here")[0] == 0
    Path("here/undo.py").write_text("mine")
    code, text = run("export", repaired, "--out", "here", "--float32")
    assert (code, Path("here/undo.py").read_text()) == (2, "mine")
    assert "--force" in text
    code, text = run("export", repaired, "--out", "here", "--float32", "--force")
    assert code == 0
    assert "float64" not in text


def test_a_bare_map_takes_any_policy_once_the_source_is_named(run, repaired):
    arguments = ("export", repaired / "map", "--out", "here")
    assert "adapted.onnx" not in run(*arguments)[1]
    arguments += ("--policy", repaired.parent / "policy.pt")
    code, text = run(*arguments)
    assert code == 2
    assert "--source" in text
    assert run(*arguments, "--source", "tail_dist.envs:Grid-v0")[0] == 0
    assert Path("here/adapted.onnx").is_file()


def test_the_map_is_still_exported_when_the_run_s_policy_is_gone(run, repaired):
    moved = (repaired.parent / "policy.pt").rename("moved.pt")
    try:
        code, text = run("export", repaired, "--out", "here")
    finally:
        moved.rename(repaired.parent / "policy.pt")
    assert code == 0
    assert "policy.pt does not exist" in text
    assert sorted(path.name for path in Path("here").iterdir()) == [
        "patch.yaml",
        "undo.hpp",
        "undo.onnx",
        "undo.py",
    ]


@pytest.mark.usefixtures("ray_cluster")
def test_train_source_reports_the_behaviour_and_whether_the_regime_was_met(run):
    Path("tree.yaml").write_text("source: tail_dist.envs:Tree-v0\ncache: cache\nprogress: false\n")
    code, text = run("train-source", "tree.yaml", "policy.train.target_return=1", "out=policy")
    assert code == 0, text
    assert "deterministic 1," in text
    assert json.loads(Path("policy/training.json").read_text())["behaviour"]["cells"] == 2
    assert "taken earlier" in run("train-source", "tree.yaml", "policy.train.target_return=1")[1]
    code, text = run("train-source", "tree.yaml", "policy.train={target_return: 2, max_steps: 1}")
    assert code == 3
    assert "did not meet" in text
    assert run("train-source", "tree.yaml", "policy.train.regime=fast")[0] == 2
