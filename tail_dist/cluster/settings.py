"""What a run asks of the cluster. Reading this does not import Ray."""

from dataclasses import dataclass, field
from itertools import chain

from tail_dist.errors import InputError


@dataclass(frozen=True)
class ClusterSettings:
    address: str | None = None
    """The cluster to join. By default `RAY_ADDRESS`, or an embedded cluster."""
    worker_cpus: float | None = None
    """For each of the target's actors. By default 1, or a share of a cluster that has too few."""
    worker_resources: dict[str, float] = field(default_factory=dict)
    """Custom resources of each of them, which keep it on the node that has the robot."""
    source_resources: dict[str, float] = field(default_factory=dict)
    """What each of the source's actors needs, such as a GPU for its simulator."""
    learner_cpus: float | None = None
    """By default up to 4, or a share of a cluster that has too few."""
    learner_gpus: float | None = None
    """By default 1 where the cluster has a GPU and the method is sure to use it."""
    wait_seconds: float | None = None
    """How long to wait for resources. By default 10 minutes if they are busy or an autoscaler may
    add them, and not at all otherwise."""
    rollout_seconds: float = 900
    """How long a rollout actor may take over an episode before it counts as hung."""

    def __post_init__(self) -> None:
        amounts = {
            name: getattr(self, name) for name in ("worker_cpus", "learner_cpus", "learner_gpus")
        }
        custom = self.worker_resources, self.source_resources
        for name, amount in chain(*(each.items() for each in (amounts, *custom))):
            if amount is not None and (amount < 0 or (amount > 1 and amount % 1)):
                raise InputError(f"{name} must be 0 to 1, or a whole number above, not {amount}.")
        for name in ("wait_seconds", "rollout_seconds"):
            if getattr(self, name) is not None and getattr(self, name) <= 0:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}.")
