"""Deals pairs of series out to vector lanes, and the work out to threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

IDLE = -1


@dataclass(frozen=True)
class Tasks:
    """Task `t` aligns series `x[t]` with all the ys in `members[group[t]]`, one in each lane.

    A group runs as long as its longest member, so ys of like lengths share a group. The longest
    comes first, and lanes left over at the end hold `IDLE`.
    """

    x: np.ndarray  # (tasks,)
    group: np.ndarray  # (tasks,)
    members: np.ndarray  # (groups, lanes)

    def __len__(self) -> int:
        return len(self.x)

    def cells(self, x_lengths: np.ndarray, y_lengths: np.ndarray) -> np.ndarray:
        """The size of each task's table."""
        return x_lengths[self.x] * y_lengths[self.members[:, 0]][self.group]


def longest_first(lengths: np.ndarray) -> np.ndarray:
    return np.argsort(-lengths, kind="stable")


def every_pair(x_count: int, y_lengths: np.ndarray, lanes: int) -> Tasks:
    """Tasks in order of group, so that a group is loaded once for all the xs."""
    groups = -(-len(y_lengths) // lanes)
    members = np.full(groups * lanes, IDLE)
    members[: len(y_lengths)] = longest_first(y_lengths)
    group, x = np.divmod(np.arange(groups * x_count), x_count)
    return Tasks(x, group, members.reshape(groups, lanes))


def chosen_pairs(chosen: np.ndarray, y_lengths: np.ndarray, lanes: int) -> Tasks:
    """Tasks for the true entries of an (N, M) mask, in order of x."""
    order = longest_first(y_lengths)
    x, rank = np.nonzero(chosen[:, order])
    lane = (np.arange(len(x)) - np.searchsorted(x, x)) % lanes
    opens_task = lane == 0
    members = np.full((opens_task.sum(), lanes), IDLE)
    members[np.cumsum(opens_task) - 1, lane] = order[rank]
    return Tasks(x[opens_task], np.arange(len(members)), members)


def thread_count() -> int:
    """The CPUs that this process may use. Ray states its grant in OMP_NUM_THREADS."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    granted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limits = [available or 1, int(granted) if granted.isdecimal() else 0]
    return min(limit for limit in limits if limit > 0)


def share(work: Callable[[Iterator[slice]], None], pieces: list[slice], threads: int) -> None:
    """Calls `work` on each of `threads` threads, this one included, until no piece is left.

    The threads end with the call. A lasting pool, numba's among them, would not survive a fork
    or serve two callers at once.
    """
    waiting = deque(pieces)

    def take() -> Iterator[slice]:
        while True:
            try:
                yield waiting.popleft()
            except IndexError:
                return

    with ThreadPoolExecutor(threads) as pool:
        try:
            others = [pool.submit(work, take()) for _ in range(min(threads, len(pieces)) - 1)]
            work(take())
        finally:
            waiting.clear()  # After Ctrl-C, the other threads finish only the piece in hand.
    for other in others:
        other.result()
