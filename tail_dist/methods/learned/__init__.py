"""Identifying the map from what the actions did."""
