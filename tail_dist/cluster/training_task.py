"""An environment as training sees it: its scales, its identity, and how a policy does in it."""

import hashlib
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tail_dist.episodes import ActionSpec, Episode
from tail_dist.errors import InputError
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.protocol import Policy
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner

LONGEST_EPISODE = 20_000
STEPS_A_MEASURE = 4_000
"""Episodes are measured in batches until they hold this many steps, or are as many as asked."""
CELLS_A_CHANNEL = 10


@dataclass(frozen=True)
class Behaviour:
    """What a policy does in the source. All but `greedy_return` are of sampled actions."""

    episodes: int
    mean_return: float
    greedy_return: float
    random_return: float
    mean_steps: float
    entropy: float
    """As a share of that of uniformly random actions, over the states that the policy visits."""
    cells: int
    """How many cells it visited, with each channel's usual range cut into ten."""
    paths: int
    """How many different sequences of cells the episodes took."""


@dataclass(frozen=True)
class _Uniform:
    actions: ActionSpec

    def act(self, observations: np.ndarray, state: Any = None, rng: Any = None) -> tuple[Any, None]:
        return self.actions.sample(rng, len(observations)), None


class Task:
    def __init__(self, make_env: Callable[[], gym.Env]) -> None:
        self.make_env = make_env
        self._opened: list[gym.Env] = []
        self._runner = Runner(self._open, Role.SOURCE)
        self._env = self._opened[0]
        self.observations, self.actions = self._runner.observations, self._runner.actions
        if self.actions.start or self.actions.whole:
            self.close()
            raise InputError(
                f"Training needs a Box, or Discrete actions that start at 0, not {self.actions}."
            )
        self.reward_threshold = getattr(getattr(self._env, "spec", None), "reward_threshold", None)

    def close(self) -> None:
        self._runner.close()

    def run(self, policy: Policy, episodes: int, deterministic: bool = False) -> list[Episode]:
        """Always from the same seeds, so that two policies' returns differ by little chance."""
        drive, done = Drive(policy, deterministic=deterministic), list[Episode]()
        while len(done) < episodes and sum(episode.steps for episode in done) < STEPS_A_MEASURE:
            seeds = range(len(done), min(len(done) + Role.SOURCE.lanes, episodes))
            done += self._runner.run([EpisodeRequest(drive, LONGEST_EPISODE, s) for s in seeds])
            if not all(episode.ended for episode in done):
                raise InputError(
                    f"An episode of the source had not ended after {LONGEST_EPISODE:,} steps. "
                    "Give it a time limit, such as gymnasium.wrappers.TimeLimit."
                )
        return done

    @cached_property
    def is_picture(self) -> bool:
        """Whether observations are (height, width, channels), which RLlib's CNN takes."""
        field, *others = self.observations.fields
        is_alone = field.is_image and not others and not field.path
        return is_alone and len(field.shape) == 3 and field.shape[2] <= field.shape[0]

    @cached_property
    def random_episodes(self) -> list[Episode]:
        episodes = self.run(_Uniform(self.actions), 64)
        if not np.isfinite(returns(episodes)).all():
            raise InputError("The source gave a reward that is missing, NaN or infinite.")
        return episodes

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and radius (channels,) that take observations to about [-1, 1]."""
        seen = np.concatenate([episode.observations for episode in self.random_episodes])
        if self.is_picture:
            # One pair for each colour, which a convolution can take into its weights.
            pixels = seen.reshape(-1, self.observations.fields[0].shape[-1]).astype(np.float32)
            centre = np.median(pixels, axis=0)
            radius = np.full_like(centre, np.ptp(pixels) / 2 or 1)
            return np.resize(centre, seen.shape[1]), np.resize(radius, seen.shape[1])
        deviation = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), 1)
        space = self._env.observation_space
        low, high = (
            self.observations.flatten(_bound(space, name)).clip(-1e30, 1e30)
            for name in ("low", "high")
        )
        # Bounds are often infinite, or merely vast.
        telling = (low < high) & (high - low < 300 * deviation)
        return (
            np.where(telling, (low + high) / 2, seen.mean(axis=0)),
            np.where(telling, (high - low) / 2, 2 * deviation),
        )

    @cached_property
    def reward_scale(self) -> float:
        """The size of a typical reward, where there is any."""
        rewards = np.concatenate([np.abs(_rewards(episode)) for episode in self.random_episodes])
        return float(rewards[rewards > 0].mean()) if rewards.any() else 1.0

    @cached_property
    def fingerprint(self) -> str:
        """Changes with what the environment does, and with its code and plain attributes."""
        digest = hashlib.sha256(repr((self.observations, self.actions)).encode())
        for episode in self.random_episodes:
            digest.update(episode.observations.tobytes() + _rewards(episode).tobytes())
        # Random actions may never come upon what was changed, such as the goal.
        layer: Any = self._env
        while layer is not None:
            for kind in type(layer).__mro__:
                digest.update(kind.__qualname__.encode() + _source_file(kind))
            plain = {name: value for name, value in vars(layer).items() if _is_plain(value)}
            with np.printoptions(threshold=10**6, precision=17):
                digest.update(repr(sorted(plain.items())).encode())
            layer = vars(layer).get("env")
        return digest.hexdigest()

    def entropy(self, policy: NetworkPolicy, episodes: list[Episode]) -> float:
        """Discrete: H / log(choices). Box: the deviation over that of a uniform action."""
        seen = np.concatenate([episode.observations[:-1] for episode in episodes])
        outputs, _ = policy.network(seen, None, None)
        if self.actions.is_discrete:
            log_chance = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
            nats = -(np.exp(log_chance) * log_chance).sum(axis=1).mean()
            return abs(float(nats)) / math.log(max(self.actions.size, 2))
        rng = np.random.default_rng(0)
        draws = np.stack([self.actions.encode(policy.head(outputs, rng)) for _ in range(16)])
        return math.sqrt(3) * float(draws.std(axis=0, ddof=1).mean())

    def behaviour(self, policy: NetworkPolicy) -> Behaviour:
        episodes = self.run(policy, 200)
        centre, radius = self.scaling
        paths = [
            np.floor(((episode.observations - centre) / radius + 1) * CELLS_A_CHANNEL / 2)
            .clip(0, CELLS_A_CHANNEL - 1)
            .astype(np.int8)
            for episode in episodes
        ]
        return Behaviour(
            episodes=len(episodes),
            mean_return=float(returns(episodes).mean()),
            greedy_return=float(returns(self.run(policy, len(episodes), True)).mean()),
            random_return=float(returns(self.random_episodes).mean()),
            mean_steps=float(np.mean([episode.steps for episode in episodes])),
            entropy=self.entropy(policy, episodes),
            cells=len(np.unique(np.concatenate(paths), axis=0)),
            paths=len({path.tobytes() for path in paths}),
        )

    def _open(self) -> gym.Env:
        self._opened.append(self.make_env())
        return self._opened[-1]


class ScaleTask(gym.Env):
    """The task with observations in about [-1, 1], flat actions, and rewards of size 1."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._env = task, task.make_env()
        self._env.reset(seed=seed)
        self.observation_space, self.action_space = flat_spaces(task)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._scaled(self._env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        actions, space = self._task.actions, self._env.action_space
        if actions.is_discrete:
            action = int(action)
        else:
            action = np.clip(action, actions.low, actions.high).astype(space.dtype)
            action = action.reshape(space.shape)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        reward = float(reward) / self._task.reward_scale
        return self._scaled(observation), reward, bool(terminated), bool(truncated), {}

    def close(self) -> None:
        self._env.close()

    def _scaled(self, observation: Any) -> np.ndarray:
        centre, radius = self._task.scaling
        scaled = (self._task.observations.flatten(observation) - centre) / radius
        return scaled.astype(np.float32).reshape(self.observation_space.shape)


def flat_spaces(task: Task) -> tuple[gym.Space, gym.Space]:
    shape = task.observations.fields[0].shape if task.is_picture else (task.observations.size,)
    observations = gym.spaces.Box(-np.inf, np.inf, shape)
    if task.actions.is_discrete:
        return observations, gym.spaces.Discrete(task.actions.size)
    low, high = (np.array(bound, np.float32) for bound in (task.actions.low, task.actions.high))
    return observations, gym.spaces.Box(low, high)


def returns(episodes: list[Episode]) -> np.ndarray:
    return np.array([_rewards(episode).sum() for episode in episodes])


def _rewards(episode: Episode) -> np.ndarray:
    assert episode.rewards is not None
    return episode.rewards


def _bound(space: Any, name: str) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _bound(part, name) for key, part in space.items()}
    # A MultiBinary has no bounds of its own.
    return getattr(space, name, np.full(space.shape, float(name == "high")))


def _source_file(kind: type) -> bytes:
    file = getattr(inspect.getmodule(kind), "__file__", None)
    return Path(file).read_bytes() if file and Path(file).is_file() else b""


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | np.generic | np.ndarray)
