"""Episodes, the spaces that they live in, and their files."""

from tail_dist.episodes.episode import Episode
from tail_dist.episodes.spaces import ActionSpec, Field, ObservationLayout

__all__ = ["ActionSpec", "Episode", "Field", "ObservationLayout"]
