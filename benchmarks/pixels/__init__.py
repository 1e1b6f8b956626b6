"""Camera faults on tasks that are seen as pixels."""
