"""Functions, objects with predict, heads, our own file, bad files, and the adapted policy."""

import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from tail_dist.episodes import ActionSpec, Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap, ChannelMap, UndoMap
from tail_dist.policies import formats
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.filters import Reorder, Standardize
from tail_dist.policies.heads import Categorical, Gaussian
from tail_dist.policies.loading import load_policy
from tail_dist.policies.mlp import Dense, Mlp
from tail_dist.policies.network import assemble
from tail_dist.policies.pickles import read_pickle
from tail_dist.policies.storage import save_policy

VECTOR = ObservationLayout.vector(2)
CHOICE = ActionSpec(choices=2)
TORQUE = ActionSpec(low=(-1.0, 0.0), high=(1.0, 3.0))
CHANNELS = np.random.default_rng(0).normal(0, 2, (9, 2))


class Predicts:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return (observation[:, 1] > 0).astype(int), None


class PredictsOne:
    def predict(self, observation):
        return 1 if observation[1] > 0 else 0


@pytest.mark.parametrize(
    "given",
    [
        lambda batch: batch[:, 1] > 0,
        lambda state: [int(row[1] > 0) for row in state],
        lambda batch: (torch.tensor(batch)[:, 1:] > 0).float(),
        lambda one: int(one[1] > 0),
        lambda one: int(np.ravel(one)[1] > 0),
        lambda batch: [batch[0, 1] > 0],
        Predicts(),
        Predicts().predict,
        lambda batch: Predicts().predict(batch),
        PredictsOne(),
    ],
)
def test_ways_to_write_one_rule(given):
    actions, state = load_policy(given, VECTOR, CHOICE).act(CHANNELS)
    np.testing.assert_array_equal(actions, (CHANNELS[:, 1] > 0).astype(np.int64), strict=True)
    assert state is None


def test_code_for_one_observation_may_draw_from_its_own_generator():
    rng = np.random.default_rng(0)
    policy = load_policy(lambda _: rng.integers(2), VECTOR, CHOICE)
    assert policy.act(CHANNELS)[0].shape == (9,)


def test_a_function_gets_the_space_s_structure_and_its_actions_are_clipped():
    layout = ObservationLayout((Field(("b",), (1,)), Field(("a",), (1,))))
    policy = load_policy(lambda batch: np.hstack([batch["a"], batch["b"]]), layout, TORQUE)
    expected = CHANNELS[:, ::-1].clip(TORQUE.low, TORQUE.high)
    np.testing.assert_allclose(policy.act(CHANNELS)[0], expected, atol=1e-6)


def test_global_generators_follow_the_given_one_and_are_put_back():
    def draws(batch):
        noise = np.random.random(batch.shape) + torch.rand(batch.shape).numpy()  # noqa: NPY002
        return (noise + random.random()) / 3

    def states():
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()  # noqa: NPY002

    policy = load_policy(draws, VECTOR, TORQUE)
    before = states()
    first, second = (policy.act(CHANNELS, rng=np.random.default_rng(0))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == first.size
    assert states() == before


class Sums:
    def predict(self, observation, state=None, **_):
        total = observation + (0 if state is None else state)
        return total, total


class SumsInside:
    total = 100

    def reset(self):
        self.total = 0

    def __call__(self, observation):
        self.total = self.total + observation
        return self.total


@pytest.mark.parametrize("kind", [Sums, SumsInside])
def test_the_adapted_policy_clears_a_state_where_an_episode_starts(kind):
    given = kind()
    policy = load_policy(given, VECTOR, ActionSpec(low=(-99, -99), high=(99, 99)))
    adapted = AdaptedPolicy(policy, UndoMap(ChannelMap.identity(2), VECTOR, VECTOR))
    ones = np.ones((2, 2))
    _, state = adapted.predict(ones)
    _, state = adapted.predict(ones, state)
    actions, _ = adapted.predict(ones, state, episode_start=np.array([True, False]))
    assert actions.tolist() == [[1, 1], [3, 3]]
    assert adapted.predict(ones[0])[0].tolist() == [1, 1]
    assert vars(given) == {}


def test_the_adapted_policy_maps_observations_and_actions():
    swap = ChannelMap(np.array([1, 0]), np.ones(2), np.zeros(2), 2)
    undo = UndoMap(swap, VECTOR, VECTOR, ActionMap(np.array([1, 0])))
    adapted = AdaptedPolicy(load_policy(Predicts(), VECTOR, CHOICE), undo)
    np.testing.assert_array_equal(adapted.predict(CHANNELS)[0], CHANNELS[:, 0] <= 0)
    action, state = adapted.predict([-1, 1], deterministic=True)
    assert (action.shape, int(action), state) == ((), 1, None)
    for misfit in ([1, 2, 3], {"x": 1}, (np.zeros(2), {})):
        with pytest.raises(InputError, match=r"shape \(2,\)"):
            adapted.predict(misfit)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda batch: np.full(len(batch), 2), r"action 2, not in Discrete\(2\)"),
        (lambda batch: np.full(len(batch), 0.5), r"action 0\.5"),
        (lambda batch: batch, "gives 2 numbers .* need one action"),
        (lambda batch: None, "gave None"),
        (lambda batch: batch[:, 7], r"failed .* shape \(2,\) \(IndexError"),
        (lambda one: int(one[1:].sum() > 0), "unclear which it expects"),
        (lambda batch: [int(batch[0].sum() > 0)], "unclear which it expects"),
        (torch.nn.LogSoftmax(dim=0), "unclear which it expects"),
        (Predicts, "not the class Predicts"),
        ({"weights": 1}, "not dict"),
        ("absent.zip", r"absent\.zip does not exist"),
        (".", "not an RLlib checkpoint"),
    ],
)
def test_bad_policies_are_named(given, message):
    with pytest.raises(InputError, match=message):
        load_policy(given, VECTOR, CHOICE).act(CHANNELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\x08\x07\x12\xff cut short", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (pickle.dumps([1]), "no known format"),
    ],
)
def test_bad_files_are_named(content, message):
    Path("policy.zip").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        load_policy("policy.zip", VECTOR, CHOICE)
    assert "policy.zip" in str(caught.value)


def test_the_size_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(formats, "LARGEST_FILE", 10_000)
    with zipfile.ZipFile("policy.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("policy.pth", bytes(20_000))
    with pytest.raises(InputError, match="holds 20,000 bytes"):
        load_policy("policy.zip", VECTOR, CHOICE)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_pickled_arrays_are_read_and_objects_in_them_are_not(protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    arrays = [cube, cube.T, cube.transpose(1, 0, 2), cube[::2].astype(">i4"), np.float32(1.5)]
    *read, objects = read_pickle(pickle.dumps([*arrays, np.array([print])], protocol))
    for found, array in zip(read, arrays, strict=True):
        np.testing.assert_array_equal(found, array)
    assert objects.size == 0


def test_categorical_draws_match_their_probabilities():
    logits = np.tile(np.float32([0, 1, -1]), (20_000, 1))
    head = Categorical(start=5)
    shares = np.bincount(head(logits, np.random.default_rng(0)))[5:] / len(logits)
    chances = head.log_prob(torch.tensor(logits[:3]), torch.arange(5, 8)).exp()
    np.testing.assert_allclose(shares, chances, atol=0.01)
    with pytest.raises(InputError, match="NaN"):
        head(np.float32([[0, np.nan]]), None)


@pytest.mark.parametrize(("squash", "stretch"), [(False, False), (False, True), (True, True)])
def test_gaussian_draws_match_their_density_and_the_mass_on_each_bound(squash, stretch):
    head = Gaussian(ActionSpec(low=(0.0,), high=(3.0,)), squash, stretch)
    outputs = np.tile(np.float32([0.6, -0.1]), (40_000, 1))
    draws = head(outputs, np.random.default_rng(0))[:, 0]
    points = np.r_[0, (np.arange(3000) + 0.5) / 1000, 3]
    chances = head.log_prob(torch.tensor(outputs[:3002]), torch.tensor(points)).exp().numpy()
    expected = [chances[0], *chances[1:-1].reshape(6, -1).sum(axis=1) / 1000, chances[-1]]
    counts, _ = np.histogram(draws, [0, 1e-9, 0.5, 1, 1.5, 2, 2.5, 3 - 1e-7, 4])
    np.testing.assert_allclose(counts / len(draws), expected, atol=0.01)


def small_policy():
    rng = np.random.default_rng(0)
    hidden = Dense.from_torch(rng.normal(size=(5, 2)), rng.normal(size=5), "tanh")
    last = Dense.from_torch(rng.normal(size=(2, 5)), rng.normal(size=2)).with_constants([0, -1])
    scaling = Standardize(np.array([1.0, -1]), np.array([2.0, 3]), np.array([1, np.inf]))
    return assemble([Reorder(np.array([1, 0])), scaling], Mlp((hidden, last)), Gaussian(TORQUE))


def test_the_gradient_through_the_filters_matches_finite_differences():
    policy = small_policy()
    actions, _ = policy.act(CHANNELS, rng=np.random.default_rng(0))
    channels = torch.tensor(CHANNELS, requires_grad=True)
    assert torch.autograd.gradcheck(policy.log_prob, (channels, torch.tensor(actions)))


def test_our_own_file_keeps_a_policy_and_refuses_a_newer_version():
    policy, path = small_policy(), Path("learned.safetensors")
    save_policy(policy, path)
    first, second = (
        one.act(CHANNELS, rng=np.random.default_rng(0))[0]
        for one in (policy, load_policy(path, VECTOR, TORQUE))
    )
    np.testing.assert_array_equal(first, second)
    for layout, actions in [
        (ObservationLayout.vector(1), TORQUE),
        (ObservationLayout.vector(3), TORQUE),
        (VECTOR, CHOICE),
    ]:
        with pytest.raises(InputError, match="the source's"):
            load_policy(path, layout, actions)
    header = json.dumps({"format": "tail-dist policy", "version": 3})
    safetensors.numpy.save_file({}, path, {"tail-dist": header})
    with pytest.raises(InputError, match="version 3"):
        load_policy(path, VECTOR, TORQUE)


def test_a_learned_policy_of_version_1_opens():
    policy = load_policy(Path(__file__).parent / "version_1/policy.safetensors", VECTOR, TORQUE)
    np.testing.assert_array_equal(policy.act(CHANNELS)[0], small_policy().act(CHANNELS)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["p.onnx", "p.ONNX", "p.onnx.1", "p.safetensors", "p.zip", "link"])
@pytest.mark.parametrize("kind", ["torch.export", "torchscript"])
def test_a_program_under_a_name_for_data_is_never_opened(monkeypatch, kind, name):
    module = torch.nn.Linear(2, 2)
    if kind == "torchscript":
        torch.jit.script(module).save("trusted.pt2")
    else:
        torch.export.save(torch.export.export(module, (torch.zeros(1, 2),)), "trusted.pt2")
    load_policy("trusted.pt2", VECTOR, TORQUE)
    if name == "link":
        Path(name).symlink_to(Path("trusted.pt2").rename("p.onnx"))
    else:
        Path("trusted.pt2").rename(name)
    opened = []
    for library in (torch.export, torch.jit):
        monkeypatch.setattr(library, "load", lambda *given, **_: opened.append(given))
    with pytest.raises(InputError, match=f"runs no code, but it holds a {kind} program"):
        load_policy(name, VECTOR, TORQUE)
    assert not opened
