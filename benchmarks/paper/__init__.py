"""Every experiment of the paper, beside the default method. See docs/paper.md."""
