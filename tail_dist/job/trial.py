"""One trial of a sweep: a whole run, in a folder that its values name.

A trial's own process stays on the sweep's node, which has the user's files and the run folders.
Its learner and rollout actors go anywhere, so the nodes need no disk in common.
"""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tail_dist.cluster.embedded import environment_with
from tail_dist.cluster.parcels import Parcel
from tail_dist.cluster.placement import LEAST, Resources, place, place_on_own_node, place_trial
from tail_dist.cluster.tuning import Report
from tail_dist.config import Config
from tail_dist.config.sweep import Sweep
from tail_dist.errors import InputError, TailDistError
from tail_dist.job.adaptation import adapt_in
from tail_dist.report.sweep_summary import TrialRecord, short_names, title
from tail_dist.stopping import StopFile, stopped_with
from tail_dist.store.folder import RESULT, STATE, TRIAL, TRIALS, RunFolder, locked
from tail_dist.store.redaction import scrubbed
from tail_dist.store.state import Status, parameters_of, running

LOCK_SECONDS = 3600
"""How long to wait for a trial that drew the same values, or is left from a killed sweep."""
STOPPING_SECONDS = 40
LONGEST_NAME = 100


@dataclass(frozen=True)
class TrialRunner:
    sweep: Sweep
    location: str
    path: Path
    surroundings: Parcel
    """The driver's search path and working folder."""
    variables: Mapping[str, str]
    """The driver's environment variables that the config refers to, and its commit."""
    show_progress: bool
    driver: StopFile | None

    def run(self, values: Mapping[str, Any], report: Report) -> None:
        with environment_with(self.variables):
            try:
                return self._run(values, report)
            except Exception as error:
                cause = scrubbed(str(error) or repr(error), self.sweep.config(values).secrets)
        # Tune saves the error with its whole chain of causes, so this one has none.
        raise TailDistError(cause)

    def _run(self, values: Mapping[str, Any], report: Report) -> None:
        self.surroundings.open()
        folder, settings = self._folder(values), self.sweep.settings

        def listen(steps: int, metrics: Mapping[str, float]) -> None:
            # The last report, which has target_steps, comes once the run is safe on disk.
            if settings.scheduler and settings.metric in metrics and "target_steps" not in metrics:
                report({**metrics, "target_steps": steps})

        with stopped_with(self.driver), locked(folder.path, wait_seconds=LOCK_SECONDS):
            if not (folder.path / RESULT).exists():
                folder.write(TRIAL, {"values": values})
                adapt_in(folder, self._placed(values), listen)
        report(TrialRecord.read(folder.path).final)

    def bundles(self, values: Mapping[str, Any]) -> list[Resources]:
        config = self._placed(values)
        if not config.workers:
            return [place_on_own_node(config.cluster)]
        actors = place(config.cluster, config.workers).bundles
        # Ray refuses a bundle that is empty.
        actors = [{**bundle, "CPU": max(bundle["CPU"], LEAST)} for bundle in actors]
        return [place_on_own_node(replace(config.cluster, learner_cpus=0, learner_gpus=0)), *actors]

    def announce(self, values: Mapping[str, Any]) -> None:
        if self.show_progress:
            path = self._folder(values).path
            outcome = TrialRecord.read(path).outcome if (path / TRIAL).exists() else "error"
            print(f"{title(values)}: {outcome}", file=sys.stderr)

    def await_stopping(self) -> None:
        """A trial holds its folder until it has closed its target and saved its steps."""
        for folder in self.path.glob(f"{TRIALS}/*/"):
            with suppress(InputError), locked(folder, wait_seconds=STOPPING_SECONDS):
                pass

    def record_failure(self, values: Mapping[str, Any], error: str) -> None:
        """A trial that never started, or whose process died, could not say so itself."""
        folder, config = self._folder(values), self.sweep.config(values)
        if (folder.read(STATE) or {}).get("status") != Status.FAILED:
            folder.write(TRIAL, {"values": values})
            parameters = parameters_of(config.as_data())
            with (
                suppress(TailDistError),
                running(folder, "run", config.experiment, parameters, config.secrets),
            ):
                raise TailDistError(error.strip().splitlines()[-1])

    def _placed(self, values: Mapping[str, Any]) -> Config:
        """The config, with the resources that Tune reserves for it spelled out."""
        config = self.sweep.config(values)
        cluster = config.cluster_settings
        if config.workers:
            placement = place_trial(cluster, config.workers, self.sweep.settings.concurrent)
            cluster = replace(
                cluster,
                worker_cpus=placement.worker["CPU"],
                learner_cpus=placement.learner["CPU"],
                learner_gpus=placement.learner["GPU"],
            )
        elif cluster.learner_cpus is None:
            cluster = replace(cluster, learner_cpus=1)
        sources = config.source_workers or config.workers or None
        placed = {"cluster": cluster, "source_workers": sources}
        return config.model_copy(update=placed | {"tracking": False, "progress": False})

    def _folder(self, values: Mapping[str, Any]) -> RunFolder:
        names = short_names(list(values))
        exact = ",".join(f"{names[key]}={value}" for key, value in values.items())
        name = re.sub(r"[^\w.,=-]+", "_", re.sub(r"(\.\d{4})\d+", r"\1", exact), flags=re.ASCII)
        if name != exact or len(name) > LONGEST_NAME:
            digest = hashlib.sha256(json.dumps(values).encode()).hexdigest()
            name = f"{name[:LONGEST_NAME]}-{digest[:8]}"
        return RunFolder(self.location, self.path).child(f"{TRIALS}/{name}")
