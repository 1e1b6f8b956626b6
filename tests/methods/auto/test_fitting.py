"""The fit's gradient against finite differences, and its standard errors against repeats."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.solver import Quadratic, solve
from tail_dist.methods.learned.uncertainty import standard_errors
from tail_dist.methods.problem import Problem
from tail_dist.methods.settings import SourceSettings
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.training import descend
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.trials import Trials
from tail_dist.methods.verify.verdict import Judge
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.domains import LiveDomain
from tail_dist.rollout.pools import LocalPool
from tail_dist.rollout.runner import Role, Runner
from tests.methods.auto.arm import QUICK, Arm, distorted, reach
from tests.methods.auto.test_grid import along_the_edge, grid
from tests.methods.faults.conftest import studied

WIRING, DENSE = np.eye(4, dtype=bool), np.ones((4, 4), dtype=bool)


def scaled(factors, offset=0.0, free=WIRING):
    return Candidate(AffineMap(np.eye(4) * factors, np.full(4, offset)), free, np.eye(2))


@pytest.fixture(scope="module")
def source():
    runner = Runner(Arm, Role.SOURCE)
    runner.policies = [load_policy(reach, runner.observations, runner.actions)]
    noisy = Runner(distorted({"kind": "noise", "deviation": 0.01}), Role.TARGET)
    domains = (LiveDomain(LocalPool(each)) for each in (runner, noisy))
    return Source(Problem(runner.policies, *domains, 60), SourceSettings(**QUICK["source"]))


def probed(source, seed, stretches=False):
    trials = Trials(Judge(source), None, np.random.default_rng(seed))
    trials.probe(400)
    return Objective(source.dynamics, Transitions.of(trials.episodes, source.actions), stretches)


@pytest.mark.parametrize("free", [WIRING, DENSE])
def test_the_gradient_is_that_of_the_loss(source, free):
    near = Quadratic(probed(source, 0, stretches=True), scaled(1.2, 0.05, free), gains=True)
    gradient = near.evaluate(torch.zeros(len(near.hessian), dtype=torch.float64))[1]
    nudges = 3e-4 * torch.eye(len(gradient), dtype=torch.float64)
    slopes = [(near.evaluate(each)[0] - near.evaluate(-each)[0]) / 6e-4 for each in nudges]
    np.testing.assert_allclose(gradient, slopes, atol=0.01 * gradient.abs().max())


def test_the_kronecker_shortcut_gives_the_plain_gram_matrix(source):
    near, rng = Quadratic(probed(source, 0), scaled(1, free=DENSE)), np.random.default_rng(0)
    terms = [(rng.normal(size=(9, 4, 4)), rng.normal(size=(9, 5))) for _ in range(2)]
    jacobian = np.vstack([sum(np.kron(a[t], u[t]) for a, u in terms) for t in range(9)])
    quick = near._gram([tuple(map(torch.tensor, term)) for term in terms])
    np.testing.assert_allclose(quick, jacobian.T @ jacobian)


def test_the_solver_reports_its_loss_and_whether_it_converged(source):
    objective, start = probed(source, 0), scaled(1.5, 0.2, DENSE)
    brief, whole = solve(objective, start, 1), solve(objective, start, 30)
    assert (brief.has_converged, whole.has_converged) == (False, True)
    assert whole.loss == objective(whole.candidate) < brief.loss < objective(start)
    assert whole.loss == pytest.approx(solve(objective, scaled(1, free=DENSE), 30).loss, abs=1)
    np.testing.assert_allclose(whole.candidate.affine.weight, np.eye(4), atol=0.05)


@pytest.mark.parametrize("factors", [[1, 1, each, 1] for each in (0, 0.2, 0.9, 1.1, 5)] + [1e-3])
def test_neither_squashing_nor_blowing_up_pays(source, factors):
    objective = probed(source, 0)
    assert objective(scaled(1)) < objective(scaled(factors))


def test_the_optimiser_reaches_the_least_squares_solution():
    rng = np.random.default_rng(0)
    inputs = torch.tensor(rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4)))
    outputs = inputs @ torch.tensor(rng.uniform(-0.3, 0.3, (4, 3))) + 0.01 * inputs[:, :3] ** 2
    weight = torch.zeros(4, 3, dtype=torch.float64, requires_grad=True)
    descend(lambda: (inputs @ weight - outputs).square().mean(), [weight], 400)
    np.testing.assert_allclose(weight.detach(), np.linalg.lstsq(inputs, outputs)[0], atol=1e-3)


def test_standard_errors_match_the_scatter_over_repeats(source):
    scales, claimed = [], []
    for seed in range(12):
        objective = probed(source, seed)
        found = solve(objective, scaled(1.3, 0.1), 20).candidate
        scales.append(found.affine.weight.diagonal())
        claimed.append(standard_errors(source, objective, found).scale)
    ratios = np.sqrt(np.mean((np.array(scales) - 1) ** 2, axis=0)) / np.mean(claimed, axis=0)
    assert ratios.min() > 0.3 and ratios.max() < 2.5


def test_stretches_hold_the_speeds_better_behind_noise(source):
    def error(seed, stretches):
        objective = probed(source, seed, stretches)
        found = solve(objective, scaled(1.1, 0.1, DENSE), 20).candidate.affine
        return np.mean((found(objective.steps.after) - objective.steps.after)[:, 2:] ** 2)

    single, summed = (np.mean([error(seed, each) for seed in range(6)]) for each in (False, True))
    assert summed < 0.7 * single


def test_slips_behind_noise_do_not_pass_for_another_scale():
    slippery = partial(grid, slip=0.1)
    source, rng = studied(slippery, along_the_edge, 50), np.random.default_rng(0)
    noisy = [
        replace(each, observations=rng.normal(each.observations, 0.1)) for each in source.reference
    ]
    objective = Objective(source.dynamics, Transitions.of(noisy, source.actions), stretches=True)
    start = Candidate(AffineMap(1.1 * np.eye(2), np.zeros(2)), np.eye(2, dtype=bool), np.eye(4))
    found = solve(objective, start, 20).candidate.affine
    np.testing.assert_allclose(found.weight, np.eye(2), atol=0.008)


def test_a_stretch_is_unbroken_and_within_one_episode():
    counts = [np.arange(start, start + 31.0)[:, None] for start in (0, 100, 200)]
    steps = Transitions.of(
        [Episode(each, np.zeros((30, 2))) for each in counts], Runner(Arm, Role.SOURCE).actions
    )
    kept = steps.in_stretches(50)
    is_joined = np.diff(kept.stretch) == 0
    assert len(kept) == 50 and is_joined.sum() > 40
    assert np.array_equal(kept.after[:-1][is_joined], kept.before[1:][is_joined])


def test_a_turn_is_even_and_a_stretch_is_not(source):
    objective = probed(source, 0)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]

    def unevenness(sizes):
        mix = objective.standard.affine(turn * sizes, np.zeros(4))
        return float(objective.unevenness(objective.point(Candidate(mix, DENSE, np.eye(2)))))

    assert unevenness(7) == pytest.approx(0, abs=1e-4)
    assert unevenness([1, 1, 1, 3]) == pytest.approx(2 * np.log(3) - np.log(3), abs=1e-4)
