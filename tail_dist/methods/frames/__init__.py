"""Finding the faults of faults/cameras, and repairing them."""
