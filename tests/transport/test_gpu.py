"""The Triton kernels against the CPU's: interpreted, on a GPU if there is one, and compiled."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from tail_dist.transport import costs

triton = pytest.importorskip("triton")
gpu = pytest.importorskip("tail_dist.transport.gpu")

# The lengths straddle a strip of 16 rows and a tile of 4 columns; 35 ys overflow one warp.
CASES = [
    {"x_lengths": [1, 16, 19], "y_lengths": [1, 4, 7, 2, 5] * 7, "dim": 2},
    {"x_lengths": [37], "y_lengths": [36, 33, 38], "dim": 1, "band": 2, "ties": True},
    {"x_lengths": [5], "y_lengths": [1, 12, 3], "dim": 3, "band": 0, "dtype": torch.float64},
    {"x_lengths": [3], "y_lengths": [2, 3], "dim": 35, "offset": 1e6, "x_is_fixed": True},
]


def problem(device, x_lengths, y_lengths, dim, band=None, dtype=torch.float32, **options):
    """The costs and their gradient. Some pairs are inactive, and one is identical if it fits."""
    random = np.random.default_rng(0)
    arrays = [
        random.integers(0, 4, (n, dim)) if options.get("ties") else random.normal(size=(n, dim))
        for n in x_lengths + y_lengths
    ]
    if x_lengths[-1] <= max(y_lengths):
        arrays.append(arrays[len(x_lengths) - 1])
    both = [
        torch.tensor(one + options.get("offset", 0), dtype=dtype, device=device) for one in arrays
    ]
    xs, ys = both[: len(x_lengths)], both[len(x_lengths) :]
    moving = [one.requires_grad_() for one in (ys if options.get("x_is_fixed") else both)]
    matrix = costs.make_cost("dtw", band)(xs, ys)
    weights = random.normal(size=matrix.shape)
    weights.flat[1::11] = 0
    gradient = torch.autograd.grad(matrix, moving, torch.tensor(weights).to(matrix))
    return matrix.cpu(), torch.cat(gradient).cpu()


def assert_same_as_cpu(device):
    for case in CASES:
        expected = problem("cpu", **case)
        # So little room that the first case takes several launches.
        with (
            mock.patch.object(costs, "runs_on_gpu", return_value=True),
            mock.patch.object(gpu, "SCRATCH_BYTES", 4000),
        ):
            found = problem(device, **case)
        tolerance = 1e-12 if case.get("dtype") == torch.float64 else 1e-5
        torch.testing.assert_close(found[0], expected[0], rtol=tolerance, atol=0)
        torch.testing.assert_close(found[1], expected[1], rtol=tolerance, atol=tolerance)


def test_in_the_interpreter():
    # Triton chooses between interpreting and compiling when it is imported.
    done = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_on_a_gpu():
    assert costs.runs_on_gpu(torch.device("cuda"))
    assert_same_as_cpu("cuda")


def test_where_triton_cannot_launch_the_cpu_kernel_serves(monkeypatch):
    def launch(*_):
        raise RuntimeError("Python.h: No such file or directory")

    zeros, ones = torch.zeros(1, 1), torch.ones(1, 1)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: zeros)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: ones)
    monkeypatch.setattr(gpu, "gradients", launch)
    with pytest.warns(UserWarning, match=r"runs on the CPU.*Python\.h"):
        assert not costs.runs_on_gpu(torch.device("cuda:99"))
    assert not costs.runs_on_gpu(torch.device("mps"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="they are compiled for the real device")
def test_every_launch_compiles_for_an_h100(monkeypatch):
    """The interpreter accepts much that the compiler does not. Nothing is run here."""
    h100 = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    compiled = []

    def compile_only(kernel, grid):
        return lambda *values, **named: compiled.append(kernel.warmup(*values, grid=grid, **named))

    monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=h100))
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    monkeypatch.setattr(costs, "runs_on_gpu", lambda device: True)
    problem("cpu", [20], [20], dim=17, band=3, x_is_fixed=True)
    assert [kernel.name for kernel in compiled] == ["fill_tables", "fill_tables", "follow_paths"]
    for kernel in compiled:
        assert ".target sm_90" in kernel.asm["ptx"]
        assert kernel.asm["cubin"]


if __name__ == "__main__":
    assert_same_as_cpu("cpu")
