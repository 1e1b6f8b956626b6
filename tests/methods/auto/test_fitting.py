"""The fit's derivatives against autograd, and its standard errors against repeated trials."""

import numpy as np
import pytest
import torch

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.fitting import Candidate, System, fit
from tail_dist.methods.learned.uncertainty import standard_errors
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.likelihood import surprise
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.verdict import Judge
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.runner import Role, Runner
from tests.methods.auto.arm import QUICK, Arm, distorted, reach

IDENTITY = AffineMap(np.eye(4), np.zeros(4))


@pytest.fixture(scope="module")
def source():
    runner = Runner(Arm, Role.SOURCE)
    runner.policies = [load_policy(reach, runner.observations, runner.actions)]
    noisy = Runner(distorted({"kind": "noise", "deviation": 0.01}), Role.TARGET)
    domains = (LiveDomain(LocalPool(each)) for each in (runner, noisy))
    return Source(Problem(runner.policies, *domains, 60), SourceSettings(**QUICK["source"]))


def probed(source, seed):
    trials = Trials(Judge(source), None, np.random.default_rng(seed))
    trials.probe(400)
    return Transitions.of(trials.episodes, source.actions)


def test_the_jacobian_is_autograds(source):
    model = source.dynamics
    steps = model.read(probed(source, 0))
    before, actions = (each.clone().requires_grad_() for each in steps[:2])
    moved = steps._replace(
        before=before, actions=actions, after=steps.after - steps.before + before
    )
    columns = [
        torch.cat(torch.autograd.grad(error.sum(), (before, actions), retain_graph=True), dim=1)
        for error in model(moved).error.T
    ]
    torch.testing.assert_close(model.jacobian(steps), torch.stack(columns, 1), atol=2e-3, rtol=1e-3)


def test_the_kronecker_shortcut_gives_the_plain_curvature(source):
    system = System(source.dynamics, probed(source, 0), Candidate(IDENTITY))
    here = system.linearise(Candidate(IDENTITY))
    quick = system.curvature(here)
    system.is_dense = False
    torch.testing.assert_close(quick, system.curvature(here), atol=1e-4 * quick.max(), rtol=0)


@pytest.mark.parametrize("factor", [0.0, 0.2, 0.9, 1.1, 5.0])
def test_neither_squashing_nor_blowing_up_a_channel_pays(source, factor):
    steps, stretched = probed(source, 0), AffineMap(np.diag([1, 1, factor, 1]), np.zeros(4))
    assert surprise(source.dynamics, IDENTITY, steps) < surprise(source.dynamics, stretched, steps)


def test_standard_errors_match_the_scatter_over_repeats(source):
    scales, claimed = [], []
    for seed in range(12):
        steps = probed(source, seed)
        start = Candidate(AffineMap(1.3 * np.eye(4), np.full(4, 0.1)), np.eye(4, dtype=bool))
        found = fit(source.dynamics, steps, start, 20)
        scales.append(found.affine.weight.diagonal())
        claimed.append(standard_errors(source, steps, found).scale)
    ratios = np.sqrt(np.mean((np.array(scales) - 1) ** 2, axis=0)) / np.mean(claimed, axis=0)
    assert ratios.min() > 0.3 and ratios.max() < 2.5
