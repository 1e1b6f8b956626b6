"""When to stop training. Every rule reads measured returns, and none knows the task."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tail_dist.cluster.training_settings import Regime
from tail_dist.cluster.training_task import Task, returns

if TYPE_CHECKING:
    from tail_dist.cluster.training_rllib import Snapshot

OPTIMAL = 0.99
"""Progress, which is 0 at the return of random actions and 1 at the optimal return."""
NEARLY_OPTIMAL = 0.9
"""Enough for the sampled actions of a policy that is about to be sharpened."""
HALF_WAY, HALF_WAY_MARGIN = 0.55, 0.2
LEAST_PATIENCE = 4_000
"""Steps without a better return before learning counts as over, or half the steps till then."""
EPISODES_A_MEASURE = 32
MEASURED_STEPS_A_TRAINING_STEP = 20


@dataclass(frozen=True)
class Round:
    snapshot: "Snapshot"
    greedy: float
    sampled: float


class Stopper:
    """Follows the rounds of one training run, and picks the one that fits the regime."""

    def __init__(self, regime: Regime, random: float, spread: float, target: float | None) -> None:
        """`random` and `spread` are the mean and deviation of the returns of random actions."""
        self._regime, self._random, self._spread, self._target = regime, random, spread, target
        self._rounds: list[Round] = []
        self._best, self._last_gain_at = random, 0

    def add(self, latest: Round) -> None:
        self._rounds.append(latest)
        reached = max(latest.greedy, latest.sampled)
        if reached - self._best > (1 - OPTIMAL) * (reached - self._random):
            self._last_gain_at = latest.snapshot.steps
        self._best = max(self._best, reached)

    @property
    def done(self) -> bool:
        latest = self._rounds[-1]
        if self._target is not None:
            if self._regime == "sub-optimal":
                return self._progress(latest.sampled) >= HALF_WAY
            return latest.greedy >= self._target and self._is_optimal(latest)
        waited = latest.snapshot.steps - self._last_gain_at
        return (
            self._best - self._random > self._spread
            and waited >= max(LEAST_PATIENCE, self._last_gain_at / 2)
            and self._is_optimal(latest)
        )

    def choice(self) -> tuple["Snapshot", bool]:
        """The round that fits the regime best, and whether it meets it."""
        if self._regime == "sub-optimal":
            nearest = min(self._rounds, key=self._from_half_way)
            near = self._from_half_way(nearest) <= HALF_WAY_MARGIN
            return nearest.snapshot, bool(self.done and near)
        if self.done:
            return self._rounds[-1].snapshot, True
        return max(self._rounds, key=lambda past: past.greedy + past.sampled).snapshot, False

    def _is_optimal(self, latest: Round) -> bool:
        least = OPTIMAL if self._regime == "high-entropy" else NEARLY_OPTIMAL
        return self._progress(latest.greedy) >= OPTIMAL and self._progress(latest.sampled) >= least

    def _from_half_way(self, past: Round) -> float:
        return abs(self._progress(past.sampled) - HALF_WAY)

    def _progress(self, value: float) -> float:
        optimal = self._best if self._target is None else self._target
        if optimal <= self._random:
            return float(value >= optimal)
        return (value - self._random) / (optimal - self._random)


def train_until_stopped(
    task: Task, snapshots: Iterable["Snapshot"], stopper: Stopper, report: Callable[[str], None]
) -> tuple["Snapshot", bool]:
    due = 0.0
    for snapshot in snapshots:
        if snapshot.steps < due:
            continue
        policy = snapshot.policy()
        greedy, sampled = (task.run(policy, EPISODES_A_MEASURE, mode) for mode in (True, False))
        latest = Round(snapshot, returns(greedy).mean(), returns(sampled).mean())
        report(f"{snapshot.steps:,} steps, return {latest.sampled:.4g}")
        stopper.add(latest)
        if stopper.done:
            break
        # Where episodes are long, measuring every round would cost more than training.
        measured = sum(episode.steps for episode in greedy + sampled)
        due = snapshot.steps + measured // MEASURED_STEPS_A_TRAINING_STEP
    return stopper.choice()


def with_entropy(task: Task, snapshot: "Snapshot", entropy: float) -> "Snapshot":
    """Bisect on the temperature. The entropy is that over the states visited at each."""
    low, high = -8.0, 12.0
    for _ in range(14):
        middle = (low + high) / 2
        policy = snapshot.tempered(math.exp(middle)).policy()
        if task.entropy(policy, task.run(policy, 2 * EPISODES_A_MEASURE)) > entropy:
            high = middle
        else:
            low = middle
    return snapshot.tempered(math.exp(low))
