"""What happened to the target, in words and as JSON: the distortion, not the map that undoes it."""

from tail_dist.maps.explain.explanation import Explanation, explain
from tail_dist.maps.explain.wording import Change

__all__ = ["Change", "Explanation", "explain"]
