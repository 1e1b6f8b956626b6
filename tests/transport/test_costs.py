"""The differentiable costs, against finite differences and tslearn."""

import tracemalloc

import numpy as np
import pytest
import torch
from tslearn.metrics import soft_dtw

from tail_dist.errors import InputError
from tail_dist.transport import dtw
from tail_dist.transport.arguments import COST_NAMES
from tail_dist.transport.costs import make_cost


def tensors(arrays, dtype=torch.float64):
    return [torch.tensor(one, dtype=dtype, requires_grad=True) for one in arrays]


def normal(random, lengths, dim=2, dtype=torch.float64):
    return tensors([random.normal(size=(length, dim)) for length in lengths], dtype)


def costs_and_gradient(cost, xs, ys, weights):
    costs = cost(xs, ys)
    return costs, torch.cat(torch.autograd.grad(costs, xs + ys, weights.to(costs)))


@pytest.mark.parametrize(
    ("name", "band"), [("dtw", None), ("dtw", 1), ("dtw-tslearn", None), ("soft-dtw", None)]
)
def test_gradient_matches_finite_differences(name, band):
    inputs = normal(np.random.default_rng(0), [1, 6, 4, 5])
    cost = make_cost(name, band, gamma=0.7)
    assert torch.autograd.gradcheck(lambda *both: cost(both[:2], both[2:]), inputs)


@pytest.mark.parametrize("band", [None, 0, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("ties", [False, True])
def test_follows_tslearns_paths(band, dtype, ties):
    """Whole numbers on a line give many equally good paths, and both sides must take the same."""
    random = np.random.default_rng(1)
    xs, ys = (
        tensors(
            [
                random.integers(0, 4, (n, 1)) if ties else random.normal(size=(n, 5))
                for n in lengths
            ],
            dtype,
        )
        for lengths in ([1, 8, 15, 31], random.integers(1, 30, 37))
    )
    weights = torch.tensor(random.normal(size=(4, 37)) * (random.random((4, 37)) < 0.7))
    ours, reference = (
        costs_and_gradient(make_cost(name, band), xs, ys, weights)
        for name in ("dtw", "dtw-tslearn")
    )
    torch.testing.assert_close(ours, reference, rtol=1e-4, atol=1e-5)
    assert ours[0].dtype == dtype


def test_soft_dtw_is_tslearns():
    random = np.random.default_rng(2)
    x, y = random.normal(size=(7, 3)), random.normal(size=(4, 3))
    found = make_cost("soft-dtw", gamma=0.3)(tensors([x]), tensors([y]))
    assert found.item() == pytest.approx(soft_dtw(x, y, gamma=0.3))


@pytest.mark.parametrize("name", ["dtw", "dtw-tslearn"])
def test_identical_series_have_no_cost_and_no_gradient(name):
    x = 1e6 + np.random.default_rng(3).normal(size=(9, 2))
    costs, gradient = costs_and_gradient(
        make_cost(name), tensors([x]), tensors([x]), torch.ones(1, 1)
    )
    assert costs.item() == 0
    assert not gradient.any()


def test_backward_aligns_only_the_active_pairs_and_the_side_that_needs_it(monkeypatch):
    random = np.random.default_rng(4)
    xs, ys = [x.detach() for x in normal(random, [5] * 20)], normal(random, [6] * 20)
    costs = make_cost()(xs, ys)
    aligned, run = [], dtw._run

    def spy(function, x, y, band, tasks, **rest):
        aligned.append((tasks.members >= 0).sum())
        run(function, x, y, band, tasks, **rest)

    monkeypatch.setattr(dtw, "_run", spy)
    (0 * costs.sum()).backward(retain_graph=True)
    (costs[2, 3] + costs[7, 3] + costs[0, 19]).backward()
    assert aligned == [3]
    assert [index for index, y in enumerate(ys) if y.grad.any()] == [3, 19]


def test_backward_holds_no_table_for_each_pair(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    xs = normal(np.random.default_rng(5), [200] * 32, dtype=torch.float32)
    make_cost()(xs[:1], xs[:1]).sum().backward()  # Compiling is not what is measured.
    tracemalloc.start()
    make_cost()(xs, xs).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32**2 * 200**2 / 8  # Less than one bit a cell.


def test_takes_batches_other_types_and_empty_lists():
    batch = torch.arange(12).reshape(2, 3, 2)
    expected = dtw.dtw_matrix(batch.numpy(), batch.numpy())
    for other in (batch, batch.bfloat16(), batch.double()):
        np.testing.assert_allclose(make_cost()(batch, other), expected, rtol=1e-6)
    assert make_cost()([], batch).shape == (0, 2)


@pytest.mark.parametrize("name", COST_NAMES)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (torch.tensor([[0.0, torch.nan]]), r"ys\[0\] holds nan at step 0, channel 1"),
        (torch.ones(0, 2), r"ys\[0\] is empty"),
        (torch.ones(2, 3), r"ys\[0\] has 3 channels"),
        (torch.ones(2, 2, device="meta"), "on cpu and meta"),
    ],
)
def test_bad_trajectories_are_named(name, y, message):
    with pytest.raises(InputError, match=message):
        make_cost(name)([torch.ones(2, 2)], [y])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "dwt"}, "The costs are dtw, dtw-tslearn, soft-dtw"),
        ({"band": -1}, "band must be"),
        ({"name": "soft-dtw", "band": 2}, "soft-dtw has no band"),
        ({"name": "soft-dtw", "gamma": 0.0}, "gamma must be"),
        ({"name": "soft-dtw", "gamma": float("nan")}, "gamma must be"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        make_cost(**arguments)
