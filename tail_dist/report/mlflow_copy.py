"""The process that copies a run or a sweep to MLflow, until its input closes.

The folder is the truth. Copying it again changes nothing, so an outage needs no queue.
"""

import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from tail_dist.episodes.stored import to_json
from tail_dist.report.mlflow_model import save_model
from tail_dist.report.sweep_summary import title
from tail_dist.store.folder import MAP, METRICS, RESULT, RESULTS, STATE, TRIAL, TRIALS, read_stored
from tail_dist.store.metrics import read_rows
from tail_dist.store.public import public_content, public_state
from tail_dist.store.redaction import scrubbed
from tail_dist.store.state import Status

PASS_SECONDS = 2
LONGEST_VALUE = 6000
GONE = ("INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_DOES_NOT_EXIST")
ID, COPIED = "tail_dist.id", "tail_dist.copied"
CODE_TAGS = {"version": "tail_dist.version", "commit": "mlflow.source.git.commit"}


class Copier:
    def __init__(self, folder: Path, uri: str) -> None:
        self._folder, self._uri = folder, uri
        self._runs: dict[Path, _RunCopy] = {}
        self._database = None
        if uri.startswith("sqlite:///"):
            self._database = Path(uri.removeprefix("sqlite:///").partition("?")[0]).absolute()

    def copy(self, is_last: bool) -> None:
        try:
            self._copy(is_last)
        except MlflowException as error:
            if error.error_code not in GONE:
                raise
            # The experiment or a run was deleted since the last pass.
            self._runs.clear()
            vars(self).pop("_experiment", None)
            self._copy(is_last)

    def _copy(self, is_last: bool) -> None:
        parent = self._run(self._folder, None)
        for state in sorted(self._folder.glob(f"{TRIALS}/*/{STATE}")):
            self._run(state.parent, parent).copy(is_last)
        parent.copy(is_last)

    def _run(self, folder: Path, parent: "_RunCopy | None") -> "_RunCopy":
        if folder not in self._runs:
            self._runs[folder] = _RunCopy(*self._experiment, folder, parent)
        return self._runs[folder]

    @cached_property
    def _experiment(self) -> tuple[MlflowClient, str]:
        if self._database is None:
            return self._open(None)
        self._database.parent.mkdir(parents=True, exist_ok=True)
        # Two processes that create one SQLite store at once corrupt it.
        with FileLock(f"{self._database}.lock"):
            # Artifacts would otherwise go under whichever folder the run was started in.
            return self._open((self._database.parent / "mlartifacts").as_uri())

    def _open(self, artifacts: str | None) -> tuple[MlflowClient, str]:
        client, name = MlflowClient(self._uri), _state(self._folder)["experiment"]
        found = client.get_experiment_by_name(name)
        is_deleted = found is not None and found.lifecycle_stage == "deleted"
        if is_deleted:
            # A deleted experiment keeps its name, and only an active one can be given another.
            client.restore_experiment(found.experiment_id)
            client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            client.delete_experiment(found.experiment_id)
        if found is None or is_deleted:
            try:
                client.create_experiment(name, artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = client.get_experiment_by_name(name)
        assert experiment is not None
        return client, experiment.experiment_id


class _RunCopy:
    def __init__(
        self, client: MlflowClient, experiment: str, folder: Path, parent: "_RunCopy | None"
    ) -> None:
        self._client, self._folder = client, folder
        state = _state(folder)
        run = self._find_or_create(experiment, state, parent)
        self.id: str = run.info.run_id
        self._copied = run.data.tags.get(COPIED)
        self._metrics_sent = 0
        parameters = {_name(key): _text(value) for key, value in state["parameters"].items()}
        held, code = run.data.params, state.get("code", {})
        # MLflow never changes a parameter, so what a resume changed becomes a tag.
        client.log_batch(
            self.id,
            params=[Param(key, value) for key, value in parameters.items() if key not in held],
            tags=[RunTag(CODE_TAGS[name], value) for name, value in code.items()]
            + [
                RunTag(f"resumed_with.{key}", value)
                for key, value in parameters.items()
                if held.get(key, value) != value
            ],
        )

    def copy(self, is_last: bool) -> None:
        # Read before the metrics, so that a run that has ended has logged them all.
        state = _state(self._folder)
        status = state["status"]
        if status == Status.RUNNING and is_last:
            status = Status.KILLED
        mark = f"{status} {state.get('ended', '')}".strip()
        if status != Status.RUNNING and mark == self._copied and "ended" in state:
            return
        self._copy_metrics()
        if mark == self._copied:
            return
        if status == Status.RUNNING:
            self._client.update_run(self.id, status=status)
        else:
            self._copy_results(state)
            ended = int(1000 * state.get("ended", time.time()))
            self._client.set_terminated(self.id, status, ended)
        self._client.set_tag(self.id, COPIED, mark)
        self._copied = mark

    def _find_or_create(
        self, experiment: str, state: Mapping[str, Any], parent: "_RunCopy | None"
    ) -> Run:
        if found := self._client.search_runs([experiment], f"tags.`{ID}` = '{state['id']}'"):
            return found[0]
        tags = {ID: state["id"], "run_folder": state["location"], "mlflow.source.name": "tail-dist"}
        if parent is not None:
            tags["mlflow.parentRunId"] = parent.id
        name = state["location"].partition("?")[0].rstrip("/").rpartition("/")[2]
        if trial := read_stored(self._folder / TRIAL):
            name = title(trial["values"])
        return self._client.create_run(experiment, int(1000 * state["started"]), tags, name)

    def _copy_metrics(self) -> None:
        rows, end = read_rows(self._folder / METRICS, self._metrics_sent)
        metrics = [
            Metric(_name(name), value, int(1000 * row.time), row.step)
            for row in rows
            for name, value in row.values.items()
        ]
        if metrics:
            self._client.log_batch(self.id, metrics)
        self._metrics_sent = end

    def _copy_results(self, state: Mapping[str, Any]) -> None:
        result = read_stored(self._folder / RESULT) or {}
        for tag, value in (("verdict", result.get("verdict")), ("error", state.get("error"))):
            if value:
                self._client.set_tag(self.id, tag, _text(value))
        if "error" not in state and "error" in self._client.get_run(self.id).data.tags:
            self._client.delete_tag(self.id, "error")
        with tempfile.TemporaryDirectory() as scratch:
            self._copy_artifacts(scratch)

    def _copy_artifacts(self, scratch: str) -> None:
        for name in RESULTS:
            if (path := self._folder / name).is_dir():
                self._client.log_artifacts(self.id, str(path), name)
            elif path.exists():
                Path(scratch, name).write_bytes(public_content(path))
        if (self._folder / MAP).is_dir():
            save_model(self._folder / MAP, Path(scratch, "model"))
        self._client.log_artifacts(self.id, scratch)


def _state(folder: Path) -> dict[str, Any]:
    if read_stored(folder / STATE) is None:
        raise FileNotFoundError(f"{folder} holds no run.")
    return public_state(folder)


def _name(key: str) -> str:
    """With only the characters that MLflow allows."""
    return re.sub(r"[^\w.\- /]", "_", key)


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else to_json(value))[:LONGEST_VALUE]


def main() -> None:
    folder, uri = Path(sys.argv[1]), os.environ["MLFLOW_TRACKING_URI"]
    closed = threading.Event()

    def await_closing() -> None:
        os.read(sys.stdin.fileno(), 1)
        closed.set()

    threading.Thread(target=await_closing, daemon=True).start()
    copier = Copier(folder, uri)
    # The copier of a killed attempt may still be at work, and must have the earlier word.
    with FileLock(folder / ".mlflow.lock"):
        while True:
            is_last = closed.is_set()
            try:
                copier.copy(is_last)
            except Exception as error:
                if is_last:
                    print(" ".join(scrubbed(str(error)).split())[:300], flush=True)
                    sys.exit(1)
            if is_last:
                return
            closed.wait(PASS_SECONDS)
