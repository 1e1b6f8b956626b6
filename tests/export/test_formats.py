"""Exported maps and policies, run by onnxruntime and by plain Python."""

import ast

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.export.numpy_code import numpy_code
from tail_dist.export.onnx_maps import action_map_onnx, in_float32, map_onnx
from tail_dist.export.onnx_policies import adapted_onnx
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, NeuralMap, UndoMap
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.filters import Reorder, Standardize
from tail_dist.policies.heads import Bounded, Categorical, Gaussian
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import ACTIVATIONS, Dense, Mlp, StateDependentNoise
from tail_dist.policies.network import assemble
from tests.chains import MAPS

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
VECTOR = ObservationLayout.vector(6)
LAYOUTS = {
    "vector": VECTOR,
    "double": ObservationLayout.vector(6, "float64"),
    "image": ObservationLayout((Field((), (2, 3), "uint8"),)),
    "dict": ObservationLayout(
        (
            Field(("arm", 'it\'s "x"\n'), (2, 2)),
            Field(("arm", "time"), (), "float64"),
            Field(("touch",), (1,), "bool"),
        )
    ),
}
CHOICE, TORQUE = ActionSpec(choices=3, start=1), ActionSpec(low=(-2, 0, -2), high=(2, 3, 2))
RELABELLED = ActionMap(np.array([2, 3, 1]), start=1)
REWIRED = ActionMap(np.array([2, 1, 0]), np.array([1.0, -1, -1]), np.array([0, 3.0, 0]))
CHANNELS = RNG.normal(0, 3, (20, 6))


def affine(outputs, inputs):
    return AffineMap(RNG.normal(size=(outputs, inputs)), RNG.normal(size=outputs))


TRANSFORMS = {
    "channel": ChannelMap(RNG.permutation(6), np.array([1, -1, 57.3, 0, 2, 1]), RNG.random(6), 6),
    "affine": affine(6, 6),
    "neural": NeuralMap(affine(6, 6), (affine(4, 6), affine(5, 4), affine(6, 5))),
}


def run(content, *inputs):
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content)
    return session.run(
        None, dict(zip([own.name for own in session.get_inputs()], inputs, strict=True))
    )


def leaves(observation):
    if not isinstance(observation, dict):
        return [observation]
    return [leaf for part in observation.values() for leaf in leaves(part)]


def assert_same(found, expected):
    for one, other in zip(found, leaves(expected), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(one.astype(float), other.astype(float), rtol=1e-4, atol=1e-4)


def executed(undo):
    namespace = {}
    exec(numpy_code(undo), namespace)
    return namespace


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("source", "target"), [*((name, name) for name in LAYOUTS), ("dict", "vector")]
)
def test_exported_maps_agree_with_the_map(transform, source, target):
    undo = UndoMap(TRANSFORMS[transform], LAYOUTS[source], LAYOUTS[target])
    batch, one = undo.target.unflatten(CHANNELS), undo.target.unflatten(CHANNELS[0])
    assert_same(run(map_onnx(undo), *leaves(batch)), undo(batch))
    for observation in (batch, one):
        assert_same(leaves(executed(undo)["undo"](observation)), undo(observation))


def test_a_float64_target_keeps_its_precision_unless_asked():
    shifted = ChannelMap(np.arange(6), np.ones(6), np.full(6, -1e9), 6)
    undo = UndoMap(shifted, VECTOR, LAYOUTS["double"])
    np.testing.assert_allclose(run(map_onnx(undo), CHANNELS + 1e9)[0], CHANNELS, atol=1e-5)
    assert run(map_onnx(in_float32(undo)), np.float32(CHANNELS))[0].dtype == np.float32


@pytest.mark.parametrize(("action_map", "spec"), [(RELABELLED, CHOICE), (REWIRED, TORQUE)])
def test_exported_action_maps_agree_with_the_map(action_map, spec):
    actions = spec.sample(RNG, 20).astype("int64" if spec.is_discrete else "float32")
    undo = UndoMap(TRANSFORMS["channel"], VECTOR, VECTOR, action_map)
    assert_same(run(action_map_onnx(undo), actions), action_map(actions))
    action = executed(undo)["action"]
    for chosen in (actions, actions[0]):
        assert_same([action(chosen)], action_map(chosen))


def test_an_action_keeps_the_shape_of_its_box():
    undo = UndoMap(TRANSFORMS["channel"], VECTOR, VECTOR, REWIRED)
    for action in (undo.action, executed(undo)["action"]):
        assert action([[0.5], [1], [2]]).tolist() == [[2], [2], [-0.5]]


@pytest.mark.parametrize(("names", "origin"), [("xy", "channel 1"), ("ab", "'b'")])
def test_comments_name_a_target_channel_only_by_a_name_of_its_own(names, origin):
    source, target = (ObservationLayout((Field((), (2,)),), tuple(own)) for own in ("xy", names))
    swap = ChannelMap(np.array([1, 0]), np.ones(2), np.zeros(2), 2)
    assert f"# 'x', from the target's {origin}\n" in numpy_code(UndoMap(swap, source, target))


def test_channel_names_stay_comments():
    names = ("x\nraise SystemExit", "y\rimport os", '"""', "\\", "θ", "a\0b")
    named = ObservationLayout(VECTOR.fields, names)
    code, plain = (numpy_code(UndoMap(TRANSFORMS["channel"], one, one)) for one in (named, VECTOR))
    assert ast.dump(ast.parse(code)) == ast.dump(ast.parse(plain))
    assert "'θ'" in code


def dense(outputs, inputs, activation=None):
    layer = affine(outputs, inputs)
    return Dense.from_torch(layer.weight / 2, layer.bias, activation)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))

    def forward(self, observation):
        return self.body(observation)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(6, 3)

    def forward(self, observation, h, c):
        features, (h, c) = self.rnn(observation[None], (h, c))
        return features[0], h, c


def in_form(form, module, actions):
    example = (torch.zeros(1, 6),)
    example += (torch.zeros(1, 1, 3), torch.zeros(1, 1, 3)) if isinstance(module, Recurrent) else ()
    if form == "script":
        torch.jit.script(module).save("policy.pt2")
    elif form == "export":
        torch.export.save(torch.export.export(module, example), "policy.pt2")
    elif form.startswith("onnx"):
        torch.onnx.export(module, example, "policy.pt2", opset_version=int(form[4:]), dynamo=False)
    return load_policy(module if form == "module" else "policy.pt2", VECTOR, actions)


def assert_exports(policy, action_map):
    undo = UndoMap(TRANSFORMS["affine"], VECTOR, LAYOUTS["double"], action_map)
    content, adapted = adapted_onnx(undo, policy), AdaptedPolicy(policy, undo)
    further = onnxruntime.InferenceSession(content).get_inputs()[1:]
    state, graph_state = None, [np.zeros(own.shape, np.float32) for own in further]
    for observation in CHANNELS[:8, None] / 3:
        action, *graph_state = run(content, observation, *graph_state)
        expected, state = adapted.predict(observation, state, deterministic=True)
        assert_same([action], expected)
    return content


@pytest.mark.parametrize(
    ("last", "head"),
    [
        (dense(3, 5), Categorical(start=1)),
        (dense(3, 5, "tanh"), Bounded(TORQUE, stretch=True)),
        (dense(6, 5), Gaussian(TORQUE)),
        (dense(6, 5), Gaussian(TORQUE, squash=True, stretch=True, squash_mean=False)),
        (
            StateDependentNoise(dense(3, 5), 0.5, Dense.from_torch(np.ones((3, 5)), np.ones(3))),
            Gaussian(TORQUE, squash=True, stretch=True),
        ),
    ],
)
def test_an_mlp_exports_with_its_filters_and_head(last, head):
    hidden = [dense(5, 6), *(dense(5, 5, activation) for activation in reversed(ACTIVATIONS))]
    scaling = Standardize(RNG.random(6), 1 + RNG.random(6), np.array([1, 1, 1, 2, 2, np.inf]))
    policy = assemble([Reorder(RNG.permutation(6)), scaling], Mlp((*hidden, last)), head)
    content = assert_exports(policy, REWIRED if isinstance(head, Bounded) else RELABELLED)
    assert len(run(content, CHANNELS)[0]) == len(CHANNELS)


@pytest.mark.parametrize("kind", [Plain, Recurrent])
@pytest.mark.parametrize("form", ["module", "script", "export", "onnx11", "onnx18"])
def test_other_networks_export_with_their_state(form, kind):
    torch.manual_seed(0)
    assert_exports(in_form(form, kind(), TORQUE), REWIRED)


def test_a_map_s_memory_and_a_recurrent_policy_s_state_go_side_by_side():
    torch.manual_seed(0)
    undo, policy = MAPS["estimator"], in_form("script", Recurrent(), TORQUE)
    content, adapted = adapted_onnx(undo, policy), AdaptedPolicy(policy, undo)
    further = onnxruntime.InferenceSession(content).get_inputs()[1:]
    assert [own.name for own in further] == ["state_0", "state_1", "state_2"]
    state, graph_state = None, [np.zeros(own.shape, np.float32) for own in further]
    for observation in np.float32(CHANNELS[:8, None]):
        action, *graph_state = run(content, observation, *graph_state)
        expected, state = adapted.predict(observation, state, deterministic=True)
        assert_same([action], expected)


class Branches(nn.Module):
    def forward(self, observation):
        return observation[:, :3] if observation.sum() > 0 else -observation[:, :3]


class Remembers(nn.Module):
    last = 0

    def forward(self, observation):
        change, self.last = observation[:, :3] - self.last, observation[:, :3]
        return change


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda batch: batch[:, :3], "runs Python code"),
        (Branches(), "gives other actions"),
        (Remembers(), "keeps its state inside"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(given, message):
    undo = UndoMap(TRANSFORMS["affine"], VECTOR, VECTOR)
    with pytest.raises(InputError, match=message):
        adapted_onnx(undo, load_policy(given, VECTOR, TORQUE))
