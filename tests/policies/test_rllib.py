"""RLlib checkpoints, against the episodes of RLlib's own env runner."""

import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import (
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    SingleAgentObservationPreprocessor,
)
from ray.rllib.core.rl_module import RLModuleSpec

from tail_dist.episodes import ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import Mlp
from tail_dist.policies.protocol import DifferentiablePolicy
from tail_dist.rollout.spaces import action_spec, observation_layout

pytestmark = pytest.mark.usefixtures("ray_cluster")

VECTOR = gym.spaces.Box(-3, 9, (4,))
KEYED = gym.spaces.Dict([("speed", gym.spaces.Box(-5, 1, (2,))), ("angle", VECTOR)])
IMAGE = gym.spaces.Box(-0.2, 0.2, (6, 6, 3))
CHOICE = gym.spaces.Discrete(3)
TORQUE = gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 3]))
MODULE = "learner_group/learner/rl_module/default_policy"


class Sine(SingleAgentObservationPreprocessor):
    def preprocess(self, observation, episode):
        return np.sin(observation)


class Negated(DefaultPPOTorchRLModule):
    """Its weights are those of the default module, and its actions are not."""

    def _forward(self, batch, **others):
        return super()._forward({"obs": -batch["obs"]}, **others)


def build(config, observations, actions, connectors=(), **model):
    """The algorithm, and the lists in which its environment notes what it shows and is sent."""
    shown, sent = [], []

    class Noise(gym.Env):
        observation_space, action_space = observations, actions

        def __init__(self, _context=None):
            observations.seed(0)

        def reset(self, *, seed=None, options=None):
            shown[:], sent[:] = [observations.sample()], []
            return shown[-1], {}

        def step(self, action):
            sent.append(action)
            shown.append(observations.sample())
            return shown[-1], 0.0, False, len(sent) == 30, {}

    config = (
        config.environment(Noise, disable_env_checking=True)
        .env_runners(
            num_env_runners=0,
            env_to_module_connector=lambda *_: [make() for make in connectors],
        )
        .rl_module(model_config={"fcnet_hiddens": [8, 8], "fusionnet_hiddens": [8], **model})
        .debugging(seed=0, log_sys_usage=False)
    )
    algorithm = config.build_algo()
    weights = algorithm.learner_group.get_weights()["default_policy"]
    rng = np.random.default_rng(0)
    moved = {
        name: array + (rng.normal(0, 0.4, array.shape).astype("float32") if array.ndim == 2 else 0)
        for name, array in weights.items()
    }
    algorithm.learner_group.set_weights({"default_policy": moved})
    algorithm.get_module().set_state(moved)
    runner = algorithm.env_runner
    runner.sample(num_episodes=1)
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    runner.sample(num_episodes=1, explore=False)
    layout = observation_layout(observations)
    return algorithm, np.stack([layout.flatten(one) for one in shown[:-1]]), np.array(sent)


def in_turn(policy, channels):
    state, actions = None, []
    for row in channels:
        action, state = policy.act(row[None], state)
        actions.append(action[0])
    return actions


def previous_action():
    return PrevActionsPrevRewards(n_prev_actions=1, n_prev_rewards=0)


CASES = {
    "ppo": (PPOConfig, VECTOR, CHOICE, [MeanStdFilter], {"head_fcnet_hiddens": [16]}, "numpy"),
    "ppo box": (
        PPOConfig,
        KEYED,
        TORQUE,
        [FlattenObservations, MeanStdFilter],
        {"free_log_std": True, "vf_share_layers": True, "fcnet_activation": "swish"},
        "numpy",
    ),
    "clipped": (
        lambda: PPOConfig().environment(normalize_actions=False, clip_actions=True),
        VECTOR,
        TORQUE,
        [lambda: MeanStdFilter(clip_by_value=1.0, de_mean_to_zero=False)],
        {},
        "numpy",
    ),
    "parts": (PPOConfig, VECTOR, gym.spaces.MultiDiscrete([3, 2]), [], {}, "numpy"),
    "dict": (PPOConfig, KEYED, TORQUE, [FlattenObservations], {}, "numpy"),
    "sac": (SACConfig, VECTOR, TORQUE, [], {"fcnet_activation": "relu"}, "numpy"),
    "dqn": (DQNConfig, VECTOR, CHOICE, [MeanStdFilter], {}, "numpy"),
    "layer norm": (
        PPOConfig,
        VECTOR,
        TORQUE,
        [MeanStdFilter],
        {"fcnet_use_layernorm": True},
        "torch",
    ),
    "cnn": (PPOConfig, IMAGE, TORQUE, [], {"conv_filters": [[2, 3, 2]]}, "torch"),
    "own module": (
        lambda: PPOConfig().rl_module(rl_module_spec=RLModuleSpec(Negated)),
        VECTOR,
        TORQUE,
        [],
        {},
        "torch",
    ),
    "lstm": (PPOConfig, VECTOR, TORQUE, [], {"use_lstm": True, "lstm_cell_size": 8}, "rllib"),
    "own connector": (PPOConfig, VECTOR, CHOICE, [Sine, MeanStdFilter], {}, "rllib"),
    "previous action": (
        PPOConfig,
        VECTOR,
        CHOICE,
        [previous_action, FlattenObservations],
        {},
        "rllib",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_acts_as_the_env_runner_does(case, tmp_path):
    config, observations, actions, connectors, model, engine = CASES[case]
    algorithm, shown, sent = build(config(), observations, actions, connectors, **model)
    algorithm.save_to_path(tmp_path / "whole")
    givens = [tmp_path / "whole", tmp_path / "whole" / MODULE, algorithm]
    if connectors in ([], [FlattenObservations]):
        givens.append(shutil.copytree(givens[1], tmp_path / "module alone"))
    assert len(np.unique(sent, axis=0)) > 1
    for given in givens:
        policy = load_policy(given, observation_layout(observations), action_spec(actions))
        policy = pickle.loads(pickle.dumps(policy))
        # Twice, since a filter that went on learning would change the second pass.
        for _ in range(2):
            np.testing.assert_allclose(in_turn(policy, shown), sent, atol=1e-4)
        assert isinstance(policy.network, Mlp) == (engine == "numpy")
        assert isinstance(policy, DifferentiablePolicy) == (engine != "rllib" and case != "dqn")
    first, second = (policy.act(shown, rng=np.random.default_rng(1))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.array_equal(first, policy.act(shown)[0]) == (case == "dqn")
    algorithm.stop()


@pytest.mark.parametrize("config", [PPOConfig, SACConfig])
def test_log_probabilities_are_rllib_s(config):
    algorithm, shown, _ = build(config(), VECTOR, TORQUE)
    module, spec = algorithm.get_module(), action_spec(TORQUE)
    policy = load_policy(module, observation_layout(VECTOR), spec)
    algorithm.stop()
    taken = spec.sample(np.random.default_rng(0), len(shown))
    outputs = module.forward_inference({"obs": torch.tensor(shown).float()})
    distribution = module.get_exploration_action_dist_cls().from_logits(
        outputs["action_dist_inputs"]
    )
    expected = distribution.logp(torch.tensor(spec.encode(taken))) - np.log(spec.radius).sum()
    log_prob = policy.log_prob(torch.tensor(shown), torch.tensor(taken))
    torch.testing.assert_close(log_prob, expected, atol=1e-3, rtol=1e-3)


def test_a_checkpoint_that_is_incomplete_or_for_other_spaces_is_refused(tmp_path):
    algorithm, *_ = build(PPOConfig(), VECTOR, CHOICE, [MeanStdFilter])
    folder = tmp_path / "checkpoint_000003"
    algorithm.save_to_path(folder)
    algorithm.stop()

    def refused(message, path=folder, channels=4):
        with pytest.raises(InputError, match=message):
            load_policy(path, ObservationLayout.vector(channels), action_spec(CHOICE))

    refused(r"shape \(4,\), but the source's have shape \(3,\)", channels=3)
    refused("Name one, such as .*checkpoint_000003", tmp_path)
    (folder / "env_runner/env_to_module_connector/MeanStdFilter/state.pkl").unlink()
    refused("damaged.*MeanStdFilter")
    shutil.rmtree(folder / "env_runner")
    refused("lost its connectors")
    (folder / MODULE / "module_state.pkl").write_bytes(b"")
    refused("damaged")
