"""When to slow down, and when more target steps would not help."""

from collections import deque
from statistics import fmean
from typing import Any

SLOWDOWN = 1 / 3
STALLS = 3
"""The run ends at this many stalls."""
PROGRESS = 0.02
"""The share by which the distance must fall to count."""
NEAR_FLOOR = 0.1
HURRY = 4
"""Near the floor, patience runs out this much faster. Above it, a plateau may be a saddle."""
LAST_STRETCH = 0.25
"""Over this last share of the budget, the pace falls to zero."""


class Schedule:
    """Watches a running mean of the distance. `floor` is the source's distance to itself."""

    def __init__(self, patience: int, floor: float) -> None:
        self._patience, self.floor = patience, floor
        self._recent: deque[float] = deque(maxlen=max(patience // 5, 1))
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
        at_floor = level - self.floor <= NEAR_FLOOR * abs(self.floor)
        self._waited += HURRY if at_floor else 1
        if self._waited >= self._patience:
            self._best, self._waited, self._stalls = level, 0, self._stalls + 1

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self._recent), "counts": [self._best, self._waited, self._stalls]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recent.extend(state["recent"])
        self._best, self._waited, self._stalls = state["counts"]
