"""An estimator's regression, on a function that is known."""

import numpy as np
import pytest
import torch

from tail_dist.methods.identify import regression
from tail_dist.methods.identify.regression import Regression


@pytest.mark.parametrize("cpu", [{}, {"avx512_bf16": True}])
def test_the_line_is_exact_and_each_training_goes_on_from_the_last(monkeypatch, cpu):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu, raising=False)
    monkeypatch.setattr(regression, "UPDATES", (60, 60))
    monkeypatch.setattr(regression, "BATCH", 256)
    inputs = np.random.default_rng(0).normal([0, 5, -3], [1, 10, 0.1], (3000, 3))
    speed, contact = inputs[:, 1] / 10 - 2, np.abs(inputs[:, 0])
    misses = np.c_[speed, contact]
    fitted = Regression(inputs, misses, np.ones(3, dtype=bool), np.ones(2))

    def errors():
        return np.abs(fitted.as_map()(inputs) - inputs[:, :2] - misses).mean(axis=0)

    assert errors()[0] < 1e-3 and errors()[1] > 0.4
    fitted.train([inputs], [misses], "cpu")
    trained = errors()
    assert trained[0] < 1e-2 and trained[1] < 0.1
    fitted.network.rate = 1e-9
    fitted.train([inputs], [misses], "cpu")
    np.testing.assert_allclose(errors(), trained, atol=1e-5)
