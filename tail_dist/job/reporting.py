"""Turning what a method reports, and what the target pays, into a run's metrics."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tail_dist.episodes import Episode
from tail_dist.maps import UndoMap
from tail_dist.report.progress import Progress
from tail_dist.report.scoring import Scorer, mean_return
from tail_dist.rollout.ledger import Ledger
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.store.metrics import MetricsLog

Listener = Callable[[int, Mapping[str, float]], None]
"""Gets each report, and the target steps taken before it."""


class RunReporter:
    def __init__(
        self,
        progress: Progress,
        log: MetricsLog,
        ledger: Ledger,
        scorer: Scorer | None,
        listener: Listener | None,
    ) -> None:
        self._progress, self._log, self._ledger = progress, log, ledger
        self._scorer, self._listener = scorer, listener

    def phase(self, name: str) -> None:
        self._progress.phase(name[:1].upper() + name[1:])

    def metrics(self, values: Mapping[str, float], undo: UndoMap | None = None) -> None:
        if undo is not None and self._scorer is not None:
            values = {**values, **self._scorer.errors(undo)}
        if not values:
            return
        self._log.add(self._ledger.position, values)
        if self._listener is not None:
            self._listener(self._ledger.position, values)

    def collected(self, requests: Sequence[EpisodeRequest], episodes: Sequence[Episode]) -> None:
        """Log the return of the episodes in which a policy acted."""
        driven = [
            episode
            for request, episode in zip(requests, episodes, strict=True)
            if isinstance(request.behaviour, Drive)
        ]
        if driven and np.isfinite(value := mean_return(driven)):
            self.metrics({"target_return": value})
