"""One adaptation, from a config to a result and a run folder."""

import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from tail_dist.cluster.embedded import starting_ray
from tail_dist.cluster.threads import learner_threads
from tail_dist.config import Config
from tail_dist.envs.servos import read_servos
from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.recordings import Recording, policy_action_spec
from tail_dist.episodes.servos import Servos
from tail_dist.errors import InputError
from tail_dist.job import inputs
from tail_dist.job.engines import Engine, local_engine, ray_engine, run_method
from tail_dist.job.live_target import LiveTarget
from tail_dist.job.outputs import save_figures, save_outcome, spared
from tail_dist.job.policy_check import check_policies, refuse_fatal
from tail_dist.job.reporting import Listener, RunReporter
from tail_dist.job.result import Result
from tail_dist.job.resuming import ResumeRefused
from tail_dist.maps.explain import explain
from tail_dist.methods.problem import Outcome, Problem, Verdict
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.network import exploring
from tail_dist.report.page import report_page
from tail_dist.report.progress import Progress
from tail_dist.report.scoring import Scorer, open_healthy, true_map
from tail_dist.report.tracking import tracked
from tail_dist.rollout.domains import LiveDomain, RecordedDomain
from tail_dist.rollout.ledger import Ledger
from tail_dist.rollout.pools import Environments, LocalPool
from tail_dist.rollout.requests import Domain
from tail_dist.rollout.runner import Role, Runner
from tail_dist.stopping import stopped_by_signals
from tail_dist.store.checkpoints import StoredCheckpoints
from tail_dist.store.folder import (
    CONFIG,
    EPISODES,
    EXPLANATION,
    FIGURES,
    METRICS,
    REPORT,
    RESULT,
    RunFolder,
    claimed,
)
from tail_dist.store.locations import run_location
from tail_dist.store.metrics import MetricsLog
from tail_dist.store.redaction import redacted
from tail_dist.store.state import check_usable, parameters_of, result_kept, running
from tail_dist.yaml_text import to_yaml


def run_adaptation(config: Config, name: str = "adapt") -> Result:
    """`name` starts the run folder's own, where the config gives none."""
    location = run_location(config.out, name)
    with stopped_by_signals(), _tidied(location, config), claimed(location) as folder:
        return adapt_in(folder, config)


@contextmanager
def _tidied(location: str, config: Config) -> Iterator[None]:
    """Bad input leaves no empty folder of our own naming behind."""
    try:
        yield
    except InputError:
        if config.out is None and not any(Path(location).glob(f"{EPISODES}/*")):
            shutil.rmtree(location, ignore_errors=True)
        raise


def adapt_in(folder: RunFolder, config: Config, listener: Listener | None = None) -> Result:
    """Adapt in a folder that the caller has claimed."""
    settings = config.model_copy(update={"out": folder.location}).as_data()
    parameters = parameters_of(settings)
    environments = _environments(config)
    check_usable(folder, parameters, config.resume)
    with Progress(config.progress) as progress, ExitStack() as tracking:
        with (
            result_kept(folder),
            running(folder, "run", config.experiment, parameters, config.secrets),
            ExitStack() as stack,
        ):
            folder.write(CONFIG, to_yaml(redacted(settings)))
            run = _Run(config, folder, progress, listener)
            run.open(environments, stack)
            if config.tracking:
                tracking.enter_context(tracked(folder.path, partial(warn_untracked, folder)))
            try:
                result = run.finish(run.learn())
            except BaseException as error:
                if run.ledger.spent.steps and not isinstance(error, ResumeRefused):
                    progress.note(
                        "The target's episodes are saved. To resume, run this again with "
                        f"out={shlex.quote(folder.location)} resume=true"
                    )
                raise
        if config.tracking:
            progress.phase("Logging to MLflow")
    return result


def warn_untracked(folder: RunFolder, cause: str) -> None:
    print(
        f"MLflow does not have all of this run: {cause}\n"
        f"Nothing is lost. Send it later with: tail-dist sync {folder.location}",
        file=sys.stderr,
    )


def _environments(config: Config) -> Environments:
    environments: dict[str, tuple[Callable[[], Any], Role]] = {}
    for name, maker in config.makers().items():
        environments[name] = maker, Role[name.upper()]
        if config.is_experiment and config.score_episodes:
            environments[f"scored {name}"] = maker, Role.SCORER
    if "scored target" in environments:
        makers = environments["target"][0], environments["source"][0]
        environments["scored healthy"] = partial(open_healthy, *makers), Role.SCORER
    return environments


class _Run:
    def __init__(
        self, config: Config, folder: RunFolder, progress: Progress, listener: Listener | None
    ) -> None:
        self.config, self.folder, self.progress, self.listener = config, folder, progress, listener
        self.ledger = Ledger()
        self.live: LiveTarget | None = None
        self.scorer: Scorer | None = None
        self.servos: Servos | None = None

    def open(self, environments: Environments, stack: ExitStack) -> None:
        """Start the actors and check every input. No target step is taken yet."""
        config, cluster = self.config, self.config.cluster_settings
        connect = stack.enter_context(self._starting_ray())

        @cache
        def start_engine() -> Engine:
            connect()
            return stack.enter_context(
                ray_engine(environments, cluster, config.workers, config.source_workers)
                if config.workers
                else local_engine(environments, cluster)
            )

        if any(policy.train for policy in config.policy):
            self.progress.phase("Training the source policy")
            # Training needs Ray, and the actors can do their imports meanwhile.
            start_engine()
        entries = inputs.trained(config, self.folder.path, self.progress.show_detail)
        self.progress.show_detail("")
        self.progress.phase("Checking the policy and the source")
        source_log, target_log = map(inputs.recording, (config.source, config.full_target))
        if target_log is None and config.target_steps == 0:
            raise InputError("target_steps is 0, which suits only a recorded target.")
        source: inputs.Side | None = source_log
        findings, period = [], source_log and source_log.period
        with ExitStack() as checking:
            if source_log is None:
                runner = checking.enter_context(closing(Runner(*environments["source"])))
                self.policies, self.horizon = inputs.tried_in_source(config, entries, runner)
                findings = check_policies(config, runner)
                with runner.blamed("in its first steps"):
                    self.servos = read_servos(runner.environment)
                # As Gymnasium's MuJoCo tasks and Robot-v0 call the seconds of a step.
                period = getattr(getattr(runner.environment, "unwrapped", None), "dt", None)
                if not config.workers:
                    # It stays open, since some simulators start only once in a process.
                    stack.push(checking.pop_all())
                    source = LocalPool(runner)
            if "scored target" in environments:
                truth = true_map(environments["target"][0], environments["source"][0])

        self.progress.phase("Starting Ray's actors" if config.workers else "Opening the target")
        self.engine = start_engine()
        self.source, self.target = inputs.matched(
            source or self.engine.pool("source"), target_log or self.engine.pool("target")
        )
        self.layouts = inputs.named_layouts(
            self.source.observations, self.target.observations, config
        )
        refuse_fatal(findings, config.source.assumptions)
        self.notes = inputs.reading_notes(self.source, self.target)
        self.notes += inputs.rate_notes(period, self.target)
        self.source_notes = config.source.assumptions + [finding.text for finding in findings]
        for note in self.notes + self.source_notes:
            self.progress.note(note)
        # Two fitted logs span less than the policy's own action range.
        self.policy_actions = (
            policy_action_spec(source_log, target_log)
            if source_log and target_log
            else self.source.actions
        )
        if source_log is not None:
            self.policies = [entry.load(self.layouts[0], self.policy_actions) for entry in entries]
            longest = max(episode.steps for episode in source_log.episodes)
            self.horizon = config.max_episode_steps or longest
        self.as_loaded = self.policies
        if config.method != "auto":
            self.policies = list(map(exploring, self.policies))
        self.engine.use_policies(self.policies)
        if "scored target" in environments:
            scored_source, target, healthy = (
                LiveDomain(self.engine.pool(f"scored {side}"))
                for side in ("source", "target", "healthy")
            )
            self.scorer = Scorer(
                scored_source, target, truth, self.horizon, config.score_episodes, healthy=healthy
            )

    def learn(self) -> Outcome:
        self.progress.phase("Starting the learner")
        method = partial(run_method, settings=self.config.method_settings)
        learn = partial(self.engine.learn, method, self._problem)
        if isinstance(self.target, Recording):
            return learn()
        cap = self.config.target_steps
        self.progress.detail = lambda: f"{self.ledger.position:,} of {cap:,} target steps"
        self.target.observations = self.layouts[1]
        self.live = LiveTarget(self.config, self.folder, self.target, self.progress)
        return self.live.concluded(learn)

    def finish(self, outcome: Outcome) -> Result:
        """The map is saved first, and `result.json` last: it marks the run as finished."""
        config, folder = self.config, self.folder
        folder.remove(RESULT)
        folder.remove(REPORT)
        files = save_outcome(folder, outcome)
        explained = explain(outcome.undo, outcome.findings)
        explanation = explained.text()
        folder.write(EXPLANATION, explanation + "\n")
        score = None
        if self.scorer is not None:
            self.progress.phase("Scoring against the true map")
            score = self.scorer.score(outcome.undo)
        spent = self.ledger.spent
        counts = {"target_steps": spent.steps, "resets": spent.resets, "falls": spent.falls}
        metrics = {
            **counts,
            "success": outcome.verdict in (Verdict.RESTORED, Verdict.UNCHANGED),
            **(score.metrics() if score else {}),
        }
        for name, row in outcome.evidence.items():
            metrics |= {f"evidence/{name}/{column}": value for column, value in row.items()}
        self.ledger.position = spent.steps
        self.reporter.metrics(metrics)
        self.progress.phase("Drawing the figures")
        with spared("The figures could not be drawn"):
            files |= save_figures(folder, outcome, self.scorer)
        details = {
            "verdict": outcome.verdict,
            "reasons": outcome.reasons,
            "explanation": explanation,
            "changes": explained.to_json()["changes"],
            "recording_notes": self.notes,
            "source_notes": self.source_notes,
            "method": config.method,
            **counts,
            "target_step_cap": 0 if isinstance(self.target, Recording) else config.target_steps,
            "evidence": outcome.evidence,
            "score": score and asdict(score),
            "maps_actions": outcome.undo.action_map is not None,
            "has_memory": outcome.undo.has_memory,
            "is_identity": outcome.undo.is_identity,
            "is_guess": outcome.is_guess,
            "actions": asdict(self.policy_actions),
            "location": folder.location,
            "files": files,
            "seconds": self.progress.seconds(),
        }
        with spared("The report could not be written"):
            log = self.target if isinstance(self.target, Recording) else None
            figures = folder.path / FIGURES
            page = report_page(details, outcome.undo, self.source.actions, figures, log)
            folder.write(REPORT, page)
            files["Report"] = REPORT
        folder.write(RESULT, details)
        policies = self.as_loaded if outcome.learned_policy is None else [outcome.learned_policy]
        shapes = (side.actions.shape for side in (self.target, self.source))
        shape = next((each for each in shapes if each is not None), None)
        adapted = [AdaptedPolicy(policy, outcome.undo, config.seed, shape) for policy in policies]
        return Result(
            outcome.verdict,
            spent.steps,
            folder.location,
            outcome.undo,
            adapted,
            score,
            details,
        )

    def _starting_ray(self) -> AbstractContextManager[Callable[[], None]]:
        workers, cluster = self.config.workers, self.config.cluster
        if not workers:
            return nullcontext(lambda: None)
        cpus = workers * max(cluster.worker_cpus or 1, 1) + learner_threads(cluster)
        return starting_ray(cluster.address, int(cpus))

    def _problem(self) -> Problem:
        """Built from the folder alone, so a new learner and a new driver start alike."""
        config, folder = self.config, self.folder
        if self.live is not None:
            self.ledger = self.live.reopened(self.policies, self.layouts[0].size)
        log = MetricsLog(folder.path / METRICS)
        self.reporter = RunReporter(self.progress, log, self.ledger, self.scorer, self.listener)
        target = (
            _domain(self.target, self.layouts[1], config.learns_from_rewards)
            if self.live is None
            else self.live.domain(self.reporter.collected)
        )
        return Problem(
            self.policies,
            _domain(self.source, self.layouts[0], rewards=True),
            target,
            self.horizon,
            config.seed,
            self.reporter,
            cache=config.cache_folder,
            servos=self.servos,
            first_cap=self.ledger.first_cap,
            checkpoints=StoredCheckpoints(folder, self.ledger, parameters_of(config.as_data())),
        )


def _domain(side: inputs.Side, layout: ObservationLayout, rewards: bool) -> Domain:
    if isinstance(side, Recording):
        episodes = [each if rewards else each.without_rewards() for each in side.episodes]
        return RecordedDomain(layout, side.actions, episodes)
    side.observations = layout
    return LiveDomain(side, rewards=rewards)
