"""The run folder, and where it lives."""
