"""A sweep, from its file to its summary."""

import hashlib
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from tail_dist.cluster.embedded import starting_ray
from tail_dist.config import Config
from tail_dist.config.sweep import PARAMETERS, Sweep
from tail_dist.config.variables import variables_in
from tail_dist.errors import InputError
from tail_dist.job import inputs
from tail_dist.job.adaptation import warn_untracked
from tail_dist.job.outputs import spared, write_figures
from tail_dist.job.policy_check import check_policies, refuse_fatal
from tail_dist.report.progress import Progress
from tail_dist.report.sweep_summary import TrialRecord, summary_csv, summary_metrics
from tail_dist.report.tracking import tracked
from tail_dist.rollout.runner import Role, Runner
from tail_dist.stopping import stop_file, stopped_by_signals
from tail_dist.store.folder import (
    CONFIG,
    METRICS,
    STATE,
    SUMMARY,
    TRIAL,
    TRIALS,
    RunFolder,
    claimed,
    read_stored,
)
from tail_dist.store.locations import joined, run_location
from tail_dist.store.metrics import MetricsLog, read_rows
from tail_dist.store.redaction import redacted, withheld
from tail_dist.store.state import check_free, differences, parameters_of, running
from tail_dist.store.version import COMMIT_VARIABLE, commit
from tail_dist.yaml_text import to_yaml


@dataclass(frozen=True)
class SweepResult:
    location: str
    metric: str
    trials: list[TrialRecord]


def run_sweep(sweep: Sweep, name: str = "sweep") -> SweepResult:
    """Running it again with the same `out` resumes it."""
    # Every combination is checked before any runs.
    examples = list(sweep.examples())
    first = examples[0]
    if first.target is None:
        raise InputError("The key 'target' is missing.")
    if any(config.approve for config in examples):
        raise InputError("A sweep's trials run unattended, so approve must be false.")
    is_scored = first.is_experiment and first.score_episodes
    metric = sweep.settings.metric or ("undo_error" if is_scored else "success")
    location = run_location(first.out, name)
    settings = sweep.as_data() | {"out": location}
    parameters = parameters_of(settings)
    del parameters["sweep.concurrent"]
    secrets = [secret for config in examples for secret in config.secrets]
    with (
        stopped_by_signals(),
        claimed(location) as folder,
        Progress(first.progress) as progress,
        ExitStack() as tracking,
    ):
        _check_usable(folder, parameters, list(sweep.settings.parameters))
        with running(folder, "sweep", first.experiment, parameters, secrets):
            folder.write(CONFIG, to_yaml(redacted(settings)))
            if first.tracking:
                tracking.enter_context(tracked(folder.path, partial(warn_untracked, folder)))
            if first.cache_folder is None:
                # The trials still share their sources, in the sweep's own folder.
                sweep = replace(sweep, data={**sweep.data, "cache": folder.path / "cache"})
            try:
                _run_trials(sweep, folder, progress)
            finally:
                folder.publish_missing(folder.path / TRIALS)
            progress.phase("Summing up")
            trials = _summarise(sweep, folder, metric)
        if first.tracking:
            progress.phase("Logging to MLflow")
    return SweepResult(location, metric, trials)


def _check_usable(folder: RunFolder, parameters: dict[str, object], swept: list[str]) -> None:
    """The swept keys may get other values, such as more seeds. All else must be as it was."""
    check_free(folder, "sweep")
    state = folder.read(STATE)
    trial = next((read_stored(file) for file in folder.path.glob(f"{TRIALS}/*/{TRIAL}")), None)
    if state is None or trial is None:
        return
    changed = [
        key
        for key in differences(state["parameters"], parameters)
        if not key.startswith((PARAMETERS, "sweep.samples"))
    ]
    if list(trial["values"]) != swept:
        changed = ["list of swept keys"]
    if changed:
        raise InputError(
            f"{folder.location} holds a sweep with another {', '.join(changed)}. "
            "Choose another folder with out=FOLDER."
        )


def _run_trials(sweep: Sweep, folder: RunFolder, progress: Progress) -> None:
    examples = list(sweep.examples())
    first = examples[0]
    with starting_ray(first.cluster.address) as connect:
        progress.phase("Starting Ray")
        from tail_dist.cluster.parcels import Parcel
        from tail_dist.cluster.placement import WAIT_SECONDS
        from tail_dist.cluster.tuning import TrialPlan, run_trials
        from tail_dist.job.trial import TrialRunner

        connect()
        progress.phase("Preparing the source policies")
        _prepare_sources(examples, folder, progress)
        runner = TrialRunner(
            sweep,
            folder.location,
            folder.path,
            Parcel(None),
            variables_in(sweep.as_data()) | {COMMIT_VARIABLE: commit()},
            first.progress,
            stop_file(),
        )
        axes = sweep.settings.parameters
        # A request that cannot be met is refused here, and not from inside Tune's loop.
        bundles = runner.bundles({key: axis.examples[-1] for key, axis in axes.items()})
        trials = TrialPlan(
            sweep.settings,
            runner.run,
            runner.bundles,
            runner.announce,
            runner.await_stopping,
            first.seed,
            max(config.target_steps for config in examples),
            first.cluster.wait_seconds or WAIT_SECONDS,
        )
        progress.phase("Running the trials")
        # Tune restores only the same search on the same node. A new one finds its trials on disk.
        search = repr([withheld(sweep.as_data()), bundles, folder.path]).encode()
        name = hashlib.sha256(search).hexdigest()[:8]
        restore = any(folder.path.glob(f"tune/{name}/experiment_state-*.json"))
        for values, error in run_trials(trials, joined(folder.location, "tune"), name, restore):
            runner.record_failure(values, error)


def _prepare_sources(examples: list[Config], folder: RunFolder, progress: Progress) -> None:
    """Train and try each distinct policy once, so that the trials find it in the cache."""
    distinct = {repr((config.source, config.policy)): config for config in examples}
    for config in distinct.values():
        entries = inputs.trained(config, folder.path, progress.show_detail)
        if config.source.recording is None:
            with closing(Runner(config.source.maker(), Role.SOURCE)) as runner:
                inputs.tried_in_source(config, entries, runner)
                refuse_fatal(check_policies(config, runner), config.source.assumptions)
    progress.show_detail("")


def _summarise(sweep: Sweep, folder: RunFolder, metric: str) -> list[TrialRecord]:
    from tail_dist.report.sweep_figures import curves_by_key, heat_map

    files = folder.path.glob(f"{TRIALS}/*/{TRIAL}")
    axes = sweep.settings.parameters
    records = [TrialRecord.read(file.parent) for file in files]
    trials = sorted(
        (each for each in records if all(a.holds(each.values[key]) for key, a in axes.items())),
        key=lambda trial: [
            trial.values[key] if axis.listed is None else axis.listed.index(trial.values[key])
            for key, axis in axes.items()
        ],
    )
    folder.write(SUMMARY, summary_csv(trials))
    # MLflow shows a metric's highest step, so a sweep that is resumed logs at the next.
    step = len(read_rows(folder.path / METRICS)[0])
    MetricsLog(folder.path / METRICS).add(step, summary_metrics(trials, metric))
    listed = [key for key, axis in axes.items() if axis.listed and key != "seed"]
    drawn = [key for key, axis in axes.items() if not axis.listed and key != "seed"]
    with spared("The figures could not be drawn"):
        figures = {
            "heat_map.png": heat_map(trials, listed, metric),
            "curves.png": curves_by_key(trials, listed, drawn, metric),
        }
        write_figures(folder, figures)
    return trials
