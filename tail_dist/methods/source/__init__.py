"""What is learned about the source: how its policies behave, and how it responds to actions."""
