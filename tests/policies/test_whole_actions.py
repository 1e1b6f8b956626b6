"""MultiDiscrete and MultiBinary actions, from a network's outputs to a repaired target."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import tail_dist
from tail_dist.envs.undo import UndoDistortion
from tail_dist.episodes import ObservationLayout
from tail_dist.episodes.stored import action_spec_from_json
from tail_dist.errors import InputError
from tail_dist.export.onnx_policies import adapted_onnx
from tail_dist.maps import ActionMap, ChannelMap, UndoMap
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.spaces import action_spec

VECTOR = ObservationLayout.vector(2)
PARTS = gym.spaces.MultiDiscrete([3, 2], start=[-1, 0])
CHANNELS = np.random.default_rng(0).normal(0, 3, (40, 2)).astype(np.float32)


@pytest.mark.parametrize("space", [PARTS, gym.spaces.MultiBinary(5)])
def test_the_best_choice_of_each_part_is_taken_and_exported(space):
    torch.manual_seed(0)
    layer, spec = nn.Sequential(nn.Linear(2, 5)), action_spec(space)
    values = layer(torch.tensor(CHANNELS)).detach().numpy()
    expected = (values > 0).astype(np.int64)
    if space == PARTS:
        expected = np.column_stack([values[:, :3].argmax(1) - 1, values[:, 3:].argmax(1)])
    policy = load_policy(layer, VECTOR, spec, outputs="logits")
    np.testing.assert_array_equal(policy.act(CHANNELS)[0], expected, strict=True)
    graph = adapted_onnx(UndoMap(ChannelMap.identity(2), VECTOR, VECTOR), policy)
    (actions,) = onnxruntime.InferenceSession(graph).run(None, {"observation": CHANNELS})
    np.testing.assert_array_equal(actions, expected, strict=True)

    same = np.tile(CHANNELS[:1] / 9, (20_000, 1))
    draws, _ = policy.act(same, rng=np.random.default_rng(0))
    found, counts = np.unique(draws, axis=0, return_counts=True)
    chances = policy.log_prob(torch.tensor(same[: len(found)]), torch.tensor(found)).exp()
    np.testing.assert_allclose(counts / len(same), chances, atol=0.01)


def test_outputs_that_are_no_whole_action_are_refused():
    policy = load_policy(nn.Linear(2, 3), VECTOR, action_spec(gym.spaces.MultiBinary(3)))
    with pytest.raises(InputError, match="set `outputs: logits`"):
        policy.act(CHANNELS)


class Keys(gym.Env):
    """Two keys move a puck, with three positions and with two."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), PARTS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform([-2, -1], [1, 3]), 0
        return np.float32(self.place), {}

    def step(self, action):
        assert action in self.action_space
        self.place = 0.95 * self.place + [0.2 * action[0], 0.3 * action[1] - 0.1]
        self.steps += 1
        return np.float32(self.place), -np.abs(self.place).sum(), False, self.steps == 30, {}


def home(batch):
    return np.column_stack([-np.rint(5 * batch[:, 0]).clip(-1, 1), batch[:, 1] < 0])


@pytest.mark.slow
def test_a_target_with_multidiscrete_actions_is_repaired():
    def target():
        return gym.wrappers.TransformObservation(Keys(), lambda seen: -2 * seen[::-1], None)

    options = {"workers": 0, "tracking": False, "progress": False}
    result = tail_dist.adapt(home, Keys, target, 1000, **options)
    assert result.verdict == "restored"
    actions, _ = result.policy.predict(-2 * CHANNELS[:, ::-1])
    np.testing.assert_array_equal(actions, home(CHANNELS).astype(np.int64), strict=True)
    assert action_spec_from_json(result.details["actions"]) == action_spec(PARTS)


def test_rewired_parts_stay_whole_in_the_wrapper_and_the_graph():
    swap = ActionMap(np.array([1, 0]), np.array([1.0, -1.0]), np.array([-1.0, 0.0]))
    undo = UndoMap(ChannelMap.identity(2), VECTOR, VECTOR, swap)
    wrapped, plain = UndoDistortion(Keys(), undo), Keys()
    assert wrapped.action_space == gym.spaces.MultiDiscrete([2, 3], start=[-1, 0])
    for env in (wrapped, plain):
        env.reset(seed=0)
    after = wrapped.step(np.array([-1, 0]))[0]
    np.testing.assert_array_equal(after, plain.step(np.array([-1, 1]))[0])

    policy = load_policy(nn.Linear(2, 5), VECTOR, action_spec(wrapped.action_space))
    session = onnxruntime.InferenceSession(adapted_onnx(undo, policy))
    chosen, (sent,) = policy.act(CHANNELS)[0], session.run(None, {"observation": CHANNELS})
    np.testing.assert_array_equal(sent, np.c_[chosen[:, 1] - 1, -chosen[:, 0]], strict=True)
