"""Identifying and judging a map for images.

The search runs forwards, for a camera that turns the source's frames into the target's. The
target's frames stay as they are, so a map that collapses them explains nothing.
"""
