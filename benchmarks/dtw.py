"""Times the DTW cost matrix beside its peers, and prints ratios, cells a second and peak memory.

    python -m benchmarks.dtw [peers] [threads] [memory] [gpu] [--threads N]

It needs Linux, NumPy, numba and torch, and Triton for the GPU. A peer that is not installed is
named and left out. Every library runs in a process of its own, on the same CPUs and series.
"""

import argparse
import multiprocessing
import os
import platform
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

OURS = "tail-dist"
SECONDS_A_TIMING = 1.5  # Calls are repeated for this long, and the quickest counts.
GPU_REPEATS = 3
THREAD_TURNS = 3


@dataclass(frozen=True)
class Case:
    count: int
    shortest: int
    longest: int
    dim: int

    def __str__(self) -> str:
        lengths = "-".join(map(str, sorted({self.shortest, self.longest})))
        return f"{self.count}² × {lengths} × {self.dim}"

    def series(self) -> list[list[np.ndarray]]:
        """Two lists of random walks, in float64."""
        random = np.random.default_rng(0)
        lengths = random.integers(self.shortest, self.longest + 1, (2, self.count))
        return [[random.normal(size=(n, self.dim)).cumsum(0) for n in side] for side in lengths]


SPEED_CASES = (
    Case(128, 50, 50, 2),
    Case(64, 200, 200, 17),
    Case(64, 10, 200, 2),
    Case(64, 10, 200, 17),
    Case(256, 25, 25, 100),
)
MEMORY_CASE = Case(256, 1000, 1000, 17)
GPU_CASE = Case(1024, 200, 200, 17)
PYSDTW_PAIRS = 8192  # It holds every pair's table, so it is timed on a batch that fits.


@dataclass(frozen=True)
class Timing:
    seconds: float
    cells: int
    peak_bytes: int

    @property
    def rate(self) -> float:
        return self.cells / self.seconds

    def row(self) -> str:
        return f"{self.seconds * 1e3:10.1f} ms {self.rate / 1e9:8.2f} G cells/s"

    def peak(self) -> str:
        return f"{self.peak_bytes / 1e6:.0f} MB"


# Each of these puts the series in its library's own form, which is not timed.


def prepare_ours(xs: list, ys: list, threads: int) -> Callable[[], Any]:
    from tail_dist.transport import dtw_matrix

    return lambda: dtw_matrix(xs, ys)


def prepare_tslearn(xs: list, ys: list, threads: int) -> Callable[[], Any]:
    from tslearn.metrics import cdist_dtw
    from tslearn.utils import to_time_series_dataset

    x, y = to_time_series_dataset(xs), to_time_series_dataset(ys)
    return lambda: cdist_dtw(x, y, n_jobs=threads)


def prepare_dtaidistance(xs: list, ys: list, threads: int) -> Callable[[], Any]:
    from dtaidistance.dtw_ndim import distance_matrix_fast

    both, block = xs + ys, ((0, len(xs)), (len(xs), len(xs) + len(ys)))
    return lambda: distance_matrix_fast(both, block=block, compact=True, parallel=threads > 1)


def prepare_aeon(xs: list, ys: list, threads: int) -> Callable[[], Any]:
    from aeon.distances import dtw_pairwise_distance

    x, y = ([np.ascontiguousarray(one.T) for one in side] for side in (xs, ys))
    if len({len(one) for one in xs + ys}) == 1:
        x, y = np.stack(x), np.stack(y)
    return lambda: dtw_pairwise_distance(x, y, n_jobs=threads)


PEERS = {"tslearn": prepare_tslearn, "dtaidistance": prepare_dtaidistance, "aeon": prepare_aeon}


def report_peers(threads: int) -> None:
    peers = {name: prepare for name, prepare in PEERS.items() if find_spec(name)}
    versions = (f"{name} {version(name) if name in peers else 'not installed'}" for name in PEERS)
    print(f"\nBeside {', '.join(versions)}; threads: {threads}")
    timings = {
        name: isolated(threads, time_cases, prepare, SPEED_CASES, threads)
        for name, prepare in {OURS: prepare_ours, **peers}.items()
    }
    for index, case in enumerate(SPEED_CASES):
        print(f"{case} (pairs × steps × channels)")
        for name, found in timings.items():
            print(f"  {name:13} {found[index].row()}")
        if peers:
            rate, fastest = max((timings[name][index].rate, name) for name in peers)
            print(f"  => {timings[OURS][index].rate / rate:.1f}× {fastest}, the fastest peer")
    peaks = (f"{name} {found[-1].peak()}" for name, found in timings.items())
    print("Peak memory over all cases:", ", ".join(peaks))


def report_threads() -> None:
    print("\nTwo threads against one, which needs two idle CPUs")
    # In turns, since a virtual machine's two CPUs may share one core for a while.
    turns = {1: [], 2: []}
    for count in (2, 1) * THREAD_TURNS:
        turns[count].append(isolated(count, time_cases, prepare_ours, SPEED_CASES, count))
    for index, case in enumerate(SPEED_CASES):
        alone, shared = (max(turn[index].rate for turn in turns[count]) for count in (1, 2))
        print(f"  {case!s:20} {shared / 1e9:8.2f} G cells/s => {shared / alone:.2f}× one thread")


def report_memory() -> None:
    print(f"\n{MEMORY_CASE}, two threads, every pair active, gradients by both sides")
    forward, backward = isolated(2, time_both_passes, MEMORY_CASE, "cpu")
    print(f"  forward  {forward.row()}\n  backward {backward.row()}")
    print(f"  => peak memory {backward.peak()}")


def report_gpu() -> None:
    import torch

    from tail_dist.transport.costs import runs_on_gpu

    if not (torch.cuda.is_available() and runs_on_gpu(torch.device("cuda"))):
        print("\nGPU: not measured. It needs a CUDA device that Triton runs on.")
        return
    print(f"\n{GPU_CASE} on {torch.cuda.get_device_name()}, torch {torch.__version__}")
    compare_devices(GPU_CASE, "cuda")


def compare_devices(case: Case, device: str) -> None:
    (cpu,) = isolated(2, time_cases, prepare_ours, [case], 2)
    print(f"  CPU forward, two threads {cpu.row()}")
    value_error, gradient_error = device_errors(replace(case, count=min(case.count, 40)), device)
    print(f"  against the CPU: costs {value_error:.1e}, gradient {gradient_error:.1e} relative")
    if not (value_error < 1e-4 and gradient_error < 1e-2):  # Near ties may take another path.
        raise SystemExit("The GPU's results are wrong, so it was not timed.")
    runs = [time_both_passes(case, device) for _ in range(GPU_REPEATS)]
    forward, backward = (max(side, key=lambda run: run.rate) for side in zip(*runs, strict=True))
    print(f"  GPU forward              {forward.row()}, {forward.peak()}")
    print(f"  GPU backward             {backward.row()}, {backward.peak()}")
    print(f"  => forward is {forward.rate / cpu.rate:.1f}× our CPU kernel on two threads")
    try:
        soft = time_pysdtw(case, device)
    except Exception as error:  # Its CUDA stack fails in many ways, none of which is ours.
        print(f"  pysdtw did not run: {error!r}")
    else:
        print(f"  pysdtw's soft-DTW        {soft.row()}, {soft.peak()}")
        print(f"  => forward is {forward.rate / soft.rate:.1f}× pysdtw, in cells a second")


def time_cases(prepare: Callable, cases: list[Case], threads: int) -> list[Timing]:
    # One thread is timed by its CPU time, so that other programs do not bend the ratios.
    clock = time.process_time if threads == 1 else time.perf_counter
    timings = []
    for case in cases:
        prepare(*replace(case, count=2).series(), threads)()  # Compiles what it needs.
        xs, ys = case.series()
        timings.append(best_timing(prepare(xs, ys, threads), cells_of(xs, ys), "cpu", clock))
    return timings


def time_both_passes(case: Case, device: str) -> tuple[Timing, Timing]:
    from tail_dist.transport.costs import make_cost

    cost = make_cost("dtw")
    cost(*tensors_of(replace(case, count=1), device)).sum().backward()  # Compiles the kernels.
    xs, ys = tensors_of(case, device)
    costs, forward = measure(lambda: cost(xs, ys), cells_of(xs, ys), device)
    return forward, measure(costs.sum().backward, cells_of(xs, ys), device)[1]


def time_pysdtw(case: Case, device: str) -> Timing:
    import pysdtw
    import torch

    x, y = torch.randn(2, PYSDTW_PAIRS, case.longest, case.dim, device=device).cumsum(2)
    soft_dtw = pysdtw.SoftDTW(gamma=1.0, use_cuda=device == "cuda")
    soft_dtw(x, y)  # Compiles its kernel.
    return best_timing(lambda: soft_dtw(x, y), PYSDTW_PAIRS * case.longest**2, device)


def device_errors(case: Case, device: str) -> tuple[float, float]:
    import torch

    from tail_dist.transport.costs import make_cost

    results = []
    for place in ("cpu", device):
        xs, ys = tensors_of(case, place)
        costs = make_cost("dtw")(xs, ys)
        gradient = torch.cat(torch.autograd.grad(costs.sum(), xs + ys))
        results.append((costs.detach().cpu(), gradient.cpu()))
    (costs, gradient), (device_costs, device_gradient) = results
    gradient_error = (device_gradient - gradient).norm() / gradient.norm()
    return (device_costs / costs - 1).abs().max().item(), gradient_error.item()


def tensors_of(case: Case, device: str) -> list[list]:
    import torch

    return [
        [torch.tensor(one, dtype=torch.float32, device=device, requires_grad=True) for one in side]
        for side in case.series()
    ]


def cells_of(xs: list, ys: list) -> int:
    return sum(map(len, xs)) * sum(map(len, ys))


def best_timing(
    call: Callable[[], Any], cells: int, device: str, clock: Callable[[], float] = time.perf_counter
) -> Timing:
    runs: list[Timing] = []
    while sum(run.seconds for run in runs) < SECONDS_A_TIMING:
        runs.append(measure(call, cells, device, clock)[1])
    return min(runs, key=lambda run: run.seconds)


def measure(
    call: Callable[[], Any], cells: int, device: str, clock: Callable[[], float] = time.perf_counter
) -> tuple[Any, Timing]:
    """One call. The peak is the process's so far, imports included, or the call's on a GPU."""
    if device == "cuda":
        from torch import cuda

        cuda.synchronize()
        cuda.reset_peak_memory_stats()
        start, result = clock(), call()
        cuda.synchronize()
        return result, Timing(clock() - start, cells, cuda.max_memory_allocated())
    start, result = clock(), call()
    seconds, kilobytes = clock() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, Timing(seconds, cells, 1024 * kilobytes)


def isolated(threads: int, function: Callable, *arguments: Any) -> Any:
    """Calls `function` in a new process whose libraries are all told to use `threads`."""
    for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "parts", nargs="*", help="any of peers, threads, memory, gpu (default: all)"
    )
    parser.add_argument("--threads", type=int, default=1, help="for the peers and us (default: 1)")
    options = parser.parse_args()
    parts = {
        "peers": lambda: report_peers(options.threads),
        "threads": report_threads,
        "memory": report_memory,
        "gpu": report_gpu,
    }
    if unknown := [part for part in options.parts if part not in parts]:
        parser.error(f"unknown part {unknown[0]!r}: choose from {', '.join(parts)}")
    cpus = len(os.sched_getaffinity(0))
    if not 1 <= options.threads <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}, the CPUs that this process may use")
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{models[0] if models else platform.machine()}, {cpus} CPUs, numba {version('numba')}")
    for part in options.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
