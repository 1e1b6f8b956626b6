"""Trajectory costs, potentials and the dual objective of optimal transport."""
