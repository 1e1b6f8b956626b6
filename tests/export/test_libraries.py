"""Behind the true map, each library must go through the source's own episode."""

import gymnasium as gym
import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from stable_baselines3.common.vec_env import DummyVecEnv

from tail_dist.envs import UndoDistortion
from tail_dist.envs.distortions import distort, truth
from tail_dist.errors import InputError
from tail_dist.export.rllib import UndoActions, UndoObservations
from tail_dist.export.sb3 import VecUndoDistortion
from tests.chains import MAPS, Noise

TASKS = {
    "discrete": (lambda: gym.make("CartPole-v1"), {"order": [1, 0]}),
    "box off centre": (
        lambda: gym.wrappers.RescaleAction(
            gym.make("Pendulum-v1", max_episode_steps=12), np.float32(0), np.float32(3)
        ),
        {"order": [0], "negate": [0]},
    ),
}


def makers(task):
    make, actions = TASKS[task]
    changes = [{"kind": "dense", "seed": 1}, {"kind": "permute_actions", **actions}]
    return make, lambda: distort(make(), changes)


@pytest.mark.parametrize("task", TASKS)
def test_the_vec_env_wrapper(task):
    make_source, make_target = makers(task)
    source = DummyVecEnv([make_source] * 2)
    wrapped = VecUndoDistortion(DummyVecEnv([make_target] * 2), truth(make_target()).undo)
    for one in (source, wrapped, source.action_space):
        one.seed(0)
    np.testing.assert_allclose(wrapped.reset(), source.reset(), atol=1e-4)
    ends = []
    for _ in range(40):
        actions = np.array([source.action_space.sample() for _ in range(2)])
        (found, *_, infos), (expected, *_, own_infos) = wrapped.step(actions), source.step(actions)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        ends += [
            (info["terminal_observation"], own["terminal_observation"])
            for info, own in zip(infos, own_infos, strict=True)
            if "terminal_observation" in own
        ]
    np.testing.assert_allclose(*zip(*ends, strict=True), atol=1e-4)


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize(
    ("task", "normalize"), [("discrete", True), ("box off centre", True), ("box off centre", False)]
)
def test_the_rllib_connectors(task, normalize):
    make_source, make_target = makers(task)
    undo = truth(make_target()).undo

    def runner(make, to_module, to_env):
        config = (
            PPOConfig()
            .environment(lambda _: make(), normalize_actions=normalize, clip_actions=True)
            .env_runners(
                env_to_module_connector=lambda *_: [*to_module, MeanStdFilter()],
                module_to_env_connector=lambda *_: to_env,
            )
            .debugging(seed=0)
        )
        return SingleAgentEnvRunner(config=config)

    source = runner(make_source, [], [])
    target = runner(make_target, [UndoObservations(undo)], [UndoActions(undo, normalize)])
    target.module.set_state(source.module.get_state())
    expected, found = (one.sample(num_episodes=1, explore=False)[0] for one in (source, target))
    np.testing.assert_allclose(found.get_rewards(), expected.get_rewards(), atol=1e-3)
    np.testing.assert_allclose(found.get_observations(), expected.get_observations(), atol=1e-2)


@pytest.mark.usefixtures("ray_cluster")
def test_the_rllib_connectors_keep_a_memory_for_each_episode():
    undo = MAPS["actions"]

    def episodes(make, to_module, to_env, weights=None):
        config = (
            PPOConfig()
            .environment(lambda config: make(Noise(0)))
            .env_runners(
                num_envs_per_env_runner=2,
                env_to_module_connector=lambda *_: to_module,
                module_to_env_connector=lambda *_: to_env,
            )
            .debugging(seed=0)
        )
        runner = SingleAgentEnvRunner(config=config)
        if weights is not None:
            runner.module.set_state(weights)
        # Samples of four steps cut episodes in the middle.
        parts = [own for _ in range(4) for own in runner.sample(num_timesteps=4, explore=False)]
        return np.concatenate([own.get_observations() for own in parts]), runner.module.get_state()

    expected, weights = episodes(lambda env: UndoDistortion(env, undo), [], [])
    found, _ = episodes(lambda env: env, [UndoObservations(undo)], [UndoActions(undo)], weights)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(InputError, match="UndoActions"):
        episodes(lambda env: env, [UndoObservations(undo)], [])
