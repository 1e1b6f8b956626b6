"""Deploying a map: as ONNX, as NumPy code, in RLlib and in Stable-Baselines3.

Each module imports its own library, so import the one that you need.
"""
