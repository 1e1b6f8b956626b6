"""Torch modules, their exported forms, and recurrent ones."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import Mlp
from tail_dist.policies.protocol import DifferentiablePolicy

pytestmark = pytest.mark.filterwarnings("ignore")

VECTOR = ObservationLayout.vector(4)
CHOICE = ActionSpec(choices=3, start=1)
TORQUE = ActionSpec(low=(-0.3, -1, -1), high=(0.3, 1, 1))
CHANNELS = np.random.default_rng(0).normal(0, 2, (12, 4))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))

    def forward(self, observation):
        return self.body(observation), observation.sum(dim=1)


class OneRow(nn.Module):
    """Given a batch, it would mix the rows."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, observation):
        return self.layer(observation - observation.mean())


class Handed(nn.Module):
    """As Isaac Lab exports to ONNX: the state goes in and comes out."""

    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.LSTM(4, 5, num_layers=2), nn.Linear(5, 3)

    def forward(self, observation, h_in, c_in):
        features, (h, c) = self.rnn(observation[None], (h_in, c_in))
        return self.out(features[0]), h, c


class Optional(Handed):
    def forward(self, observation, state=None):
        features, state = self.rnn(observation[None], state)
        return self.out(features[0]), state


class InBuffers(Handed):
    """As Isaac Lab exports to TorchScript."""

    def __init__(self):
        super().__init__()
        self.register_buffer("h", torch.zeros(2, 1, 5))
        self.register_buffer("c", torch.zeros(2, 1, 5))

    def forward(self, observation):
        features, (h, c) = self.rnn(observation[None], (self.h, self.c))
        self.h[:], self.c[:] = h, c
        return self.out(features[0])

    @torch.jit.export
    def reset(self):
        self.h[:], self.c[:] = 0.0, 0.0


class InAttribute(Handed):
    state = None

    def forward(self, observation):
        features, self.state = self.rnn(observation[None], self.state)
        return self.out(features[0])


def given_as(form, module, *example):
    """The file is always called `policy`: its content tells its format."""
    if form == "module":
        return module
    if form == "live script":
        return torch.jit.script(module)
    module.eval()
    if form == "trace":
        torch.jit.trace(module, example).save("policy")
    elif form == "frozen":
        torch.jit.optimize_for_inference(torch.jit.trace(module, example)).save("policy")
    elif form == "script":
        torch.jit.script(module).save("policy")
    elif form == "export":
        with open("policy", "wb") as file:  # noqa: PTH123
            torch.export.save(torch.export.export(module, example), file)
    else:
        free = {"dynamic_axes": {"obs": {0: "batch"}}} if form == "onnx batch" else {}
        torch.onnx.export(module, example, "policy", input_names=["obs"], dynamo=False, **free)
    return "policy"


def loaded(given, layout, actions):
    return pickle.loads(pickle.dumps(load_policy(given, layout, actions)))


@pytest.mark.parametrize("kind", [Normed, OneRow])
@pytest.mark.parametrize("form", ["module", "trace", "script", "export", "onnx", "onnx batch"])
def test_every_form_gives_the_module_s_own_actions(form, kind):
    module = kind()
    given = given_as(form, module, torch.zeros(1, 4))
    reference = copy.deepcopy(module).eval()
    rows = [reference(row[None]) for row in torch.tensor(CHANNELS).float()]
    outputs = torch.cat([row[0] if kind is Normed else row for row in rows]).detach().numpy()
    chosen, _ = loaded(given, VECTOR, CHOICE).act(CHANNELS)
    np.testing.assert_array_equal(chosen, 1 + outputs.argmax(axis=1))
    torques, state = loaded(given, VECTOR, TORQUE).act(CHANNELS)
    np.testing.assert_allclose(torques, outputs.clip(TORQUE.low, TORQUE.high), atol=1e-5)
    assert state is None
    with pytest.raises(InputError, match=r"shape \(5,\)"):
        load_policy(given, ObservationLayout.vector(5), CHOICE)
    with pytest.raises(InputError, match=r"gives 3 numbers .* need 2 logits"):
        load_policy(given, VECTOR, ActionSpec(choices=2))


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        *[(form, Handed) for form in ("module", "trace", "script", "export", "onnx")],
        ("module", Optional),
        ("module", InAttribute),
        *[(form, InBuffers) for form in ("module", "live script", "script", "export")],
    ],
)
def test_recurrent_forms_keep_a_state_for_each_episode(form, kind):
    module = kind()
    episodes = CHANNELS.reshape(4, 3, 4)
    expected = module.out(module.rnn(torch.tensor(episodes).float())[0]).detach().numpy()
    if kind is InBuffers and form != "export":
        with torch.no_grad():
            module(torch.ones(1, 4))  # It is handed over in the middle of an episode.
    state = (torch.zeros(2, 1, 5), torch.zeros(2, 1, 5)) if kind is Handed else ()
    policy = loaded(given_as(form, module, torch.zeros(1, 4), *state), VECTOR, TORQUE)
    for _ in range(2):
        state = None
        for channels, outputs in zip(episodes, expected, strict=True):
            actions, state = policy.act(channels, state)
            np.testing.assert_allclose(actions, outputs.clip(TORQUE.low, TORQUE.high), atol=1e-5)
    assert getattr(module, "state", None) is None


def test_the_user_s_module_is_neither_changed_nor_followed():
    module = Normed()
    before = copy.deepcopy(module.state_dict())
    generator = torch.get_rng_state()
    policy = load_policy(module, VECTOR, CHOICE, outputs="logits")
    actions, _ = policy.act(CHANNELS, rng=np.random.default_rng(0))
    channels = torch.tensor(CHANNELS, requires_grad=True)
    policy.log_prob(channels, torch.tensor(actions)).sum().backward()
    assert channels.grad.abs().min() > 0
    assert module.training
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())
    torch.testing.assert_close(module.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), generator)
    nn.init.zeros_(module.body[0].weight)
    np.testing.assert_array_equal(policy.act(CHANNELS, rng=np.random.default_rng(0))[0], actions)


def test_only_a_plain_sequential_runs_in_numpy():
    shared = nn.Tanh()
    plain = nn.Sequential(nn.Linear(4, 8), shared, nn.Linear(8, 3, bias=False), shared)
    sloped = nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU(0.5))
    hooked = nn.Sequential(nn.Linear(4, 3))
    hooked.register_forward_hook(lambda _module, _inputs, outputs: -outputs)
    torch.save(plain, "whole.pt")
    for given, module in [(plain, plain), ("whole.pt", plain), (sloped, sloped), (hooked, hooked)]:
        policy = load_policy(given, VECTOR, TORQUE)
        outputs = module(torch.tensor(CHANNELS).float()).detach().numpy()
        expected = outputs.clip(TORQUE.low, TORQUE.high)
        np.testing.assert_allclose(policy.act(CHANNELS)[0], expected, atol=1e-5)
        assert isinstance(policy.network, Mlp) == (module is plain)
        assert not isinstance(policy, DifferentiablePolicy)


class Keyed(nn.Module):
    def forward(self, observation):
        return observation["arm"]["angle"] * observation["gain"]


class Named(nn.Module):
    def forward(self, gain, angle):
        return angle * gain


def test_dict_observations():
    layout = ObservationLayout((Field(("arm", "angle"), (3,)), Field(("gain",), (1,))))
    example = (torch.ones(1, 1), torch.ones(1, 3))
    torch.onnx.export(Named(), example, "a.onnx", input_names=["gain", "arm.angle"], dynamo=False)
    expected = (CHANNELS[:, :3] * CHANNELS[:, 3:]).clip(TORQUE.low, TORQUE.high)
    for given in (Keyed(), "a.onnx"):
        actions, _ = loaded(given, layout, TORQUE).act(CHANNELS)
        np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_a_script_inside_a_module_pickles():
    module = nn.Sequential(nn.Tanh(), torch.jit.script(nn.Linear(4, 3)))
    expected = 1 + module(torch.tensor(CHANNELS).float()).argmax(dim=1)
    np.testing.assert_array_equal(loaded(module, VECTOR, CHOICE).act(CHANNELS)[0], expected)


class Noisy(nn.Module):
    def forward(self, observation):
        return 0.1 * torch.randn_like(observation[:, :3])


def test_a_module_that_samples_follows_the_given_generator():
    policy = load_policy(Noisy(), VECTOR, TORQUE)
    first, second, other = (
        policy.act(CHANNELS, rng=np.random.default_rng(seed))[0] for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, other)


class Flagged(Normed):
    def forward(self, observation, deterministic):
        return super().forward(observation)


def test_an_argument_that_is_no_state_is_refused():
    with pytest.raises(InputError, match="does not return one"):
        load_policy(Flagged(), VECTOR, CHOICE)


def test_an_onnx_input_that_is_no_state_is_named():
    example = (torch.ones(1, 4), torch.ones(1, 1))
    torch.onnx.export(Named(), example, "a.onnx", input_names=["obs", "time"], dynamo=False)
    with pytest.raises(InputError, match="input 'time' is neither"):
        load_policy("a.onnx", VECTOR, TORQUE)


def test_torch_files_without_a_safe_network_are_refused():
    torch.save(Normed().state_dict(), "weights.pt")
    torch.save(Normed(), "code.pt")
    for name, message in (("weights.pt", "weights but no network"), ("code.pt", "pickled code")):
        with pytest.raises(InputError, match=message):
            load_policy(name, VECTOR, CHOICE)


class Recipe(nn.Module):
    """Stable-Baselines3's documented way to export, which leaves out clipping and unscaling."""

    def __init__(self, model, unscale):
        super().__init__()
        self.actor, self.factor = getattr(model, "actor", model.policy), 2.0 if unscale else None

    def forward(self, observation):
        outputs = self.actor(observation, deterministic=True)
        return outputs * self.factor if self.factor else outputs


@pytest.mark.parametrize("form", ["trace", "frozen", "onnx batch"])
@pytest.mark.parametrize(
    ("name", "task", "unscale"),
    [
        ("ppo-CartPole-v1", "CartPole-v1", False),
        ("ppo-Hopper-v3", "Hopper-v5", False),
        ("sac-Pendulum-v1", "Pendulum-v1", False),
        ("sac-Pendulum-v1", "Pendulum-v1", True),
        ("sac-HalfCheetah-v3", "HalfCheetah-v5", False),
    ],
)
def test_a_zip_and_its_exports_give_the_same_actions(policies_dir, form, name, task, unscale):
    import gymnasium as gym
    from stable_baselines3 import PPO, SAC

    from tail_dist.rollout.spaces import action_spec, observation_layout

    env, path = gym.make(task), policies_dir / f"{name}.zip"
    spaces = observation_layout(env.observation_space), action_spec(env.action_space)
    stand_ins = {"observation_space": env.observation_space, "action_space": env.action_space}
    stand_ins |= {"learning_rate": 0, "lr_schedule": None, "clip_range": 0.2, "buffer_size": 1}
    model = (PPO if name.startswith("ppo") else SAC).load(path, custom_objects=stand_ins)
    file = given_as(form, Recipe(model, unscale), torch.zeros(1, spaces[0].size))
    statistics = path.with_suffix(".vecnormalize.pkl")
    exported = load_policy(file, *spaces, normalize=statistics if statistics.exists() else None)
    channels = np.random.default_rng(0).normal(0, 0.5, (200, spaces[0].size))
    expected, _ = load_policy(path, *spaces).act(channels)
    np.testing.assert_allclose(exported.act(channels)[0], expected, atol=1e-4)


class OverHistory(Handed):
    """Reads a whole history in each call, from zeros that suit only a batch of one."""

    def forward(self, history):
        zeros = torch.zeros(2, 1, 5)
        return self.out(self.rnn(history.transpose(0, 1), (zeros, zeros))[0][-1])


def test_a_traced_lstm_for_a_batch_of_one_is_never_given_more():
    module, histories = OverHistory(), torch.rand(4, 1, 3, 4)
    torch.jit.trace(module, histories[0]).save("history.pt")
    policy = load_policy("history.pt", ObservationLayout((Field((), (3, 4)),)), TORQUE)
    expected = torch.cat([module(one) for one in histories]).detach().numpy()
    actions, _ = policy.act(histories.reshape(4, -1).numpy())
    np.testing.assert_allclose(actions, expected.clip(TORQUE.low, TORQUE.high), atol=1e-5)
