"""What a method found out besides the map itself."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Findings:
    """Channels are the source's. Standard errors are None where the method gives none."""

    scale_error: tuple[float, ...] | None = None
    """For each channel, the relative standard error of its scale."""
    offset_error: tuple[float, ...] | None = None
    """For each channel, the standard error of its offset, in the source's units."""
    undetermined: tuple[int, ...] = ()
    """Channels whose part of the map the data could not determine."""
    dead: tuple[int, ...] = ()
    """Channels that move in the source, but that nothing in the target carries."""
    delay: int = 0
    """How many steps late the target's observations arrive."""
    changes: tuple[dict[str, Any], ...] | None = None
    """The causes that the method named, as their JSON. With None, they are read off the map."""
    source_mean: tuple[float, ...] | None = None
    source_deviation: tuple[float, ...] | None = None
    """Each channel's mean and standard deviation under the source's policy."""
