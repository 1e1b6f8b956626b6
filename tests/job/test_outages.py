"""A disk that fills up, and an MLflow experiment that is deleted."""

import json
import os
import resource
import shutil
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

import tail_dist
from tail_dist.report.mlflow_copy import Copier
from tests.robots import GRID, Robot, staircase


def test_a_full_disk_is_one_error_and_the_run_resumes(tmp_path):
    robot, limits = Robot(tmp_path / "diary"), resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling(observations):
        # From here on no file can grow, the robot's diary apart, which goes to the null device.
        if robot.steps:
            robot.diary.unlink()
            robot.diary.symlink_to(os.devnull)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        return staircase(observations)

    settings = {"workers": 0, "tracking": False, "progress": False, "out": "run", "resume": True}
    try:
        with pytest.raises(tail_dist.TailDistError, match=r"Cannot write to .*run: ") as error:
            tail_dist.adapt(filling, GRID, robot, **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.__suppress_context__
    assert not list(Path("run").rglob("*.partial"))
    assert tail_dist.adapt(staircase, GRID, robot, **settings).verdict == "restored"


def test_a_deleted_experiment_stays_deleted_and_blocks_nothing(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "cli/version_1/run", tmp_path / "run")
    uri = os.environ["MLFLOW_TRACKING_URI"]
    client, copier = MlflowClient(uri), Copier(run, uri)

    def only_run():
        (found,) = client.search_runs([client.get_experiment_by_name("tail-dist").experiment_id])
        assert found.data.metrics["success"] == 1
        return found.info

    copier.copy(is_last=True)
    for later in (copier, Copier(run, uri)):  # In the middle of a run, and before one.
        old = only_run()
        client.delete_experiment(old.experiment_id)
        state = run / "run.json"
        state.write_text(json.dumps(json.loads(state.read_text()) | {"ended": time.time()}))
        later.copy(is_last=True)
        assert only_run().run_id != old.run_id
        assert client.get_run(old.run_id).info.lifecycle_stage == "deleted"
