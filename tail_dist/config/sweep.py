"""A sweep's file: a run's config with one more key, `sweep`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tail_dist.cluster.search import SweepSettings
from tail_dist.config.reading import make_config, overridden, parse_overrides, read_data
from tail_dist.config.schema import Config
from tail_dist.config.shorthand import absolute
from tail_dist.errors import InputError
from tail_dist.validation import Strict, validated

PARAMETERS = "sweep.parameters."
WHOLE_SWEEP = ("out", "resume", "tracking", "experiment", "progress")
"""Keys that the sweep reads once, and so cannot differ between trials."""
MOST_COMBINATIONS = 100_000


class _File(Strict):
    sweep: SweepSettings


@dataclass(frozen=True)
class Sweep:
    settings: SweepSettings
    data: Mapping[str, Any]
    """The config that the trials share. By itself it may be incomplete."""
    folder: Path
    """Where the swept values' relative paths start."""

    def config(self, values: Mapping[str, Any]) -> Config:
        return make_config(overridden(self.data, values, self.folder))

    def examples(self) -> Iterator[Config]:
        """The config at every point of the grid, with each distribution at its two ends."""
        axes = self.settings.parameters
        for values in itertools.product(*(axis.examples for axis in axes.values())):
            yield self.config(dict(zip(axes, values, strict=True)))

    def as_data(self) -> dict[str, Any]:
        """What the file and its overrides said, as plain values."""
        settings = asdict(self.settings)
        settings["parameters"] = {
            key: {axis.kind: list(getattr(axis, axis.kind))}
            for key, axis in self.settings.parameters.items()
        }
        return {**self.data, "sweep": settings}


def read_sweep(path: str | Path, overrides: Sequence[str] = ()) -> Sweep:
    """An override of a swept key fixes it, and sweep.parameters.KEY=[…] sweeps one."""
    values = parse_overrides(overrides)
    axes = {
        key.removeprefix(PARAMETERS): values.pop(key)
        for key in list(values)
        if key.startswith(PARAMETERS)
    }
    data = overridden(read_data(path), values, Path.cwd())
    block = data.pop("sweep", None)
    if isinstance(block, dict) and isinstance(listed := block.get("parameters", {}), dict):
        axes = {key: axis for key, axis in listed.items() if key not in values} | axes
        parameters = {key: {"grid": a} if isinstance(a, list) else a for key, a in axes.items()}
        block = block | {"parameters": parameters}
    settings = validated(_File, {} if block is None else {"sweep": block}).sweep
    if fixed := [key for key in settings.parameters if key in WHOLE_SWEEP]:
        raise InputError(f"{fixed[0]} holds for the whole sweep, and cannot be swept.")
    for key, group in itertools.product(values, settings.parameters):
        if key.startswith(f"{group}."):
            raise InputError(
                f"{key} would be lost, since each trial replaces the whole of {group}."
            )
    count = math.prod(len(axis.examples) for axis in settings.parameters.values())
    if count > MOST_COMBINATIONS:
        raise InputError(f"The grid has {count:,} points, and the limit is {MOST_COMBINATIONS:,}.")
    return Sweep(settings, data, Path(absolute(path, Path.cwd())).parent)
