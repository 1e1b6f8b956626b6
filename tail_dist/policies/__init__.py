"""One policy protocol, and a loader for each format."""
