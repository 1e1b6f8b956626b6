"""Whether a policy works in its own source. One that does not was most likely misread."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

from tail_dist.config import Config
from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.policies.conventions import has_range
from tail_dist.policies.network import NetworkPolicy, exploring
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.horizon import stock_task
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Runner, batches

EPISODES = (4, 16, 48)
"""Each comparison takes the next number while the last leaves it in doubt."""
LONGEST = 1000
"""Steps of an episode."""
LEAST_PROGRESS = 0.1
"""The share of the way from random actions to the environment's own `reward_threshold`."""
LEAST_LEAD = 3
"""A policy that nearly always falls must last or earn this many times what blind actions do."""
RIVAL_LEAD = 0.25
"""The share of a rival reading's gain over blind actions that the policy may fall short by."""
ASSUMED_ELU = "has no agent.yaml, so it runs with rsl_rl's default, ELU. Set `activation` if not."
ADVICE = (
    "Check that this is the source that it was trained in, and that `outputs`, `normalize`, "
    "`reads` and `activation` describe it."
)


@dataclass
class _Trial:
    """The episodes of one behaviour. All trials share their resets."""

    runner: Runner
    behaviour: Callable[[int], Drive | Script]
    steps: int
    _done: list[Episode] = field(default_factory=list)

    def episodes(self, count: int) -> list[Episode]:
        seeds = range(len(self._done), count)
        requests = [EpisodeRequest(self.behaviour(seed), self.steps, seed) for seed in seeds]
        for batch in batches(requests, self.runner.role, self.runner.width):
            self._done += self.runner.run(batch)
        return self._done[:count]

    def returns(self, count: int) -> np.ndarray:
        episodes = self.episodes(count)
        return np.array([np.nan if one.rewards is None else one.rewards.sum() for one in episodes])

    @property
    def mean(self) -> float:
        return float(self.returns(max(len(self._done), EPISODES[0])).mean())


@dataclass(frozen=True)
class Finding:
    text: str
    is_fatal: bool


def check_policies(config: Config, source: Runner) -> list[Finding]:
    """What speaks against each of the runner's policies."""
    if not config.check_policy:
        return []
    # Not the run's horizon, which may be only how long a falling policy lasts.
    findings, steps = [], min(config.max_episode_steps or LONGEST, LONGEST)
    for number, (entry, policy) in enumerate(zip(config.policy, source.policies, strict=True)):
        name = f"Policy {number + 1}" if len(config.policy) > 1 else "The policy"
        trials = _Trials(source, policy, steps, sampled=False)
        fault = trials.fault()
        # The other methods learn from sampled actions, so it is enough that those work.
        if fault and config.method != "auto":
            fault = _Trials(source, policy, steps, sampled=True).fault() and fault
        if fault:
            # We cannot misread a user's own code, and their own rewards may be for another task.
            is_fatal = not entry.train and bool(entry.path or stock_task(source) or trials.fall())
            claim = "does not work" if is_fatal else "may not work"
            findings.append(Finding(f"{name} {claim} in its own source: {fault}", is_fatal))
        elif "activation: relu" in getattr(policy, "rivals", ()):
            findings.append(Finding(f"{name} {ASSUMED_ELU}", is_fatal=False))
    return findings


def refuse_fatal(findings: list[Finding], assumptions: list[str]) -> None:
    """`assumptions` are those about the source, one of which may be the cause."""
    for finding in findings:
        if finding.is_fatal:
            way_on = "No target step was taken. To go on all the same, set check_policy=false."
            raise InputError("\n".join([f"{finding.text} {way_on}", *assumptions]))


class _Trials:
    """A policy, and the actions that it is compared with, which ignore all observations."""

    def __init__(self, source: Runner, policy: Policy, steps: int, sampled: bool) -> None:
        self._source, self._policy, self._steps, self._sampled = source, policy, steps, sampled
        self.own = self._driven(policy)
        spec = _random_range(source.actions, self.own.episodes(EPISODES[0]))
        self.random = _Trial(
            source, lambda seed: Script(spec.sample(np.random.default_rng(seed), steps)), steps
        )
        self._blind = [self.random]
        if not spec.is_discrete:
            idle = Script(np.tile(np.clip(source.actions.centre, spec.low, spec.high), (steps, 1)))
            self._blind.append(_Trial(source, lambda _seed: idle, steps))

    def fault(self) -> str | None:
        task, threshold = stock_task(self._source), None
        if task is not None and (task.max_episode_steps or np.inf) <= self._steps:
            threshold = task.reward_threshold
        return self._misreading() or self.fall() or _shortfall(self.own, self.random, threshold)

    def fall(self) -> str | None:
        return next(filter(None, (_falls(self.own, blind) for blind in self._blind)), None)

    def _misreading(self) -> str | None:
        policy = self._policy
        if not isinstance(policy, NetworkPolicy):
            return None
        if _was_normalized(policy, self.own, self.random):
            return (
                "the last observation that it saw in training is unlike any of the source's. It "
                "seems to need VecNormalize statistics. Name their file with `normalize`, or set "
                "`normalize: false`."
            )
        # Logits and values give the same best action.
        rivals = {
            setting: self._driven(rival)
            for setting, rival in policy.rivals.items()
            if setting != "outputs: logits"
        }
        if not rivals:
            return None
        blind = max(self._blind, key=lambda trial: trial.mean)
        better = [setting for setting, rival in rivals.items() if _leads(rival, self.own, blind)]
        if not better:
            return None
        best = max(better, key=lambda setting: rivals[setting].mean)
        return (
            f"it earns {self.own.mean:.4g}, but {rivals[best].mean:.4g} with `{best}`. Add that "
            "setting to the policy, or state the one that is right."
        )

    def _driven(self, policy: Policy) -> _Trial:
        drive = Drive(exploring(policy), deterministic=not self._sampled)
        return _Trial(self._source, lambda _seed: drive, self._steps)


def _random_range(declared: ActionSpec, episodes: list[Episode]) -> ActionSpec:
    if declared.is_discrete or declared.whole or has_range(declared):
        return declared
    taken = np.concatenate([episode.actions for episode in episodes])
    return replace(declared, low=tuple(taken.min(axis=0)), high=tuple(taken.max(axis=0)))


def _sign(gains: np.ndarray, confidence: float = 0.99) -> int:
    """1 or -1 if the mean gain is clearly positive or negative, by Student's t. Else 0."""
    margin = stdtrit(len(gains) - 1, confidence) * gains.std(ddof=1) / len(gains) ** 0.5
    return int(gains.mean() > margin) - int(gains.mean() < -margin)


def _leads(rival: _Trial, own: _Trial, blind: _Trial) -> bool:
    for count in EPISODES:
        try:
            theirs, ours, base = (each.returns(count) for each in (rival, own, blind))
        except InputError:  # A wrong reading may drive the simulator out of its range.
            return False
        lead = theirs - ours - RIVAL_LEAD * np.abs((theirs - base).mean())
        if not lead.mean() > 0:
            return False
        if _sign(lead) > 0 and _sign(theirs - base) > 0:
            return True
    return False


def _shortfall(own: _Trial, random: _Trial, threshold: float | None) -> str | None:
    for count in EPISODES:
        returns = np.array([own.returns(count), random.returns(count)])
        gains, is_first = returns[0] - returns[1], count == EPISODES[0]
        if np.isnan(gains).any() or (not gains.any() and not is_first):
            return None  # The rewards tell nothing.
        needed = 0.0 if threshold is None else LEAST_PROGRESS * max(threshold - random.mean, 0)
        sign = _sign(gains - needed)
        if sign > 0:
            return None
        if sign < 0 and not is_first:
            break
    if gains.mean() > needed and _sign(gains, 0.9) > 0:
        return None
    solved = f", where the task counts as solved at {threshold:g}" if needed else ""
    return f"it earns {own.mean:.4g}, and random actions {random.mean:.4g}{solved}. {ADVICE}"


def _falls(own: _Trial, blind: _Trial) -> str | None:
    """Whether the policy nearly always falls, and gets hardly further than blind actions."""
    for count in EPISODES[:2]:
        if np.mean([_fell(episode) for episode in own.episodes(count)]) < 0.75:
            return None
        lengths = np.array([[each.steps for each in one.episodes(count)] for one in (own, blind)])
        ours, theirs = lengths.mean(axis=1)
        # Some tasks end when they please, whatever is done.
        if ours >= LEAST_LEAD * theirs or np.array_equal(*lengths):
            return None
    if own.mean >= LEAST_LEAD * max(blind.mean, 0):
        return None
    return f"it falls after {ours:.0f} steps, and blind actions last {theirs:.0f}. {ADVICE}"


def _fell(episode: Episode) -> bool:
    """Where most steps pay, an early end is a fall, unless it brings a prize."""
    rewards = episode.rewards
    if not episode.terminated or rewards is None or len(rewards) < 2:
        return False
    return bool(np.median(rewards) > 0 and rewards[-1] <= rewards[:-1].max())


def _was_normalized(policy: NetworkPolicy, *trials: _Trial) -> bool:
    """Whether the last observation that the network saw in training is foreign to the source."""
    if policy.last_inputs is None or trials[0].runner.observations.has_image:
        return False
    from tail_dist.job.familiarity import FOREIGN, strangeness

    for count, limit in zip(EPISODES, (1, FOREIGN), strict=False):
        seen = [policy.inputs(one.observations) for each in trials for one in each.episodes(count)]
        if not np.ptp(np.concatenate(seen[::2]), axis=0).any():
            return False
        if (strangeness(seen, *policy.last_inputs) <= limit).all():
            return False
    return True
