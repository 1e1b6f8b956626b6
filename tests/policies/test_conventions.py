"""What a foreign network's outputs stand for, and which part of a Dict it reads."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, TD3
from torch import nn

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ChannelMap, UndoMap
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.loading import load_policy
from tail_dist.policies.network import exploring

pytestmark = pytest.mark.filterwarnings("ignore")

VECTOR = ObservationLayout.vector(4)
LOW, HIGH = np.float32([-2, 0]), np.float32([2, 3])
TORQUE = ActionSpec(low=(-2.0, 0.0), high=(2.0, 3.0))
WIDE = ActionSpec(low=(-100.0,) * 2, high=(100.0,) * 2)
OPEN = ActionSpec(low=(-np.inf,) * 2, high=(np.inf,) * 2)
CHANNELS = np.random.default_rng(0).normal(0, 2, (30, 4)).astype(np.float32)
FORMS = ["module", "trace", "frozen", "export", "onnx"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def given_as(form, module, **onnx):
    example = (torch.zeros(1, 4),)
    module.eval()
    if form == "module":
        return module
    if form == "export":
        torch.export.save(torch.export.export(module, example), "policy.pt2")
    elif form == "onnx":
        torch.onnx.export(module, example, "policy.pt2", dynamo=False, **onnx)
    else:
        traced = torch.jit.trace(module, example)
        (torch.jit.freeze(traced) if form == "frozen" else traced).save("policy.pt2")
    return "policy.pt2"


def first_output(module, channels=CHANNELS):
    outputs = module(torch.tensor(channels))
    return (outputs[0] if isinstance(outputs, tuple) else outputs).detach().numpy()


def scaled(unit):
    return LOW + (unit + 1) / 2 * (HIGH - LOW)


def assert_acts(expected, given, actions, **settings):
    policy = load_policy(given, VECTOR, actions, **settings)
    np.testing.assert_allclose(policy.act(CHANNELS)[0], expected, atol=1e-5)


class NamedMu(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2), nn.Tanh())

    def forward(self, observation):
        return self.mu(observation)


@pytest.mark.parametrize("form", FORMS)
def test_a_layer_named_mu_is_no_sign_of_stable_baselines3(form):
    module = NamedMu()
    assert_acts(first_output(module), given_as(form, module), WIDE)


class Recipe(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", ["squashed gsde", "gsde", "td3"])
def test_stable_baselines3_s_exports_act_as_its_predict(monkeypatch, form, case):
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Box(-9, 9, (4,)), gym.spaces.Box(LOW, HIGH)
    if case == "td3":
        model = TD3("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [8]})
    else:
        options = {"squash_output": case != "gsde", "net_arch": [8], "ortho_init": False}
        model = PPO("MlpPolicy", env, use_sde=True, policy_kwargs=options)
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)  # For export.
    given = given_as(form, Recipe(model.policy))
    expected, _ = model.predict(CHANNELS, deterministic=True)
    assert_acts(expected, given, TORQUE)
    if case != "gsde":
        with pytest.raises(InputError, match=r"`bounds: \[LOW, HIGH\]`"):
            load_policy(given, VECTOR, OPEN)
        assert_acts(expected, given, OPEN, bounds=(LOW, HIGH))


class SoftActor(nn.Module):
    """With the names of CleanRL's SAC actor, which squashes and scales outside `forward`."""

    def __init__(self):
        super().__init__()
        self.fc1, self.fc_mean, self.fc_logstd = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 2)
        self.register_buffer("action_scale", torch.tensor((HIGH - LOW) / 2))
        self.register_buffer("action_bias", torch.tensor((HIGH + LOW) / 2))

    def forward(self, observation):
        features = self.fc1(observation).relu()
        return self.fc_mean(features), 3.5 * self.fc_logstd(features).tanh() - 1.5


@pytest.mark.parametrize("form", ["module", "trace", "export", "onnx"])
def test_cleanrl_s_sac_actor_keeps_its_tanh_and_scale(form):
    module = SoftActor()
    expected = scaled(np.tanh(first_output(module)))
    assert_acts(expected, given_as(form, module), TORQUE)
    if form in ("module", "trace"):
        assert_acts(expected, given_as(form, module), OPEN)


class TwoHeads(nn.Module):
    def __init__(self, second=2):
        super().__init__()
        self.one, self.other = nn.Linear(4, 2), nn.Linear(4, second)

    def forward(self, observation):
        return self.one(observation), self.other(observation)


@pytest.mark.parametrize("form", FORMS)
def test_a_mean_and_a_deviation_of_unknown_origin_need_a_stated_convention(form):
    module = TwoHeads()
    given, mean = given_as(form, module), first_output(module)
    with pytest.raises(InputError, match="Set `outputs`"):
        load_policy(given, VECTOR, TORQUE)
    assert_acts(mean.clip(LOW, HIGH), given, TORQUE, outputs="actions")
    assert_acts(scaled(mean.clip(-1, 1)), given, TORQUE, outputs="normalized")
    assert_acts(scaled(np.tanh(mean)), given, TORQUE, outputs="pre_tanh")


def test_an_action_beside_a_value_is_taken_as_it_is():
    module = TwoHeads(second=1)
    assert_acts(first_output(module).clip(LOW, HIGH), module, TORQUE)


class ThreeHeads(TwoHeads):
    def forward(self, observation):
        return *super().forward(observation), observation[:, :1] * 2


def test_rl_games_outputs_are_clamped_and_scaled_where_the_bounds_are_known():
    module = ThreeHeads()
    given = given_as("onnx", module, output_names=["mu", "log_std", "value"])
    clamped = first_output(module).clip(-1, 1)
    assert_acts(scaled(clamped), given, TORQUE)
    with pytest.raises(InputError, match=r"rl_games .* Set `outputs: normalized`"):
        load_policy(given, VECTOR, WIDE)
    assert_acts(clamped, given, WIDE, outputs="normalized", bounds=(-1, 1))


@pytest.mark.parametrize("form", ["module", "onnx"])
def test_only_stated_logits_are_sampled(form):
    module = nn.Sequential(nn.Linear(4, 3))
    given, best = given_as(form, module), first_output(module).argmax(axis=1)

    def predicted(policy):
        undo = UndoMap(ChannelMap.identity(4), VECTOR, VECTOR)
        return AdaptedPolicy(policy, undo, seed=0).predict(CHANNELS)[0]

    unstated, values, logits = (
        load_policy(given, VECTOR, ActionSpec(choices=3), outputs=outputs)
        for outputs in (None, "q_values", "logits")
    )
    for greedy in (unstated, values, exploring(values)):
        np.testing.assert_array_equal(predicted(greedy), best)
    assert (predicted(logits) != best).any()
    np.testing.assert_array_equal(predicted(exploring(unstated)), predicted(logits))


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (TORQUE, {"outputs": "logits"}, "allow actions, normalized or pre_tanh"),
        (ActionSpec(choices=2), {"outputs": "pre_tanh"}, "allow logits or q_values"),
        (ActionSpec(choices=2), {"bounds": (0, 1)}, "`bounds` are for a Box"),
        (TORQUE, {"bounds": (-1, 1)}, "but the source's are"),
        (TORQUE, {"bounds": ([0, 0, 0], 1)}, "one for each of 2"),
        (TORQUE, {"activation": "elu"}, "takes no `activation`"),
        (TORQUE, {"reads": ["policy"]}, "has no key 'policy'"),
        (TORQUE, {"masks": print}, "`masks` need a policy that gives a logit"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(actions, settings, message):
    with pytest.raises(InputError, match=message):
        load_policy(nn.Linear(4, 2), VECTOR, actions, **settings)


def keyed(**widths):
    return ObservationLayout(tuple(Field((key,), (width,)) for key, width in widths.items()))


@pytest.mark.parametrize("form", ["module", "trace", "onnx"])
@pytest.mark.parametrize(
    ("layout", "reads", "columns"),
    [
        (keyed(privileged=5, state=4), None, [5, 6, 7, 8]),
        (keyed(critic=4, policy=4, extra=1), None, [4, 5, 6, 7]),
        (keyed(a=4, b=4, c=1), ["a"], [0, 1, 2, 3]),
        (keyed(a=1, b=5, c=3), ["c", "a"], [6, 7, 8, 0]),
    ],
)
def test_a_policy_reads_its_own_keys_of_a_dict(form, layout, reads, columns):
    module, channels = NamedMu(), np.random.default_rng(0).normal(size=(5, 9)).astype(np.float32)
    policy = load_policy(given_as(form, module), layout, WIDE, reads=reads)
    expected = first_output(module, channels[:, columns])
    np.testing.assert_allclose(policy.act(channels)[0], expected, atol=1e-5)


def test_keys_that_fit_alike_are_not_guessed():
    with pytest.raises(InputError, match=r"each of 'a', 'b' alone.* `reads`"):
        load_policy(NamedMu(), keyed(a=4, b=4), WIDE)
