"""What a sweep searches, and how. Reading this does not import Ray."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tail_dist.errors import InputError
from tail_dist.store.metrics import NAMES as METRICS


@dataclass(frozen=True)
class Axis:
    """The values of one key: a grid, or one of Tune's distributions of the same name."""

    grid: tuple[Any, ...] | None = None
    choice: tuple[Any, ...] | None = None
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    randint: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if sum(values is not None for values in vars(self).values()) != 1 or not any(
            vars(self).values()
        ):
            raise InputError(f"Give a list of values, or one of {', '.join(vars(self))}.")
        if self.listed is None:
            low, high = getattr(self, self.kind)
            if not low < high or (self.loguniform and low <= 0):
                bound = ", both above 0" if self.loguniform else ""
                raise InputError(f"{self.kind} needs [low, high] with low under high{bound}.")
        elif any(value in self.listed[:at] for at, value in enumerate(self.listed)):
            raise InputError("A value is listed twice.")

    @property
    def kind(self) -> str:
        return next(kind for kind, values in vars(self).items() if values is not None)

    @property
    def listed(self) -> tuple[Any, ...] | None:
        return self.grid or self.choice

    def holds(self, value: Any) -> bool:
        if self.listed is not None:
            return value in self.listed
        low, high = self.examples
        return isinstance(value, int | float) and low <= value <= high

    @property
    def examples(self) -> tuple[Any, ...]:
        """Every listed value, or a distribution's two ends."""
        if self.randint:
            return self.randint[0], self.randint[1] - 1
        return getattr(self, self.kind)


@dataclass(frozen=True)
class Scheduler:
    name: Literal["asha", "median_stopping_rule"]
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Searcher:
    name: str
    """As `ray.tune.create_searcher` knows it, such as optuna."""
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepSettings:
    parameters: dict[str, Axis] = field(default_factory=dict)
    """By dotted config key."""
    samples: int = 1
    """Draws from the distributions. Each runs the whole grid."""
    metric: str | None = None
    """By default undo_error where the true map is known, and success elsewhere."""
    mode: Literal["min", "max"] | None = None
    scheduler: Scheduler | None = None
    searcher: Searcher | None = None
    concurrent: int | None = None
    """Trials at once. By default as many as the cluster has room for."""

    def __post_init__(self) -> None:
        if not self.parameters:
            raise InputError("parameters must name at least one key to sweep, such as seed.")
        if self.samples < 1 or (self.concurrent is not None and self.concurrent < 1):
            raise InputError("samples and concurrent must be 1 or more.")
        if self.samples > 1 and not self.searcher and all(a.grid for a in self.parameters.values()):
            raise InputError("samples would repeat the same trials: sweep the key seed instead.")
        if (self.scheduler or self.searcher) and not (self.metric and self.mode):
            raise InputError("A scheduler or a searcher needs metric and mode.")
        if self.metric and not (self.metric in METRICS or self.metric.startswith("evidence/")):
            raise InputError(f"metric must be one of {', '.join(METRICS)}, not {self.metric!r}.")
