"""Collecting episodes, within the target's step budget."""
