"""Stable-Baselines3 zips and live models, against the library's own actions."""

import base64
import json
import os
import pickle
import shutil
import subprocess
import sys
import warnings
import zipfile

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import Mlp
from tail_dist.policies.protocol import DifferentiablePolicy
from tail_dist.rollout.spaces import action_spec, observation_layout

VECTOR = gym.spaces.Box(-5, 5, (4,))
KEYED = gym.spaces.Dict([("speed", gym.spaces.Box(-5, 5, (2,))), ("angle", VECTOR)])
IMAGE = gym.spaces.Box(0, 255, (36, 40, 3), np.uint8)
CHOICE = gym.spaces.Discrete(3)
TORQUE = gym.spaces.Box(np.float32([-2, 0]), np.float32([2, 3]))

PARTS = gym.spaces.MultiDiscrete([3, 2, 4])
SWITCHES = gym.spaces.MultiBinary(3)


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Squares(BaseFeaturesExtractor):
    """It has no weights, so nothing but its name tells it from the stock extractor."""

    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, observations):
        return observations**2 - 5


def spaces(env):
    return observation_layout(env.observation_space), action_spec(env.action_space)


def samples(space, count=40):
    space.seed(0)
    layout = observation_layout(space)
    return np.stack([layout.flatten(space.sample()) for _ in range(count)])


def untrained(algorithm, env, **options):
    name = "CnnPolicy" if env.observation_space == IMAGE else "MlpPolicy"
    name = "MultiInputPolicy" if env.observation_space == KEYED else name
    name = "MlpLstmPolicy" if algorithm is RecurrentPPO else name
    more = {"use_sde": options.pop("use_sde")} if "use_sde" in options else {}
    more |= {"buffer_size": 10} if algorithm in (SAC, TD3, DQN, TQC, QRDQN, CrossQ) else {}
    options = {"net_arch": [8, 8], **options}
    if algorithm in (PPO, A2C, RecurrentPPO, MaskablePPO):
        options["ortho_init"] = False
    if options.pop("linear", False):
        name, options = "LinearPolicy", {}
    model = algorithm(name, env, policy_kwargs=options, seed=0, **more)
    with torch.no_grad():
        for weight in model.policy.parameters():
            weight += 0.5 * torch.randn_like(weight) / weight[0].numel() ** 0.5
    return model


CASES = {
    "ppo discrete": (PPO, VECTOR, CHOICE, {}, "numpy"),
    "ppo box": (PPO, VECTOR, TORQUE, {"activation_fn": nn.ELU}, "numpy"),
    "ppo no hidden layer": (PPO, VECTOR, TORQUE, {"net_arch": []}, "numpy"),
    "ppo gsde": (PPO, VECTOR, TORQUE, {"use_sde": True, "use_expln": True}, "numpy"),
    "ppo squashed": (PPO, VECTOR, TORQUE, {"use_sde": True, "squash_output": True}, "numpy"),
    "ppo dict": (PPO, KEYED, CHOICE, {"activation_fn": nn.SiLU}, "numpy"),
    "a2c": (A2C, VECTOR, TORQUE, {"activation_fn": nn.LeakyReLU}, "numpy"),
    "sac": (SAC, VECTOR, TORQUE, {}, "numpy"),
    "sac gsde": (SAC, KEYED, TORQUE, {"use_sde": True, "clip_mean": 0.5}, "numpy"),
    "tqc": (TQC, VECTOR, TORQUE, {}, "numpy"),
    "td3": (TD3, VECTOR, TORQUE, {}, "numpy"),
    "dqn": (DQN, VECTOR, CHOICE, {}, "numpy"),
    "ppo gelu": (PPO, KEYED, TORQUE, {"activation_fn": nn.GELU}, "torch"),
    "ppo extractor": (PPO, VECTOR, CHOICE, {"features_extractor_class": Squares}, "torch"),
    "sac extractor": (SAC, VECTOR, TORQUE, {"features_extractor_class": Squares}, "torch"),
    "td3 extractor": (TD3, VECTOR, TORQUE, {"features_extractor_class": Squares}, "torch"),
    "ppo cnn": (PPO, IMAGE, CHOICE, {}, "torch"),
    "qrdqn": (QRDQN, VECTOR, CHOICE, {"n_quantiles": 5}, "torch"),
    "crossq": (CrossQ, VECTOR, TORQUE, {}, "torch"),
    "ars": (ARS, VECTOR, TORQUE, {}, "numpy"),
    "ars linear": (ARS, VECTOR, TORQUE, {"linear": True}, "numpy"),
    "ars unsquashed": (ARS, VECTOR, TORQUE, {"squash_output": False, "with_bias": False}, "numpy"),
    "ars discrete": (ARS, VECTOR, CHOICE, {}, "numpy"),
    "ars gelu": (ARS, VECTOR, TORQUE, {"activation_fn": nn.GELU}, "torch"),
    "ppo parts": (PPO, VECTOR, PARTS, {}, "numpy"),
    "ppo switches": (PPO, VECTOR, SWITCHES, {}, "numpy"),
    "ppo parts gelu": (PPO, VECTOR, PARTS, {"activation_fn": nn.GELU}, "torch"),
    "ppo switches gelu": (PPO, VECTOR, SWITCHES, {"activation_fn": nn.GELU}, "torch"),
}


@pytest.mark.parametrize("case", CASES)
def test_zips_and_live_models_act_as_the_library_does(case):
    algorithm, observations, actions, options, engine = CASES[case]
    env = Noise(observations, actions)
    model = untrained(algorithm, env, **options)
    model.save("model")
    layout, spec = spaces(env)
    channels = samples(observations)
    expected, _ = model.predict(layout.unflatten(channels), deterministic=True)
    for given in ("model.zip", "model", model):
        policy = pickle.loads(pickle.dumps(load_policy(given, layout, spec)))
        np.testing.assert_allclose(policy.act(channels)[0], expected, atol=1e-4)
        assert isinstance(policy.network, Mlp) == (engine == "numpy")
        has_distribution = algorithm not in (TD3, DQN, QRDQN, ARS)
        assert isinstance(policy, DifferentiablePolicy) == has_distribution


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith(("ppo", "sac"))])
def test_log_probabilities_and_their_gradients_are_the_library_s(case):
    algorithm, observations, actions, options, _ = CASES[case]
    env = Noise(observations, actions)
    model = untrained(algorithm, env, **options)
    layout, spec = spaces(env)
    policy = load_policy(model, layout, spec)
    channels = samples(observations, 200 if observations != IMAGE else 4)
    taken, _ = policy.act(channels, rng=np.random.default_rng(0))
    if actions == TORQUE:
        inside = (np.abs(spec.encode(taken)) < 0.99).all(axis=1)
        channels, taken = channels[inside], taken[inside]
    assert len(taken) > 3
    ours = torch.tensor(channels, requires_grad=True)
    log_prob = policy.log_prob(ours, torch.tensor(taken))

    theirs, _ = model.policy.obs_to_tensor(layout.unflatten(channels))
    squashed = model.policy.squash_output
    scaled = torch.tensor(model.policy.scale_action(taken) if squashed else taken)
    scaled = scaled.float() if actions == SWITCHES else scaled
    if observations == VECTOR:
        theirs.requires_grad_()
    if algorithm is SAC:
        mean, log_std, more = model.actor.get_action_dist_params(theirs)
        distribution = model.actor.action_dist.proba_distribution(mean, log_std, **more)
    else:
        distribution = model.policy.get_distribution(theirs)
    expected = distribution.log_prob(scaled) - (np.log(spec.radius).sum() if squashed else 0)
    torch.testing.assert_close(log_prob.float(), expected, atol=2e-3, rtol=1e-3)
    # The library hides how gSDE's deviation depends on the observation.
    if observations == VECTOR and not model.use_sde:
        (log_prob.sum() + expected.sum()).backward()
        torch.testing.assert_close(ours.grad.float(), theirs.grad, atol=2e-3, rtol=1e-3)


def test_a_recurrent_zip_keeps_a_state_for_each_episode():
    env = Noise(VECTOR, TORQUE)
    model = untrained(RecurrentPPO, env, lstm_hidden_size=8)
    model.save("model.zip")
    policy = load_policy("model.zip", *spaces(env))
    state = own_state = None
    for channels in samples(VECTOR, 12).reshape(4, 3, 4):
        expected, own_state = model.predict(channels, own_state, deterministic=True)
        actions, state = policy.act(channels, state)
        np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert not np.allclose(policy.act(channels)[0], expected, atol=1e-3)


def test_a_live_model_is_copied_with_whatever_its_user_changed():
    env = Noise(VECTOR, TORQUE)
    model = untrained(PPO, env)
    model.policy.mlp_extractor.policy_net[1] = nn.Softplus()
    model.policy.set_training_mode(True)
    policy = load_policy(model, *spaces(env))
    assert model.policy.training
    expected, _ = model.predict(samples(VECTOR), deterministic=True)
    nn.init.zeros_(model.policy.action_net.weight)
    np.testing.assert_allclose(policy.act(samples(VECTOR))[0], expected, atol=1e-5)


def test_dict_keys_may_come_in_another_order():
    model = untrained(SAC, Noise(KEYED, TORQUE))
    layout = ObservationLayout((Field(("angle",), (4,)), Field(("speed",), (2,))))
    channels = samples(KEYED)
    expected, _ = model.predict(layout.unflatten(channels), deterministic=True)
    actions, _ = load_policy(model, layout, action_spec(TORQUE)).act(channels)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def normalized(observations, **options):
    wrapper = VecNormalize(
        DummyVecEnv([lambda: Noise(observations, TORQUE)]), clip_obs=1.2, **options
    )
    model = untrained(A2C, wrapper).learn(20)
    layout = observation_layout(observations)
    seen = wrapper.normalize_obs(layout.unflatten(samples(observations)))
    return model, wrapper, model.predict(seen, deterministic=True)[0]


@pytest.mark.parametrize(
    ("name", "statistics"),
    [
        ("model", "model.vecnormalize.pkl"),
        ("model", "vec_normalize.pkl"),
        ("Task-v0", "Task-v0/vecnormalize.pkl"),
        ("best_model", "Task-v0/vecnormalize.pkl"),
        ("rl_model_20_steps", "rl_model_vecnormalize_20_steps.pkl"),
    ],
)
def test_statistics_are_found_where_tools_save_them(tmp_path, name, statistics):
    model, wrapper, expected = normalized(VECTOR)
    (tmp_path / "Task-v0").mkdir()
    (tmp_path / "Task-v0/config.yml").touch()
    model.save(tmp_path / name)
    wrapper.save(tmp_path / statistics)
    policy = load_policy(tmp_path / f"{name}.zip", *spaces(wrapper))
    np.testing.assert_allclose(policy.act(samples(VECTOR))[0], expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"norm_obs_keys": ["angle"]}, {"norm_obs": False}])
def test_statistics_of_a_dict_from_a_named_file_or_a_live_wrapper(tmp_path, options):
    model, wrapper, expected = normalized(KEYED, **options)
    model.save("model.zip")
    wrapper.save(tmp_path / "named.pkl")
    for policy in (
        load_policy("model.zip", *spaces(wrapper), normalize=tmp_path / "named.pkl"),
        load_policy(model, *spaces(wrapper)),
    ):
        np.testing.assert_allclose(policy.act(samples(KEYED))[0], expected, atol=1e-5)


def test_missing_damaged_or_foreign_statistics_are_refused(tmp_path):
    model, wrapper, _ = normalized(VECTOR)
    model.save("model.zip")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        load_policy("model.zip", *spaces(wrapper))
    file = tmp_path / "statistics.pkl"
    with pytest.raises(InputError, match="does not exist"):
        load_policy("model.zip", *spaces(wrapper), normalize=file)
    normalized(KEYED)[1].save(file)
    with pytest.raises(InputError, match="for other observations"):
        load_policy("model.zip", *spaces(wrapper), normalize=file)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"statistics\.pkl is damaged"):
        load_policy("model.zip", *spaces(wrapper), normalize=file)


@pytest.mark.parametrize("sign", ["dtype", "bounds", "on-policy"])
def test_a_zip_that_shows_it_was_normalised_needs_its_statistics_or_a_word(sign):
    space = (
        gym.spaces.Box(-9, 9, (4,), np.float64) if sign == "dtype" else gym.spaces.Box(5, 9, (4,))
    )
    env = Noise(space, TORQUE)
    algorithm, steps = (ARS, 0) if sign == "on-policy" else (SAC, 20)
    untrained(algorithm, env).learn(steps).save("plain.zip")
    assert load_policy("plain.zip", *spaces(env)).filters == ()
    model = untrained(algorithm, VecNormalize(DummyVecEnv([lambda: env]))).learn(steps)
    model.save("model.zip")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        load_policy("model.zip", *spaces(env))
    assert load_policy("model.zip", *spaces(env), normalize=False).filters == ()


@pytest.mark.parametrize("actions", [CHOICE, PARTS])
@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU])
def test_maskable_ppo_acts_under_its_masks_or_is_refused(actions, activation):
    def allowed(observation):
        return [observation[0] > 0, True, observation[1] > 0] + [True, False] * 3 * (
            actions == PARTS
        )

    env, channels = Noise(VECTOR, actions), samples(VECTOR)
    model = untrained(MaskablePPO, env, activation_fn=activation)
    model.save("model.zip")
    masks = np.array([allowed(row) for row in channels])
    masked, _ = model.predict(channels, deterministic=True, action_masks=masks)
    free, _ = model.predict(channels, deterministic=True)
    assert (masked != free).any()
    for given in ("model.zip", model):
        with pytest.raises(InputError, match="Set `masks`"):
            load_policy(given, *spaces(env))
        for setting, expected in ((allowed, masked), (False, free)):
            policy = load_policy(given, *spaces(env), masks=setting)
            np.testing.assert_array_equal(policy.act(channels)[0], expected)


class OnCard(torch.Tensor):
    """Stands in for a CUDA tensor, which only `cpu()` makes fit for a machine with no GPU."""

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_no_tensor_of_a_live_model_stays_on_its_device():
    env = Noise(VECTOR, TORQUE)
    model = RecurrentPPO("MlpLstmPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8)
    distribution = model.policy.action_dist.distribution
    for owner in (vars(distribution), *model.policy.optimizer.state.values()):
        for name, value in owner.items():
            if isinstance(value, torch.Tensor):
                owner[name] = value.detach().as_subclass(OnCard)
    assert b"OnCard" in cloudpickle.dumps(model.policy)
    assert b"OnCard" not in cloudpickle.dumps(load_policy(model, *spaces(env)))


def test_a_neighbour_s_statistics_are_left_alone():
    normalized(VECTOR)[1].save("vec_normalize.pkl")
    env = Noise(VECTOR, TORQUE)
    untrained(A2C, env).learn(5).save("plain.zip")
    assert load_policy("plain.zip", *spaces(env)).filters == ()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (5, action_spec(TORQUE), r"observations of shape \(4,\), but the source's have shape \(5,"),
        (4, ActionSpec(choices=2), r"source's are Discrete\(2\)"),
        (4, ActionSpec(low=(-1, -1), high=(1, 1)), r"actions are Box\(\[-2.0, 0.0\]"),
    ],
)
def test_other_spaces_are_refused(observations, actions, message):
    untrained(SAC, Noise(VECTOR, TORQUE)).save("model.zip")
    with pytest.raises(InputError, match=message):
        load_policy("model.zip", ObservationLayout.vector(observations), actions)


def test_a_recording_without_bounds_gets_the_policy_s_own():
    model = untrained(SAC, Noise(VECTOR, TORQUE))
    unknown = ActionSpec(low=(-np.inf,) * 2, high=(np.inf,) * 2)
    actions, _ = load_policy(model, ObservationLayout.vector(4), unknown).act(samples(VECTOR))
    expected, _ = model.predict(samples(VECTOR), deterministic=True)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("entry", ["policy_class", "policy_kwargs", "action_space", "policy.pth"])
def test_no_pickle_in_a_zip_is_run(entry):
    env = Noise(VECTOR, CHOICE)
    untrained(PPO, env).save("model.zip")
    with zipfile.ZipFile("model.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    payload = pickle.dumps(MakesFolder(), protocol=2)
    if entry in files:
        files[entry] = payload
    else:
        serialized = {":serialized:": base64.b64encode(payload).decode()}
        files["data"] = json.dumps(json.loads(files["data"]) | {entry: serialized})
    with zipfile.ZipFile("model.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with pytest.raises(InputError):
        load_policy("model.zip", *spaces(env))
    assert "ran" not in os.listdir()  # noqa: PTH208


def test_a_class_that_the_program_lacks_is_named():
    kind = type("Elsewhere", (Squares,), {"__module__": "__main__"})
    env = Noise(VECTOR, CHOICE)
    untrained(PPO, env, features_extractor_class=kind).save("model.zip")
    load_policy("model.zip", *spaces(env))
    kind.__name__ = "Gone"
    with pytest.raises(InputError, match=r"needs the class __main__\.Elsewhere"):
        load_policy("model.zip", *spaces(env))


def test_an_actor_runs_a_stock_policy_without_its_file_or_any_heavy_import(tmp_path):
    model, wrapper, expected = normalized(VECTOR)
    (tmp_path / "sent").write_bytes(
        pickle.dumps((load_policy(model, *spaces(wrapper)), samples(VECTOR), expected))
    )
    code = f"""
import pickle, sys, numpy
policy, channels, expected = pickle.load(open({str(tmp_path / "sent")!r}, "rb"))
assert numpy.allclose(policy.act(channels)[0], expected, atol=1e-5)
assert not {{"torch", "stable_baselines3", "ray"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


ZOO = {
    "ppo-CartPole-v1": "CartPole-v1",
    "sac-Pendulum-v1": "Pendulum-v1",
    "ppo-LunarLander-v2": "LunarLander-v3",
    "ppo-BipedalWalker-v3": "BipedalWalker-v3",
    "ppo-Hopper-v3": "Hopper-v5",
    "sac-HalfCheetah-v3": "HalfCheetah-v5",
}


@pytest.mark.parametrize("name", ZOO)
def test_old_zoo_policies_act_as_the_library_does(policies_dir, name):
    env = gym.make(ZOO[name])
    path = policies_dir / f"{name}.zip"
    policy = load_policy(path, *spaces(env))
    stand_ins = {"observation_space": env.observation_space, "action_space": env.action_space}
    stand_ins |= {"learning_rate": 0, "lr_schedule": None, "clip_range": 0.2, "buffer_size": 1}
    with warnings.catch_warnings(action="ignore"):
        model = (PPO if name.startswith("ppo") else SAC).load(path, custom_objects=stand_ins)
    observation, _ = env.reset(seed=0)
    seen = []
    for _ in range(50):
        seen.append(observation)
        observation, *_ = env.step(policy.act(np.float64([observation]))[0][0])
    seen = fed = np.float64(seen)
    if (file := path.with_suffix(".vecnormalize.pkl")).exists():
        with file.open("rb") as content, warnings.catch_warnings(action="ignore"):
            fed = OldUnpickler(content).load().normalize_obs(seen)
    expected, _ = model.predict(fed, deterministic=True)
    np.testing.assert_allclose(policy.act(seen)[0], expected, atol=1e-4)


class OldUnpickler(pickle.Unpickler):
    """The real VecNormalize, without Gym's spaces and their generators."""

    class Dropped:
        def __init__(self, *arguments):
            pass

    def find_class(self, module, name):
        dropped = module.startswith(("gym.", "numpy.random"))
        return self.Dropped if dropped else super().find_class(module, name)


def test_a_zoo_policy_without_its_statistics_is_refused(policies_dir, tmp_path):
    shutil.copy(policies_dir / "ppo-Hopper-v3.zip", tmp_path)
    with pytest.raises(InputError, match=r"ppo-Hopper-v3\.vecnormalize\.pkl"):
        load_policy(tmp_path / "ppo-Hopper-v3.zip", *spaces(gym.make("Hopper-v5")))
