"""The learner on a GPU where there is one, and what stands in for that where there is none."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import tail_dist
from tail_dist.cluster.settings import ClusterSettings
from tail_dist.cluster.threads import best_device
from tail_dist.episodes import ActionSpec
from tail_dist.job.engines import ray_engine
from tail_dist.maps import AffineMap
from tail_dist.methods.identify.regression import Network
from tail_dist.methods.problem import Outcome, Verdict
from tail_dist.methods.settings import AdversarialSettings, TailSettings
from tail_dist.methods.tail import run_tail
from tail_dist.methods.tail.critics import Batch, Discriminator, TransportCritic
from tail_dist.methods.tail.starts import first_maps
from tail_dist.methods.tail.trainable import Whitening
from tail_dist.policies.loading import load_policy
from tests.cameras import grid, seek
from tests.methods.tail.test_algorithm import FORMS, Crash, Store, from_demonstrations
from tests.methods.tail.test_few_steps import FOUR, walks
from tests.methods.tail.worlds import HighEntropy, grid_error, problem_of, rotation

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
QUIET = {"workers": 0, "tracking": False, "progress": False}


def frozen_script():
    """Freezing turns the weights into constants, which `to` does not move."""
    network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.freeze(torch.jit.script(network.eval()))
    source = problem_of([], []).source
    return network, load_policy(script, source.observations, source.actions, outputs="logits")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_frozen_script_gives_its_gradient_on_the_learners_device(device, monkeypatch):
    network, policy = frozen_script()
    monkeypatch.delattr(torch.nn.Module, "to")
    cells, actions = torch.rand(5, 2, requires_grad=True), torch.arange(5) % 4
    found = policy.log_prob(cells.to(device), actions.to(device))
    expected = network(cells).log_softmax(1)[range(5), actions]
    assert found.device.type == device
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), cells) for each in (found, expected))
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="this card works")
def test_a_card_that_is_listed_but_cannot_run_leaves_the_cpu_to_learn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    said = []
    assert best_device(None, said.append) == "cpu"
    assert "the GPU cannot be used" in said[0]


def test_the_discriminators_state_does_not_depend_on_its_device():
    def noise(device):
        critic = Discriminator(AdversarialSettings(), 2, 0, device, 1, ActionSpec(4))
        return critic.state_dict()["noise"]

    assert torch.equal(noise("meta"), noise("cpu"))


@needs_gpu
@pytest.mark.parametrize(
    ("critic", "settings"), [(TransportCritic, FOUR), (Discriminator, AdversarialSettings())]
)
def test_a_gpu_gives_the_cpus_distances_and_gradients(critic, settings):
    def assessed(device):
        rng = np.random.default_rng(0)
        source, target = walks(16, rng), walks(16, rng)
        scaling, identity = Whitening.of(source), AffineMap(np.eye(2), np.zeros(2))
        maps = first_maps(identity, source, target, scaling, replace(FOUR, family="neural"), rng)
        own = critic(settings, 2, 0, device, FOUR.starts, ActionSpec(3))
        sides = (source, None), (target, maps.to(device))
        own.compare(*(Batch.of(episodes, scaling, device, undo) for episodes, undo in sides))
        found = own.assess()
        gradients = torch.autograd.grad(found.distance.sum(), list(maps.parameters()))
        return [each.cpu() for each in (found.distance, found.advantage, *gradients)]

    torch.testing.assert_close(assessed("cuda"), assessed("cpu"), rtol=1e-3, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("family", ["affine", "neural"])
def test_a_gpu_advances_many_starts(family):
    problem = problem_of(rotation(180), [HighEntropy()], device="cuda")
    settings = TailSettings(family, explore=1, action_weight=1, reuse=True, starts=8)
    assert grid_error(run_tail(problem, settings, 3000)[0].transform, rotation(180)) < 0.1


@needs_gpu
def test_a_gpu_undoes_a_quarter_turn():
    problem = problem_of(rotation(90), [HighEntropy()], device="cuda")
    undo, _ = run_tail(problem, TailSettings(), 100_000)
    assert grid_error(undo.transform, rotation(90)) < 0.1


@needs_gpu
@pytest.mark.parametrize(("run", "settings"), FORMS)
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")], ids=str)
def test_a_run_goes_on_from_its_snapshot_on_another_device(run, settings, devices):
    store = Store()

    def attempt(device):
        problem = problem_of(rotation(30), [HighEntropy()], checkpoints=store, device=device)
        store.target = problem.target
        run(from_demonstrations(problem), settings(), 800)
        return problem.reporter.values

    with pytest.raises(Crash):
        attempt(devices[0])
    assert 0 < len(attempt(devices[1])) < 15


@needs_gpu
@pytest.mark.parametrize("method", ["auto", "tail"])
def test_a_gpu_learns_a_camera(method):
    target = {"distortions": [{"kind": "brightness", "offset": 0.1}]}
    result = tail_dist.adapt(seek, grid, target, 1000, method=method, **QUIET)
    assert result.undo.transform.camera.colouring.lift == pytest.approx([0.1] * 3, abs=0.04)


@needs_gpu
def test_the_learners_actor_learns_on_the_gpu(ray_cluster):
    def learn(problem):
        undo, _ = run_tail(problem, FOUR, 3000)
        return Outcome(undo, Verdict.FAILED, evidence={"gpu": torch.cuda.memory_stats()})

    with ray_engine({}, ClusterSettings(), 0, 0) as engine:
        outcome = engine.learn(learn, lambda: problem_of(rotation(180), [HighEntropy()]))
    assert outcome.evidence["gpu"]["allocated_bytes.all.peak"] > 0
    assert grid_error(outcome.undo.transform, rotation(180)) < 0.1


@needs_gpu
def test_a_gpu_trains_an_estimators_network():
    inputs = np.random.default_rng(0).normal(size=(5000, 4))
    outputs = np.c_[inputs[:, 0] * inputs[:, 1], np.abs(inputs[:, 2])]
    network = Network(4, 2, "cuda")
    network.train(inputs, outputs)
    *hidden, last = network.tanh_layers()
    for layer in hidden:
        inputs = np.tanh(layer(inputs))
    assert np.abs(last(inputs) - outputs).mean() < 0.05


@needs_gpu
def test_a_gpu_trains_the_dynamics_model():
    def balance(observations):
        return (observations @ [0.1, 0.5, 10, 2] > 0).astype(int)

    torch.cuda.reset_peak_memory_stats()
    target = {"distortions": [{"kind": "dense"}]}
    result = tail_dist.adapt(
        balance, "CartPole-v1", target, cache=False, cluster={"learner_gpus": 1}, **QUIET
    )
    assert torch.cuda.max_memory_allocated() > 0
    assert result.verdict == "restored" and result.score.recovery > 0.95
