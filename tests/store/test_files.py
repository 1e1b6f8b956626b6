import json
from pathlib import Path

import numpy as np
import pytest

from tail_dist.errors import InputError, TailDistError
from tail_dist.rollout.ledger import Ledger
from tail_dist.store.checkpoints import StoredCheckpoints
from tail_dist.store.folder import claimed
from tail_dist.store.locations import joined, run_location
from tail_dist.store.metrics import MetricsLog, read_curves
from tail_dist.store.state import parameters_of


def test_results_leave_a_jobs_temporary_folder():
    job = "/tmp/ray/session_1/runtime_resources/working_dir_files/_ray_pkg_1f"
    assert run_location(f"{job}/runs/a", "") == str(Path.home() / "tail-dist/runs/a")
    assert run_location("/data/runs/a", "") == "/data/runs/a"


@pytest.mark.parametrize("out", ["s3://key:se/cret@bucket/run", "abfs://box/run?a=1&sig=secret"])
def test_a_password_never_reaches_the_saved_config(out):
    with pytest.raises(InputError, match="password") as error:
        run_location(out, "")
    assert "cret" not in str(error.value)


def test_a_job_has_the_same_parameters_wherever_ray_unpacks_it():
    one, other = (
        {"policy": [{"path": f"/tmp/ray/{name}/runtime_resources/working_dir_files/{name}/a.zip"}]}
        for name in ("first", "second")
    )
    assert parameters_of(one) == parameters_of(other) == {"policy.0.path": "./a.zip"}


def test_a_name_goes_before_a_uris_query():
    assert (
        joined("s3://b/run?endpoint_override=x", "trials")
        == "s3://b/run/trials?endpoint_override=x"
    )
    assert joined("/runs/why?", "trials") == "/runs/why?/trials"


@pytest.mark.parametrize("is_away", [False, True])
def test_a_sweep_sends_what_its_trials_could_not_or_keeps_its_copy(tmp_path, is_away):
    bucket = tmp_path / "bucket"

    def sweep():
        with claimed(bucket.as_uri()) as folder:
            (folder.path / "trials/a").mkdir(parents=True)
            (folder.path / "trials/a/result.json").write_text("expensive")
            if is_away:
                bucket.write_text("A file in the folder's place makes every upload fail.")
            folder.publish_missing(folder.path / "trials")

    kept = bucket
    if is_away:
        with pytest.raises(TailDistError, match="did not reach") as error:
            sweep()
        kept = Path(str(error.value).rpartition(" is in ")[2].removesuffix("."))
    else:
        sweep()
    assert (kept / "trials/a/result.json").read_text() == "expensive"


def test_metrics_survive_a_kill_in_mid_line_and_are_not_logged_twice(tmp_path):
    file = tmp_path / "metrics.jsonl"
    MetricsLog(file).add(10, {"loss": 3.0, "odd": np.inf})
    with file.open("a") as stream:
        stream.write('{"step": 20, "ti')
    resumed = MetricsLog(file)
    resumed.add(10, {"loss": 3.0, "odd": np.inf})
    resumed.add(20, {"loss": 2.0})
    assert read_curves(file) == {"loss": [(10, 3.0), (20, 2.0)], "odd": [(10, np.inf)]}


def test_a_checkpoint_restores_the_budget_and_serves_only_the_same_settings():
    before, after = Ledger(), Ledger()
    before.position = 120
    with claimed("run") as folder:
        StoredCheckpoints(folder, before, {"alpha": 5}).save("tail", {"weight": np.eye(2)})
        assert StoredCheckpoints(folder, after, {"alpha": 6}).load("tail") is None
        state = StoredCheckpoints(folder, after, {"alpha": 5}).load("tail")
    assert (state["weight"].tolist(), after.position) == ([[1, 0], [0, 1]], 120)


def test_a_newer_run_folder_is_refused():
    with claimed("run") as folder:
        (folder.path / "run.json").write_text(json.dumps({"format": "tail-dist run", "version": 2}))
        with pytest.raises(InputError, match="Upgrade"):
            folder.read("run.json")


@pytest.mark.parametrize("comes_back", [True, False])
def test_files_wait_out_a_storage_outage_and_are_never_dropped(tmp_path, comes_back):
    bucket = tmp_path / "bucket"

    def run():
        with claimed((bucket / "run").as_uri()) as folder:
            bucket.write_text("A file in the folder's place makes every upload fail.")
            folder.write("first.txt", "expensive")
            if comes_back:
                bucket.unlink()

    if comes_back:
        run()
        kept = bucket / "run"
    else:
        with pytest.raises(TailDistError, match="did not reach") as error:
            run()
        kept = Path(str(error.value).rpartition(" is in ")[2].removesuffix("."))
    assert (kept / "first.txt").read_text() == "expensive"
