"""Trying the policies in the source before any target step, and finding how long episodes run."""

from collections.abc import Iterable

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tail_dist.episodes import Episode
from tail_dist.errors import InputError
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Runner

ENDLESS = 10_000
"""An environment with no time limit that runs this long is taken never to end."""
RANDOM_PATIENCE = 10
"""How many times the policy's length random actions are given, to meet a limit that is hidden."""


def _time_limit(env: gym.Env) -> int | None:
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def stock_task(source: Runner) -> EnvSpec | None:
    """The source's entry in Gymnasium's registry, if it has no arguments or wrappers of its own."""
    spec = getattr(source._envs[0], "spec", None)
    return spec if isinstance(spec, EnvSpec) and spec == gym.registry.get(spec.id) else None


def find_horizon(source: Runner, limit: int | None = None) -> int:
    """The most steps of an episode: `limit`, the source's time limit, or the longest seen."""
    limit = limit or _time_limit(source._envs[0])

    def run(drive: Drive, steps: int, seeds: Iterable[int]) -> list[Episode]:
        return source.run([EpisodeRequest(drive, steps, seed) for seed in seeds])

    drives = [Drive(index) for index in range(len(source.policies))]
    firsts = [run(drive, min(limit or ENDLESS, ENDLESS), [0])[0] for drive in drives]
    if limit is not None:
        return limit
    if not all(episode.ended for episode in firsts):
        raise InputError(
            f"The source environment never ends an episode: it ran for {ENDLESS:,} steps without "
            "terminating or truncating. Set max_episode_steps."
        )
    steps = min(RANDOM_PATIENCE * max(episode.steps for episode in firsts), ENDLESS)
    used = source.actions.narrowed_to(np.concatenate([episode.actions for episode in firsts]))
    # Two episodes that are cut at the same step have shown the policy's longest.
    seconds = [run(drive, steps, [1])[0] for drive in drives]
    varied = [
        drive
        for drive, first, second in zip(drives, firsts, seconds, strict=True)
        if first.terminated or second.steps != first.steps
    ]
    others = [
        episode
        for drive in (*varied, Drive(action_noise=1.0, limits=used))
        for episode in run(drive, steps, range(source.role.lanes))
    ]
    return max(episode.steps for episode in (*firsts, *seconds, *others) if episode.ended)
