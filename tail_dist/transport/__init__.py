"""Trajectory costs, potentials and the dual objective of optimal transport."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tail_dist.transport.dtw import dtw_matrix

__all__ = ["dtw_matrix"]


def __getattr__(name: str) -> Any:
    """The kernel brings numba, which reading a config should not wait for."""
    if name != "dtw_matrix":
        raise AttributeError(name)
    from tail_dist.transport.dtw import dtw_matrix

    return dtw_matrix
