"""Raw checkpoints that rsl_rl and skrl trained and wrote, against those libraries' own actions."""

import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from rsl_rl.runners import OnPolicyRunner
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner
from skrl.utils.spaces.torch import flatten_tensorized_space, tensorize_space
from tensordict import TensorDict

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.spaces import action_spec, observation_layout

pytestmark = pytest.mark.filterwarnings("ignore")

GROUPS = ObservationLayout(
    (Field(("critic",), (4,)), Field(("policy",), (4,)), Field(("x",), (1,)))
)
WIDE = ActionSpec(low=(-100.0,) * 2, high=(100.0,) * 2)
CHANNELS = np.random.default_rng(0).normal(3, 6, (12, 9)).astype(np.float32)


def in_turn(policy, channels):
    state, actions = None, []
    for row in channels:
        action, state = policy.act(row[None], state)
        actions.append(action[0])
    return np.array(actions)


def write_config(config):
    Path("params").mkdir(exist_ok=True)
    Path("params/agent.yaml").write_text(yaml.dump(config, sort_keys=False))


class Batch:
    """rsl_rl's vector environment, of noise."""

    num_envs, num_actions, max_episode_length, device, cfg = 4, 2, 9, "cpu", None

    def get_observations(self):
        return TensorDict(GROUPS.unflatten(3 + 2 * torch.randn(4, 9).numpy()), [4])

    def step(self, actions):
        return self.get_observations(), actions[:, 0], torch.zeros(4), {}


def rsl_rl_run(groups=("policy",), distribution="Gaussian", options=None, **actor):
    """The config, and the library's actions on CHANNELS as one episode."""
    torch.manual_seed(0)
    model = {"class_name": "MLPModel", "hidden_dims": (8, 8), "obs_normalization": True}
    distribution = {"class_name": f"{distribution}Distribution", **(options or {})}
    config = {
        "num_steps_per_env": 4,
        "save_interval": 99,
        "obs_groups": {"actor": list(groups), "critic": ["critic"]},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1},
        "actor": model | {"activation": "elu", "distribution_cfg": distribution} | actor,
        "critic": model,
    }
    runner = OnPolicyRunner(Batch(), copy.deepcopy(config))
    runner.learn(1)
    runner.save("model_1.pt")
    policy = runner.get_inference_policy()
    with torch.inference_mode():
        policy.reset()
        steps = (TensorDict(GROUPS.unflatten(row[None]), [1]) for row in CHANNELS)
        return config, torch.cat([policy(step) for step in steps]).numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "gelu", "groups": ("x", "policy"), "obs_normalization": False},
        {"activation": "lrelu", "distribution": "HeteroscedasticGaussian"},
        {"distribution": "SquashedGaussian", "options": {"action_range": ([-1, 0], [3, 2])}},
        {"class_name": "RNNModel", "rnn_hidden_dim": 5, "rnn_num_layers": 2},
        {"class_name": "RNNModel", "rnn_hidden_dim": 5, "rnn_type": "gru"},
    ],
)
def test_rsl_rl(settings):
    config, expected = rsl_rl_run(**settings)
    write_config(config)
    policy = load_policy("model_1.pt", GROUPS, WIDE)
    np.testing.assert_allclose(in_turn(policy, CHANNELS), expected, atol=1e-5)
    write_config(config | {"clip_actions": 0.1})
    policy = load_policy("model_1.pt", GROUPS, WIDE)
    np.testing.assert_allclose(in_turn(policy, CHANNELS), expected.clip(-0.1, 0.1), atol=1e-5)


@pytest.mark.parametrize("version", [2, 3])
def test_rsl_rl_s_earlier_layouts_with_no_config(version):
    _, expected = rsl_rl_run(activation="tanh")
    actor = torch.load("model_1.pt")["actor_state_dict"]

    def under(prefix, new=""):
        return {new + k.removeprefix(prefix): v for k, v in actor.items() if k.startswith(prefix)}

    saved = {"model_state_dict": under("mlp.", "actor.") | {"std": torch.ones(2)}, "iter": 1}
    if version == 2:
        saved["obs_norm_state_dict"] = under("obs_normalizer.")
    else:
        saved["model_state_dict"] |= under("obs_normalizer.", "actor_obs_normalizer.")
    torch.save(saved, "model_1.pt")
    stated = load_policy("model_1.pt", GROUPS, WIDE, activation="tanh")
    for policy in (stated, load_policy("model_1.pt", GROUPS, WIDE).rivals["activation: tanh"]):
        np.testing.assert_allclose(policy.act(CHANNELS)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distribution": "Beta"}, "its distribution is a Gaussian"),
        ({"network_cfg": {"class_name": "ResidualMLP", "hidden_dim": 4}}, "no plain perceptron"),
    ],
)
def test_what_rsl_rl_s_weights_do_not_tell_is_refused(settings, message):
    write_config(rsl_rl_run(**settings)[0])
    with pytest.raises(InputError, match=message):
        load_policy("model_1.pt", GROUPS, WIDE)


def test_a_checkpoint_for_other_observations_is_refused():
    rsl_rl_run()
    with pytest.raises(InputError, match=r"takes 4 channels, but .* shape \(5,\)"):
        load_policy("model_1.pt", ObservationLayout.vector(5), WIDE)


class Noise(gym.Env):
    observation_space = gym.spaces.Box(0, 4, (9,))

    def __init__(self, actions):
        self.action_space = actions
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def skrl_run(actions, mixin, separate=False, output="ACTIONS", apart=False, **agent):
    def model(kind, output):
        network = {"name": "net", "input": "OBSERVATIONS", "layers": [8, 8]}
        network["activations"] = ["selu", "relu"] if separate else "elu"
        return {"class": kind, "network": [network], "output": output}

    experiment = {"directory": ".", "experiment_name": "run", "store_separately": apart}
    config = {
        "seed": 0,
        "models": {
            "separate": separate,
            "policy": model(mixin, output),
            "value": model("DeterministicMixin", "ONE"),
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": 8,
            "learning_epochs": 1,
            "mini_batches": 1,
            "experiment": experiment | {"write_interval": 0, "checkpoint_interval": 8},
            **agent,
        },
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": 8,
            "headless": True,
            "close_environment_at_exit": False,
        },
    }
    Path("run/params").mkdir(parents=True)
    Path("run/params/agent.yaml").write_text(yaml.dump(config, sort_keys=False))
    runner = Runner(wrap_env(Noise(actions), "gymnasium", verbose=False), config)
    runner.run("train")
    runner.agent.enable_training_mode(False)
    _, outputs = runner.agent.act(torch.tensor(CHANNELS), None, timestep=0, timesteps=0)
    if "mean_actions" in outputs:
        return outputs["mean_actions"].detach().numpy()
    parts = outputs["net_output"].split(np.ravel(getattr(actions, "nvec", 3)).tolist(), dim=1)
    return np.stack([part.argmax(dim=1) for part in parts], axis=1).squeeze()


BOX = gym.spaces.Box(-100, 100, (2,))
SCALED = {"observation_preprocessor": "RunningStandardScaler"}


@pytest.mark.parametrize(
    ("actions", "mixin", "settings"),
    [
        (BOX, "GaussianMixin", {"state_preprocessor": "RunningStandardScaler"}),
        (BOX, "GaussianMixin", {"separate": True, "output": "2 * tanh(ACTIONS)"}),
        (BOX, "GaussianMixin", SCALED | {"observation_preprocessor_kwargs": {"clip_threshold": 1}}),
        (BOX, "GaussianMixin", SCALED | {"apart": True}),
        (gym.spaces.Discrete(3), "CategoricalMixin", SCALED),
        (gym.spaces.MultiDiscrete([3, 2]), "MultiCategoricalMixin", SCALED),
    ],
)
def test_skrl(actions, mixin, settings):
    expected = skrl_run(actions, mixin, **settings)
    assert len(np.unique(expected)) > 1
    file = f"run/checkpoints/{'policy' if 'apart' in settings else 'agent'}_8.pt"
    policy = load_policy(file, observation_layout(Noise.observation_space), action_spec(actions))
    np.testing.assert_allclose(policy.act(CHANNELS)[0], expected, atol=1e-5)


def test_skrl_with_no_config_needs_its_activation():
    expected = skrl_run(BOX, "GaussianMixin", **SCALED)
    file = Path("run/checkpoints/agent_8.pt").rename("agent.pt")
    spaces = observation_layout(Noise.observation_space), action_spec(BOX)
    with pytest.raises(InputError, match="set `activation`"):
        load_policy(file, *spaces)
    actions, _ = load_policy(file, *spaces, activation="elu").act(CHANNELS)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_skrl_gets_a_dict_as_its_wrappers_flatten_it():
    expected = skrl_run(BOX, "GaussianMixin", **SCALED)
    space = gym.spaces.Dict([("b", gym.spaces.Box(0, 4, (5,))), ("a", gym.spaces.Box(0, 4, (4,)))])
    shown, layout = {"b": CHANNELS[:, 4:], "a": CHANNELS[:, :4]}, observation_layout(space)
    np.testing.assert_array_equal(flatten_tensorized_space(tensorize_space(space, shown)), CHANNELS)
    policy = load_policy("run/checkpoints/agent_8.pt", layout, action_spec(BOX))
    np.testing.assert_allclose(policy.act(layout.flatten(shown))[0], expected, atol=1e-5)
