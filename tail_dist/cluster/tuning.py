"""Running trials on Ray Tune."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule, TrialScheduler
from ray.tune.search import SEARCH_ALG_IMPORT, BasicVariantGenerator

from tail_dist.cluster.embedded import environment_with
from tail_dist.cluster.placement import Resources
from tail_dist.cluster.search import Axis, SweepSettings
from tail_dist.errors import InputError, TailDistError
from tail_dist.stopping import is_signalled, stop_if_signalled, undisturbed
from tail_dist.store.locations import joined

Values = Mapping[str, Any]
"""One trial's value for each swept key."""
Report = Callable[[Mapping[str, float]], None]

PLAIN = {
    # The newer reporter prints its banner whatever the verbosity.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Ctrl-C must end the sweep as KILLED, and not as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@dataclass(frozen=True)
class TrialPlan:
    """It goes to the trials, and stays out of the files that Tune saves: it may hold secrets."""

    settings: SweepSettings
    run: Callable[[Values, Report], None]
    bundles: Callable[[Values], list[Resources]]
    """What a trial reserves: first its own process, then its actors."""
    announce: Callable[[Values], None]
    """Called in the driver when a trial ends."""
    await_stopping: Callable[[], None]
    """Called in the driver after a signal. It returns once the trials have closed their targets."""
    seed: int
    target_steps: int
    wait_seconds: float

    def values(self, drawn: Mapping[str, Any]) -> Values:
        """Tune draws positions in the lists, as it would take a listed dict for a search space."""
        return {
            key: drawn[key] if axis.listed is None else axis.listed[drawn[key]]
            for key, axis in self.settings.parameters.items()
        }


_current: ContextVar[TrialPlan] = ContextVar("trials")
"""For the driver's callbacks, which Tune pickles with all that they hold."""


def run_trials(
    trials: TrialPlan, parent: str, name: str, restore: bool
) -> list[tuple[Values, str]]:
    """Run the sweep, keeping Tune's state under `parent`. Gives the failed trials' errors."""
    settings = trials.settings
    _current.set(trials)
    trainable = tune.with_resources(tune.with_parameters(_trial, trials=trials), _resources)
    space = {key: _domain(axis, settings) for key, axis in settings.parameters.items()}
    with environment_with(PLAIN), _quiet(), undisturbed():
        if restore:
            location = joined(parent, name)
            tuner = tune.Tuner.restore(location, trainable, resume_errored=True, param_space=space)
        else:
            tuner = tune.Tuner(
                trainable,
                param_space=space,
                tune_config=tune.TuneConfig(
                    metric=settings.metric if settings.mode else None,
                    mode=settings.mode if settings.metric else None,
                    search_alg=_searcher(settings, trials.seed),
                    scheduler=_scheduler(settings, trials.target_steps),
                    num_samples=settings.samples,
                    max_concurrent_trials=settings.concurrent,
                    # A trial that a scheduler stops needs longer to unwind than reuse allows.
                    reuse_actors=settings.scheduler is None,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=name,
                    storage_path=parent,
                    failure_config=tune.FailureConfig(max_failures=1),
                    callbacks=[_Watcher()],
                    verbose=0,
                ),
            )
        results: Any = tuner.fit()
    return [(trials.values(each.config), str(each.error)) for each in results if each.error]


def _trial(drawn: dict[str, Any], trials: TrialPlan) -> None:
    trials.run(trials.values(drawn), lambda metrics: tune.report(dict(metrics)))


def _resources(drawn: dict[str, Any]) -> tune.PlacementGroupFactory:
    trials = _current.get()
    bundles = [dict(bundle) for bundle in trials.bundles(trials.values(drawn))]
    return tune.PlacementGroupFactory(bundles, strategy="SPREAD")


class _Watcher(tune.Callback):
    @property
    def _trials(self) -> TrialPlan:
        return _current.get()

    def setup(self, *_: Any, **__: Any) -> None:
        self._active = time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if is_signalled():
            self._trials.await_stopping()
            stop_if_signalled()
        # Left alone, Tune waits for resources for ever.
        if any(trial.status == Trial.RUNNING for trial in trials):
            self._active = time.monotonic()
        elif time.monotonic() - self._active > self._trials.wait_seconds:
            raise TailDistError(
                f"The cluster had no room for a trial for {self._trials.wait_seconds:g} s. "
                "Raise cluster.wait_seconds, or ask for less, and run again to resume."
            )

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self._trials.announce(self._trials.values(trial.config))

    on_trial_error = on_trial_complete


def _domain(axis: Axis, settings: SweepSettings) -> Any:
    if axis.listed is None:
        return getattr(tune, axis.kind)(*getattr(axis, axis.kind))
    positions = list(range(len(axis.listed)))
    is_grid = axis.grid and settings.searcher is None
    return tune.grid_search(positions) if is_grid else tune.choice(positions)


def _searcher(settings: SweepSettings, seed: int) -> Any:
    if (searcher := settings.searcher) is None:
        # Seeded, so that a sweep killed before Tune saved its state draws the same trials again.
        return BasicVariantGenerator(
            max_concurrent=settings.concurrent or 0, constant_grid_search=True, random_state=seed
        )
    if searcher.name not in SEARCH_ALG_IMPORT:
        raise InputError(f"sweep.searcher.name must be one of {', '.join(SEARCH_ALG_IMPORT)}.")
    try:
        return SEARCH_ALG_IMPORT[searcher.name]()(**searcher.args)
    except (AssertionError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"sweep.searcher: {error}") from error


def _scheduler(settings: SweepSettings, target_steps: int) -> TrialScheduler | None:
    if (scheduler := settings.scheduler) is None:
        return None
    args: dict[str, Any] = {"time_attr": "target_steps", "grace_period": max(target_steps // 10, 1)}
    try:
        if scheduler.name == "asha":
            # Past the cap, since ASHA stops every trial at max_t, even one that is about to end.
            args["max_t"] = target_steps + 1
            return ASHAScheduler(**(args | scheduler.args))
        return MedianStoppingRule(**(args | scheduler.args))
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"sweep.scheduler: {error}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Tune logs a traceback for each failed trial, whose cause the summary gives."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
