"""Reading a Stable-Baselines3 zip: old ones too, with no code run and no heavy import."""

import base64
import io
import json
import os
import pickle
import subprocess
import sys
import warnings
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC

from tail_dist.errors import InputError
from tail_dist.policies.loading import load_policy
from tests.policies.sb3_models import (
    CHOICE,
    TORQUE,
    VECTOR,
    Noise,
    Squares,
    normalized,
    samples,
    spaces,
    untrained,
)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "entry", ["policy_class", "policy_kwargs", "action_space", "policy.pth", "data.pkl"]
)
def test_no_pickle_in_a_zip_is_run(entry):
    env = Noise(VECTOR, CHOICE)
    untrained(PPO, env).save("model.zip")
    with zipfile.ZipFile("model.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    payload = pickle.dumps(MakesFolder(), protocol=2)
    if entry == "data.pkl":
        torch.save({"weight": MakesFolder()}, content := io.BytesIO())
        files["policy.pth"] = content.getvalue()
    elif entry in files:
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


def test_a_stock_zip_is_read_without_torch():
    model = untrained(SAC, Noise(VECTOR, TORQUE))
    # Views that share a storage, start inside it and are not contiguous.
    shared, layer = torch.randn(100), model.actor.latent_pi[0]
    layer.weight.data, layer.bias.data = shared[3:35].view(4, 8).T, shared[40:56:2]
    model.save("model.zip")
    expected, _ = model.predict(samples(VECTOR), deterministic=True)
    np.savez("case.npz", channels=samples(VECTOR), expected=expected)
    code = """
import sys, numpy
sys.modules["torch"] = None
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.policies.loading import load_policy
policy = load_policy("model.zip", ObservationLayout.vector(4), ActionSpec(low=(-2, 0), high=(2, 3)))
case = numpy.load("case.npz")
assert numpy.allclose(policy.act(case["channels"])[0], case["expected"], atol=1e-5)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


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
