"""Simulators that hold many copies, against the same task in one plain environment."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.env_util import make_vec_env

import tail_dist
from tail_dist.config import environment
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.requests import Drive, EpisodeRequest, Script
from tail_dist.rollout.runner import Role, Runner
from tests.robots import GRID, TURNED, staircase

TASK = "CartPole-v1"


class LikeIsaacLab(gym.Env):
    """A stand-in for its contract: one a process, tensors in reused buffers, resets inside step."""

    started = False

    def __init__(self, task=TASK, num_envs=5):
        if LikeIsaacLab.started:
            raise RuntimeError("Simulation context already exists.")
        # Gymnasium's vector environments write into the dictionary that all others inherit.
        LikeIsaacLab.started, self.metadata = True, {}
        self.num_envs, self.calls, self.is_closed = num_envs, 0, False
        self._copies = [gym.make(task) for _ in range(num_envs)]
        seen = self._copies[0].observation_space
        self.single_observation_space = gym.spaces.Dict(policy=seen, critic=gym.spaces.Box(0, 1))
        self.single_action_space = self._copies[0].action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._buffer = {
            "policy": torch.zeros(num_envs, *seen.shape),
            "critic": torch.zeros(num_envs, 1),
        }

    def reset(self, seed=None, options=None):
        for row, env in enumerate(self._copies):
            self._buffer["policy"][row] = torch.tensor(env.reset(seed=seed + row)[0])
        return self._buffer, {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor) and len(actions) == self.num_envs
        assert not self.is_closed
        self.calls += 1
        results = []
        for row, env in enumerate(self._copies):
            seen, *rest, _ = env.step(actions[row].item())
            self._buffer["policy"][row] = torch.tensor(env.reset()[0] if any(rest[1:]) else seen)
            results.append(rest)
        return self._buffer, *map(torch.tensor, zip(*results, strict=True)), {}

    def close(self):
        self.is_closed = True


@pytest.fixture(autouse=True)
def _a_new_process(monkeypatch):
    monkeypatch.setattr(LikeIsaacLab, "started", False)


def vector(mode, how="sync"):
    return gym.make_vec(TASK, 5, how, vector_kwargs={"autoreset_mode": mode})


def collected(make_env, role=Role.SOURCE):
    """Scripts that fall, scripts that are cut short, and a policy."""
    runner, rng = Runner(make_env, role), np.random.default_rng(0)
    lean = load_policy(lambda seen: (seen[:, 2] > 0) * 1, runner.observations, runner.actions)
    behaviours = [Script(rng.integers(2, size=n)) for n in range(8, 44, 3)] + [Drive(lean)] * 7
    domain = LiveDomain(LocalPool(runner))
    episodes = domain.collect([EpisodeRequest.draw(each, 45, rng) for each in behaviours])
    runner.close()
    return episodes, domain.steps


@pytest.mark.parametrize("role", [Role.SOURCE, Role.TARGET])
@pytest.mark.parametrize(
    "make_env",
    [
        *(partial(vector, mode) for mode in AutoresetMode),
        partial(vector, AutoresetMode.NEXT_STEP, "async"),
        lambda: gym.wrappers.vector.RecordEpisodeStatistics(vector(AutoresetMode.NEXT_STEP)),
        partial(make_vec_env, TASK, 5),
    ],
)
def test_a_vector_environment_gives_the_episodes_of_a_plain_one(make_env, role):
    expected, _ = collected(partial(gym.make, TASK), role)
    assert {episode.terminated for episode in expected} == {True, False}
    for episode, plain in zip(collected(make_env, role)[0], expected, strict=True):
        np.testing.assert_equal(vars(episode), vars(plain))


@pytest.mark.parametrize("make_env", [LikeIsaacLab, partial(gym.make_vec, TASK, 5)])
def test_every_step_of_a_simulator_with_one_seed_obeys_the_task(make_env):
    episodes, steps = collected(make_env)
    plain = gym.make(TASK).unwrapped
    for episode in episodes:
        plain.reset()
        plain.state = episode.observations[0]
        replayed = [plain.step(action)[0] for action in episode.actions.tolist()]
        np.testing.assert_allclose(replayed, episode.observations[1:], atol=1e-3)
    falls = sum(episode.terminated for episode in episodes)
    unseen = falls if make_env is LikeIsaacLab else 0
    assert falls and steps == sum(episode.steps for episode in episodes) + unseen


def test_replays_use_the_whole_width_and_a_batch_is_no_image():
    env = LikeIsaacLab(num_envs=40)
    requests = [EpisodeRequest(Script(np.array([0, 1, 0])), 3, seed) for seed in range(80)]
    LiveDomain(LocalPool(Runner(lambda: env, Role.SOURCE))).collect(requests)
    assert env.calls == 2 * 3

    def wide():
        stacked = gym.wrappers.FrameStackObservation(gym.make(TASK), 10)
        return gym.wrappers.FlattenObservation(stacked)

    layout = Runner(lambda: gym.vector.SyncVectorEnv([wide] * 40), Role.SOURCE).observations
    assert (layout.size, layout.has_image) == (40, False)


@pytest.mark.slow
def test_an_experiment_opens_a_simulator_of_which_there_can_be_one_once():
    source = partial(LikeIsaacLab, GRID, 64)
    result = tail_dist.adapt(staircase, source, TURNED, workers=0, tracking=False, progress=False)
    assert (result.verdict, result.score.recovery) == ("restored", 1)


def test_a_plain_simulator_that_allows_no_second_runs_its_episodes_in_turn():
    envs = iter([gym.make(TASK)])
    for episode, plain in zip(
        *(collected(make)[0] for make in (envs.__next__, partial(gym.make, TASK))), strict=True
    ):
        np.testing.assert_equal(vars(episode), vars(plain))


def test_dm_control_through_shimmy_is_the_suite_itself(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    suite = pytest.importorskip("dm_control.suite")
    runner = Runner(environment("dm_control/cartpole-balance-v0").maker(), Role.SOURCE)
    actions = np.linspace(-1, 1, 10, dtype=np.float32)[:, None]
    (episode,) = runner.run([EpisodeRequest(Script(actions), 10, seed=0)])
    env = suite.load("cartpole", "balance", task_kwargs={"random": 0})
    steps = [env.reset(), *map(env.step, actions)]
    expected = [np.concatenate(list(step.observation.values())) for step in steps]
    np.testing.assert_allclose(episode.observations, expected, atol=1e-6)
