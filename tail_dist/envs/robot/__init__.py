"""`Robot-v0`: a walking robot from an MJCF scene and a short description of its deploy loop."""
