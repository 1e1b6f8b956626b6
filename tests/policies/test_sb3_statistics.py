"""VecNormalize statistics: where they are found, and when they are missed."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import ARS
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tests.policies.sb3_models import (
    KEYED,
    TORQUE,
    VECTOR,
    Noise,
    normalized,
    samples,
    spaces,
    untrained,
)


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


def test_a_neighbour_s_statistics_are_left_alone():
    normalized(VECTOR)[1].save("vec_normalize.pkl")
    env = Noise(VECTOR, TORQUE)
    untrained(A2C, env).learn(5).save("plain.zip")
    assert load_policy("plain.zip", *spaces(env)).filters == ()


def test_a_zoo_policy_without_its_statistics_is_refused(policies_dir, tmp_path):
    shutil.copy(policies_dir / "ppo-Hopper-v3.zip", tmp_path)
    with pytest.raises(InputError, match=r"ppo-Hopper-v3\.vecnormalize\.pkl"):
        load_policy(tmp_path / "ppo-Hopper-v3.zip", *spaces(gym.make("Hopper-v5")))
