"""Small Stable-Baselines3 models, made by the library itself."""

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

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


def normalized(observations, **options):
    wrapper = VecNormalize(
        DummyVecEnv([lambda: Noise(observations, TORQUE)]), clip_obs=1.2, **options
    )
    model = untrained(A2C, wrapper).learn(20)
    layout = observation_layout(observations)
    seen = wrapper.normalize_obs(layout.unflatten(samples(observations)))
    return model, wrapper, model.predict(seen, deterministic=True)[0]
