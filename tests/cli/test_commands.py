"""The command line, as a person runs it."""

import json
import os
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import tail_dist
from tail_dist.envs.grid import CELLS
from tests import robots
from tests.robots import GRID, QUARTER_TURN, Robot, write_config


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """One real demo in an empty folder, with its own Ray cluster and the default MLflow store."""
    folder = tmp_path_factory.mktemp("demo")
    environment = {name: os.environ[name] for name in os.environ if name != "MLFLOW_TRACKING_URI"}
    done = subprocess.run(
        [sys.executable, "-m", "tail_dist", "demo"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    (run_folder,) = folder.glob("runs/demo-*")
    return done, run_folder


def test_the_demo_repairs_the_policy_and_says_so_without_noise(demo):
    done, folder = demo
    result = json.loads((folder / "result.json").read_text())
    assert result["verdict"] == "restored"
    assert (result["score"]["naive_steps"], result["score"]["adapted_steps"]) == (50, 14)
    assert (folder / "figures/trajectories.png").read_bytes().startswith(b"\x89PNG")
    phases = [line for line in done.stderr.splitlines() if "s so far" not in line]
    assert phases == [*result["seconds"], "Logging to MLflow"]
    assert [path.name for path in folder.parents[1].iterdir()] == ["runs"]

    # The lines that deploy the map run as they are printed.
    lines = done.stdout.partition("To deploy it:\n")[2].splitlines()[:3]
    names = {"policy": np.rint, "observation": QUARTER_TURN @ [2, 5]}
    exec("\n".join(line.strip() for line in lines), names)
    assert names["action"].tolist() == [2, 5]


def test_mlflow_holds_the_run_and_a_model_that_loads(demo):
    _, folder = demo
    client = MlflowClient(f"sqlite:///{folder.parent / 'mlflow.db'}")
    (run,) = client.search_runs([client.get_experiment_by_name("tail-dist").experiment_id])
    assert run.info.status == "FINISHED"
    assert run.data.params["target.distortions.0.degrees"] == "90"
    assert {"wasserstein", "target_return", "undo_error"} <= set(run.data.metrics)
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "undo_error")]
    assert max(steps) == run.data.metrics["target_steps"]
    assert "Behind the repair" in mlflow.artifacts.load_text(f"{run.info.artifact_uri}/report.html")
    model = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    expected = tail_dist.load(folder)(CELLS)
    for batch in (CELLS, pd.DataFrame(CELLS)):
        np.testing.assert_array_equal(model.predict(batch), expected)


def test_evaluate_runs_a_map_with_another_policy_and_another_target(demo, run, tmp_path):
    _, folder = demo
    other = f"policy={robots.__file__}:staircase"
    code, output = run("evaluate", folder, other, "--json")
    assert (code, json.loads(output)[0]["score"]["recovery"]) == (0, 1)

    robot = Robot(tmp_path / "diary")
    target = f"target={robots.__file__}:robot", f"target.args.diary={robot.diary}"
    code, output = run("evaluate", folder / "map", other, *target, "--episodes=2", "--json")
    assert json.loads(output)[0]["table"]["return"] == {"after": -14}
    assert robot.steps == 28, "The broken policy runs on a black box only when that is asked for."

    code, errors = run("evaluate", folder / "map", other, "target=CartPole-v1")
    assert (code, errors) == (2, "Error: The map takes 2 channels, but the target shows 4.\n")


def test_bad_input_is_one_line_and_exit_code_2(run, tmp_path):
    config = write_config(tmp_path / "run.yaml", Robot(tmp_path / "diary"))
    code, errors = run("adapt", config, "tail.alpha=0.5")
    assert (code, len(errors.splitlines())) == (2, 1)
    assert errors.startswith("Error: tail: ")


def test_a_target_that_cannot_be_repaired_is_exit_code_3(run, tmp_path):
    blind = {"distortions": [{"kind": "zero", "channels": [0, 1]}]}
    config = write_config(tmp_path / "run.yaml", Robot(tmp_path), source=GRID, target=blind)
    code, output = run("adapt", config, "workers=0", "tracking=false", "method=tail")
    assert code == 3
    assert "To deploy it" not in output


@pytest.mark.parametrize("use", ["--help", "adapt --help", "explain {}", "load"])
def test_light_commands_import_nothing_heavy(demo, use):
    _, folder = demo
    load = ["-c", f"import tail_dist; tail_dist.load({str(folder)!r})([1, 2])"]
    arguments = load if use == "load" else ["-m", "tail_dist", *use.format(folder).split()]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tail_dist.errors" in imported
    assert not imported & {"ray", "mlflow", "torch"}
