"""The CPU kernel on threads, after a fork, on other processors and with no place to cache."""

import os
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.transport import dtw, dtw_matrix, schedule
from tail_dist.transport.series import read_series


@pytest.fixture
def sides():
    random = np.random.default_rng(0)
    return [
        [random.normal(size=(n, 3)).astype(np.float32) for n in random.integers(1, 120, count)]
        for count in (23, 40)
    ]


@pytest.fixture
def four_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(dtw, "WORK_WORTH_A_THREAD", 1)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("granted", "expected"),
    [(None, 4), ("1", 1), ("3", 3), ("64", 4), ("2,1", 2), ("", 4), ("0", 4)],
)
def test_threads_keep_within_the_grant(four_cpus, monkeypatch, sides, granted, expected):
    if granted is not None:
        monkeypatch.setenv("OMP_NUM_THREADS", granted)
    # Each thread waits for the rest, so the call ends only if exactly that many take part.
    together, seen, share = threading.Barrier(expected, timeout=10), set(), dtw.share

    def watched(work, pieces, threads):
        def watched_work(mine):
            seen.add(threading.get_ident())
            together.wait()
            work(mine)

        share(watched_work, pieces, threads)

    monkeypatch.setattr(dtw, "share", watched)
    dtw_matrix(*sides)
    assert len(seen) == expected


def test_results_are_the_same_on_any_number_of_threads_and_callers(four_cpus, monkeypatch, sides):
    x, y = read_series(*sides)
    weights = np.random.default_rng(1).normal(size=(len(x), len(y)))

    def results(_=None):
        gradients = [dtw.gradient(x, y, None, weights, by_y) for by_y in (False, True)]
        return dtw_matrix(*sides), *gradients

    with ThreadPoolExecutor(3) as callers:
        threaded = list(callers.map(results, range(6)))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_equal(threaded, [results()] * 6)


@pytest.mark.parametrize("in_caller", [False, True])
def test_a_failure_on_any_thread_reaches_the_caller_and_leaves_no_thread(in_caller):
    caller, before = threading.get_ident(), set(threading.enumerate())

    def work(pieces):
        if (threading.get_ident() == caller) == in_caller:
            raise MemoryError
        list(pieces)

    with pytest.raises(MemoryError):
        schedule.share(work, [slice(0, 1), slice(1, 2)], threads=2)
    assert set(threading.enumerate()) <= before


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_new_process_compiles_nothing_imports_little_and_may_fork(sides):
    dtw_matrix(*sides)
    output = run_python(
        """
import multiprocessing, sys
import numpy as np
from tail_dist.transport import dtw_matrix

xs = np.random.default_rng(0).normal(size=(64, 60, 2)).astype(np.float32)
costs = dtw_matrix(xs, xs)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert (pool.apply(dtw_matrix, (xs, xs)) == costs).all()
assert not {"torch", "tslearn", "triton", "ray"} & set(sys.modules)
""",
        NUMBA_DEBUG_CACHE="1",
        OMP_NUM_THREADS="2",
    )
    assert "data loaded" in output
    assert "data saved" not in output


def test_the_plainest_processor_and_no_writable_folder(sides, tmp_path):
    """Files stand where the cache folders would be made, which stops even the superuser."""
    package = tmp_path / "site" / "tail_dist"
    shutil.copytree(
        Path(tail_dist.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "transport" / "__pycache__"
    blocked.touch()
    np.savez("sides.npz", *sides[0], *sides[1])
    run_python(
        f"""
import numpy as np
from tail_dist.transport import dtw, series

assert dtw.__file__.startswith({str(package)!r})
both = list(np.load("sides.npz").values())
x, y = series.read_series(both[:23], both[23:])
np.save("costs.npy", dtw.align(x, y, None))
np.save("gradient.npy", dtw.gradient(x, y, 5, np.ones((23, 40)), True))
""",
        PYTHONPATH=str(package.parent),
        HOME=str(blocked),
        XDG_CACHE_HOME=str(blocked),
        NUMBA_CACHE_DIR="",
        NUMBA_CPU_NAME="x86-64" if platform.machine() == "x86_64" else "generic",
        NUMBA_CPU_FEATURES="",
    )
    x, y = read_series(*sides)
    np.testing.assert_allclose(np.load("costs.npy"), dtw.align(x, y, None), rtol=1e-5)
    expected = dtw.gradient(x, y, 5, np.ones((23, 40)), True)
    np.testing.assert_allclose(np.load("gradient.npy"), expected, atol=1e-4)
    assert not list(tmp_path.rglob("*.nbi"))
