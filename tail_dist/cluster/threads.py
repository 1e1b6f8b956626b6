"""Keeping numerical libraries to the CPUs and the GPU that a process was given."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from tail_dist.cluster.embedded import environment_with, usable_cpus
from tail_dist.cluster.settings import ClusterSettings

MOST_LEARNER_THREADS = 4
"""The learner's networks are small, and gain nothing from more."""


def learner_threads(settings: ClusterSettings) -> int:
    """The same for any number of workers, since the result's rounding depends on it."""
    if settings.learner_cpus is not None:
        return max(int(settings.learner_cpus), 1)
    return _asked_threads() or min(usable_cpus(), MOST_LEARNER_THREADS)


def _asked_threads() -> int | None:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else None


@contextmanager
def threads_limited(count: int) -> Iterator[None]:
    """Holds for the libraries that are loaded already, and for those that load in the block."""
    variables = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    torch = sys.modules.get("torch")
    usual = torch.get_num_threads() if torch else _asked_threads() or usable_cpus()
    with ExitStack() as stack:
        stack.enter_context(environment_with(dict.fromkeys(variables, str(count))))
        stack.callback(_set_torch_threads, usual)
        _set_torch_threads(count)
        stack.enter_context(threadpool_limits(count))
        yield


def _set_torch_threads(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def best_device(gpus: float | None, say: Callable[[str], None]) -> str:
    """torch also lists cards that it has no kernels for, or that are full, so try the card."""
    if gpus == 0:
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        say(f"Learning on the CPU, since the GPU cannot be used ({cause})")
        return "cpu"
    return "cuda"
