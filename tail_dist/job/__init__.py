"""Whole jobs: what `adapt` and `evaluate` do, from a config to a result."""
