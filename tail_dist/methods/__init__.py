"""Ways to learn an undo map, and the verdict on the result."""
