"""Camera faults on two tasks that are seen as pixels."""
