"""Stable-Baselines3 zips and live models, against the library's own actions."""

import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from torch import nn

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import Mlp
from tail_dist.policies.protocol import DifferentiablePolicy
from tail_dist.rollout.spaces import action_spec
from tests.policies.sb3_models import (
    CHOICE,
    IMAGE,
    KEYED,
    PARTS,
    SWITCHES,
    TORQUE,
    VECTOR,
    Noise,
    Squares,
    samples,
    spaces,
    untrained,
)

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
