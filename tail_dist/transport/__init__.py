"""Trajectory costs, potentials and the dual objective of optimal transport."""

from tail_dist.transport.dtw import dtw_matrix

__all__ = ["dtw_matrix"]
