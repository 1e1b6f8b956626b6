"""Progress, figures and experiment tracking."""
