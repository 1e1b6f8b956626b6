"""When to slow down, and when more target steps would not help."""

from collections import deque
from statistics import fmean

SLOWDOWN = 1 / 3
STALLS = 3
"""The run ends at this many stalls."""
PROGRESS = 0.02
"""The share by which the distance must fall to count."""
LAST_STRETCH = 0.25
"""Over this last share of the budget, the pace falls to zero."""


class Schedule:
    """Watches the distance, averaged over half of `patience` iterations since it is noisy."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._recent: deque[float] = deque(maxlen=max(patience // 2, 1))
        self._best: float | None = None
        self._waited = self._stalls = 0

    @property
    def done(self) -> bool:
        return self._stalls >= STALLS

    def pace(self, budget_left: float) -> float:
        """The factor on the learning rates, given the share of the budget that is left."""
        return SLOWDOWN**self._stalls * min(budget_left / LAST_STRETCH, 1)

    def observe(self, distance: float) -> None:
        self._recent.append(distance)
        if len(self._recent) != self._recent.maxlen:
            return
        level = fmean(self._recent)
        if self._best is None or level < self._best - PROGRESS * abs(self._best):
            self._best, self._waited = level, 0
            return
        self._waited += 1
        if self._waited >= self._patience:
            self._best, self._waited, self._stalls = level, 0, self._stalls + 1
