import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment, linprog

from tail_dist.errors import InputError
from tail_dist.transport import dtw_matrix
from tail_dist.transport.dual import Dual, dual_objective, levelled
from tail_dist.transport.potentials import describe


def capped_transport(costs, alpha):
    """The primal as a linear program: its value, its plan, and its multipliers h and g."""
    rows, columns = costs.shape
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    margins = np.r_[np.full(rows, 1 / rows), np.full(columns, 1 / columns)]
    best = linprog(costs.ravel(), A_eq=sums, b_eq=margins, bounds=(0, alpha / costs.size))
    h, g = torch.tensor(best.eqlin.marginals).split([rows, columns])
    return best.fun, best.x.reshape(costs.shape), h, g


def walks(count, rng, scale=1.0):
    steps = [rng.normal(size=(rng.integers(3, 20), 2)) for _ in range(count)]
    return [torch.tensor(scale * each.cumsum(0)) for each in steps]


@pytest.mark.parametrize("alpha", [1.2, 2, 5, 50])
@pytest.mark.parametrize("seed", range(3))
def test_the_dual_peaks_at_the_linear_programs_value(alpha, seed):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(0, 10, (7, 9))
    value, _, h, g = capped_transport(costs, alpha)
    costs = torch.tensor(costs)
    assert dual_objective(h, g, costs, alpha).item() == pytest.approx(value)
    for _ in range(20):
        other_h, other_g = (each + torch.tensor(rng.normal(size=len(each))) for each in (h, g))
        plain = dual_objective(other_h, other_g, costs, alpha)
        level = dual_objective(levelled(other_h, other_g, costs, alpha), other_g, costs, alpha)
        assert plain - 1e-9 <= level <= value + 1e-9
    recovered = dual_objective(levelled(h - 100, g, costs, alpha), g, costs, alpha)
    assert recovered.item() == pytest.approx(value)


@pytest.mark.parametrize(("alpha", "scale"), [(2, 1), (5, 1), (12, 1), (5, 30)])
def test_neural_potentials_reach_the_linear_programs_value(alpha, scale):
    rng = np.random.default_rng(0)
    xs, ys = walks(12, rng, scale), walks(12, rng, scale)
    costs = dtw_matrix([x.numpy() for x in xs], [y.numpy() for y in ys])
    value = capped_transport(costs, alpha)[0]
    if alpha == 12:
        assert value == pytest.approx(costs[linear_sum_assignment(costs)].mean())
    dual = Dual(2, alpha, learning_rate=0.001, seed=0)
    dual.load(xs, ys, torch.tensor(costs).float())
    assert dual.estimate()[0] < 0.9 * value
    for _ in range(300):
        dual.ascend(dual.objective())
    assert 0.97 * value < dual.estimate()[0] <= value * (1 + 1e-5)


def test_the_costs_have_a_gradient_even_when_all_pairs_tie():
    same = [torch.ones(3, 2)] * 6
    costs = torch.full((6, 6), 4.0, requires_grad=True)
    dual = Dual(2, alpha=5, learning_rate=0.01, seed=0)
    dual.load(same, same, costs)
    distance, _ = dual.estimate()
    distance.backward()
    assert distance.item() == pytest.approx(4, rel=1e-5)
    assert costs.grad.sum().item() == pytest.approx(1)


def test_a_trajectorys_features_do_not_depend_on_its_batch():
    batch = [*walks(5, np.random.default_rng(0)), torch.ones(1, 2)]
    alone = torch.cat([describe([each]) for each in batch])
    torch.testing.assert_close(describe(batch), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("alpha", [1, 0.5, -1, np.nan, np.inf])
def test_alpha_must_exceed_one(alpha):
    with pytest.raises(InputError, match="alpha must be a finite number above 1"):
        Dual(2, alpha, 0.01, seed=0)
