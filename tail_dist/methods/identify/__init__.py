"""Naming the faults that explain the target's steps."""
