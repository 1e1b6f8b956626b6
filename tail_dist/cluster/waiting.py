"""Waiting for Ray in a way that a signal ends, in any thread."""

import math
import time
from collections.abc import Sequence
from typing import Any

import ray

from tail_dist.stopping import stop_if_signalled

POLL_SECONDS = 0.01
"""Ray looks for signals once a second, in which an actor on another machine takes many steps."""


def first_ready(answers: Sequence[ray.ObjectRef], seconds: float) -> ray.ObjectRef | None:
    deadline = time.monotonic() + seconds
    while True:
        ready, _ = ray.wait(list(answers), timeout=POLL_SECONDS)
        stop_if_signalled()
        if ready or time.monotonic() >= deadline:
            return ready[0] if ready else None


def awaited(answer: ray.ObjectRef, seconds: float = math.inf) -> Any:
    """As `ray.get` with a timeout."""
    if first_ready([answer], seconds) is None:
        raise ray.exceptions.GetTimeoutError
    return ray.get(answer)
