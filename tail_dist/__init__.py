"""Repair a frozen RL policy whose observations have changed."""
