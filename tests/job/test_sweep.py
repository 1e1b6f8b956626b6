"""Sweeps on real Tune, logged to real MLflow."""

import csv
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from tail_dist.config.sweep import read_sweep
from tail_dist.errors import InputError
from tail_dist.job.sweep import run_sweep
from tail_dist.store.version import VERSION
from tests.robots import TURNED, Robot, is_gone, stored_episodes, wait_until, write_config


def tracked_runs():
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    runs = client.search_runs([client.get_experiment_by_name("tail-dist").experiment_id])
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [
        run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    ]
    assert len(children) == len(runs) - 1
    return client, parent, children


def test_a_killed_sweep_resumes_with_one_child_for_each_trial(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TAIL_DIST_COMMIT", "c0ffee")
    sweep = {"parameters": {"method": ["auto", "tail"], "seed": [0, 1]}, "concurrent": 1}
    # No trial takes more than its cap, so this pause comes after the first has finished.
    robot = Robot(tmp_path / "diary", "pause", at_step=1050)
    file = write_config(tmp_path / "sweep.yaml", robot, workers=0, out="sweep", sweep=sweep)
    with subprocess.Popen([sys.executable, "-m", "tail_dist", "sweep", file]) as driver:
        wait_until(lambda: robot.events("fault"))
        processes = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    wait_until(lambda: all(map(is_gone, processes)))
    _, parent, children = tracked_runs()
    assert parent.info.status == "KILLED"
    assert {child.info.status for child in children} == {"FINISHED", "KILLED"}

    result = run_sweep(read_sweep(file))
    folders = list(tmp_path.glob("sweep/trials/*"))
    kept = sum(episode.steps for folder in folders for episode in stored_episodes(folder))
    assert 0 <= robot.steps - kept <= 50, "Only the episode that was under way is taken again."
    client, parent, children = tracked_runs()
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert sorted((run.data.params["method"], run.data.params["seed"]) for run in children) == [
        (method, seed) for method in ("auto", "tail") for seed in "01"
    ]
    assert all(
        {"success", "target_return", "target_steps"} <= set(r.data.metrics) for r in children
    )
    assert {
        (run.data.tags["tail_dist.version"], run.data.tags["mlflow.source.git.commit"])
        for run in (parent, *children)
    } == {(VERSION, "c0ffee")}
    taken = [run.data.metrics["target_steps"] for run in children]
    assert parent.data.metrics["target_steps/mean"] == pytest.approx(sum(taken) / 4)
    assert parent.data.metrics["trials"] == 4
    artifacts = {each.path for each in client.list_artifacts(parent.info.run_id, "figures")}
    assert artifacts == {"figures/heat_map.png", "figures/curves.png"}
    with Path(
        client.download_artifacts(parent.info.run_id, "summary.csv", tmp_path)
    ).open() as table:
        rows = list(csv.DictReader(table))
    assert [row["outcome"] for row in rows] == [trial.outcome for trial in result.trials]
    assert [row["outcome"] for row in rows if row["method"] == "auto"] == ["restored"] * 2

    steps = robot.steps
    more = run_sweep(
        read_sweep(file, ["sweep.parameters.method=[auto]", "sweep.parameters.seed=[0, 2]"])
    )
    assert [trial.name for trial in more.trials] == ["method=auto,seed=0", "method=auto,seed=2"]
    assert robot.steps - steps == more.trials[1].final["target_steps"]
    summary = tracked_runs()[1].data.metrics
    assert (summary["trials"], summary["trials/restored"], summary["success/min"]) == (2, 2, 1)

    with pytest.raises(InputError, match="another target_steps"):
        run_sweep(read_sweep(file, ["target_steps=900"]))


def test_a_scheduler_stops_laggards_and_a_failed_trial_spares_the_rest(ray_cluster, tmp_path):
    sweep = {
        "parameters": {
            "target.distortions.degrees": [1, 180, "sideways"],
            "tail.alpha": {"loguniform": [2, 8]},
        },
        "metric": "undo_error",
        "mode": "min",
        "scheduler": {"name": "asha", "args": {"grace_period": 300}},
        "concurrent": 1,
    }
    file = write_config(tmp_path / "sweep.yaml", Robot(tmp_path), target=TURNED, sweep=sweep)
    good, laggard, broken = run_sweep(read_sweep(file, ["method=tail", "workers=0"])).trials
    assert (laggard.outcome, broken.outcome) == ("stopped", "error")
    assert "degrees" in broken.error
    assert 2 <= good.values["tail.alpha"] == laggard.values["tail.alpha"] <= 8
    _, _, children = tracked_runs()
    assert Counter(run.info.status for run in children) == Counter(["FINISHED", "KILLED", "FAILED"])


def test_a_sweep_that_the_cluster_cannot_hold_is_refused(ray_cluster, tmp_path):
    sweep, robot = {"parameters": {"seed": [0]}}, Robot(tmp_path / "diary")
    file = write_config(tmp_path / "sweep.yaml", robot, tracking=False, sweep=sweep)
    with pytest.raises(InputError, match="cannot give"):
        run_sweep(read_sweep(file, ["cluster.worker_cpus=4096"]))
