"""`adapted.onnx` for a module that keeps its state inside, against that module in a plain loop."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.export.onnx_policies import adapted_onnx
from tail_dist.maps import ChannelMap, UndoMap
from tail_dist.policies.loading import load_policy

pytestmark = pytest.mark.filterwarnings("ignore")


class Smoothed(nn.Module):
    """An LSTM whose actions are smoothed, with its state written in each usual way."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 3)
        self.register_buffer("h", torch.zeros(1, 1, 3))
        self.c = torch.zeros(1, 1, 3)
        self.register_buffer("gain", torch.tensor([1.0, 2, 3]))
        self.register_buffer("last", torch.ones(1, 3))

    def forward(self, observation):
        features, (h, c) = self.rnn(observation[None], (self.h, self.c))
        self.h[:] = h
        self.c = c
        self.last[:, 0] = self.last[:, 2].clone()
        self.last.mul_(0.8).add_(features[0] * self.gain)
        return self.last.clone()


def assert_exports(given, module, channels, joints, steps):
    layout = ObservationLayout.vector(channels)
    policy = load_policy(given, layout, ActionSpec(low=(-100,) * joints, high=(100,) * joints))
    order = np.arange(channels)[::-1].copy()
    reverse = ChannelMap(order, np.ones(channels), np.zeros(channels), channels)
    undo = UndoMap(reverse, layout, layout)
    session = onnxruntime.InferenceSession(adapted_onnx(undo, policy))
    state = {own.name: np.zeros(own.shape, np.float32) for own in session.get_inputs()[1:]}
    for seen in np.random.default_rng(1).normal(0, 0.5, (steps, 1, channels)).astype(np.float32):
        action, *after = session.run(None, {"observation": seen, **state})
        state = dict(zip(state, after, strict=True))
        with torch.no_grad():
            np.testing.assert_allclose(action, module(torch.tensor(seen[:, order])), atol=1e-4)
    return list(state)


@pytest.mark.parametrize("form", ["module", "script"])
def test_the_tensors_that_change_become_inputs_and_outputs(form):
    torch.manual_seed(0)
    module = Smoothed()
    torch.jit.script(module).save("policy.pt")
    given = copy.deepcopy(module) if form == "module" else "policy.pt"
    assert assert_exports(given, module, 4, 3, 20) == ["state_0", "state_1", "state_2"]


def test_unitree_s_policy(robots_dir):
    file = robots_dir / "h1/policy.pt"
    assert assert_exports(file, torch.jit.load(file), 41, 10, 500) == ["state_0", "state_1"]
