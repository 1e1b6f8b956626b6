"""When to stop training. Every rule reads measured returns, and none knows the task."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tail_dist.cluster.training_settings import Regime
from tail_dist.cluster.training_task import STEPS_A_MEASURE, Task, returns
from tail_dist.episodes import Episode
from tail_dist.policies.network import NetworkPolicy

if TYPE_CHECKING:
    from tail_dist.cluster.training_rllib import Snapshot

OPTIMAL = 0.99
"""Progress, which is 0 at the return of random actions and 1 at the optimal return."""
NEARLY_OPTIMAL = 0.9
"""Enough for the sampled actions of a policy that is about to be sharpened."""
HALF_WAY, HALF_WAY_MARGIN = 0.55, 0.15
PATIENCE = 4_000
"""Learning is over after this many steps without a gain, and at least half of those till then."""
EPISODES_A_MEASURE = 32
MEASURED_STEPS_A_TRAINING_STEP = 20


@dataclass(frozen=True)
class Round:
    snapshot: "Snapshot"
    greedy: float
    sampled: float


@dataclass(frozen=True)
class Choice:
    snapshot: "Snapshot"
    met_regime: bool
    wanted_return: float | None = None
    """If the sampled return is not yet the regime's: that to which a temperature must bring it."""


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
        sampled, steps = self._progress(latest.sampled), latest.snapshot.steps
        if self._target is None:
            has_learned = self._best - self._random > self._spread
            if not has_learned or steps - self._last_gain_at < max(
                PATIENCE, self._last_gain_at / 2
            ):
                return False
        elif self._regime == "sub-optimal" and sampled >= HALF_WAY and self._acts_well(latest):
            return True
        # Where actions differ little in value, SAC's samples never catch up with its best action.
        misses = [past.snapshot.steps for past in self._rounds if not self._is_optimal(past)]
        optimal_for = steps - max(misses, default=self._rounds[0].snapshot.steps)
        enough = OPTIMAL if self._regime == "high-entropy" else NEARLY_OPTIMAL
        return self._is_optimal(latest) and (sampled >= enough or optimal_for >= PATIENCE)

    def choice(self) -> Choice:
        latest = self._rounds[-1]
        if self._regime == "sub-optimal":
            usable = list(filter(self._acts_well, self._rounds))
            nearest = min(usable or self._rounds, key=self._from_half_way)
            if not self.done or self._from_half_way(nearest) <= HALF_WAY_MARGIN:
                return Choice(nearest.snapshot, self.done)
            return Choice(nearest.snapshot, True, self._return_at(HALF_WAY))
        if not self.done:
            return Choice(
                max(self._rounds, key=lambda past: (past.greedy, past.sampled)).snapshot, False
            )
        if self._regime == "high-entropy" and self._progress(latest.sampled) < OPTIMAL:
            return Choice(latest.snapshot, True, self._return_at(OPTIMAL))
        return Choice(latest.snapshot, True)

    @property
    def _optimal_return(self) -> float:
        return self._best if self._target is None else self._target

    def _is_optimal(self, past: Round) -> bool:
        return past.greedy >= (self._return_at(OPTIMAL) if self._target is None else self._target)

    def _acts_well(self, past: Round) -> bool:
        """Early on, the most likely action often walks into a wall, and only sampling escapes."""
        return self._progress(past.greedy) >= HALF_WAY

    def _return_at(self, progress: float) -> float:
        return self._random + progress * (self._optimal_return - self._random)

    def _from_half_way(self, past: Round) -> float:
        return abs(self._progress(past.sampled) - HALF_WAY)

    def _progress(self, value: float) -> float:
        gain = self._optimal_return - self._random
        return (value - self._random) / gain if gain > 0 else float(value >= self._optimal_return)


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
    choice = stopper.choice()
    if (wanted := choice.wanted_return) is None:
        return choice.snapshot, choice.met_regime
    return _hottest(task, choice.snapshot, lambda _, runs: returns(runs).mean() >= wanted), True


def with_entropy(task: Task, snapshot: "Snapshot", entropy: float) -> "Snapshot":
    """The entropy is that over the states which the tempered policy itself visits."""
    # It takes many states, and a few long episodes have those.
    length = sum(episode.steps for episode in task.random_episodes) / len(task.random_episodes)
    episodes = min(2 * EPISODES_A_MEASURE, math.ceil(STEPS_A_MEASURE / length))
    return _hottest(
        task, snapshot, lambda policy, runs: task.entropy(policy, runs) <= entropy, episodes
    )


def _hottest(
    task: Task,
    snapshot: "Snapshot",
    holds: Callable[[NetworkPolicy, list[Episode]], bool],
    episodes: int = 2 * EPISODES_A_MEASURE,
) -> "Snapshot":
    """Bisect for the highest temperature at which a policy and its episodes pass a test."""
    low, high = -8.0, 12.0
    for _ in range(12):
        middle = (low + high) / 2
        policy = snapshot.tempered(math.exp(middle)).policy()
        if holds(policy, task.run(policy, episodes)):
            low = middle
        else:
            high = middle
    return snapshot.tempered(math.exp(low))
