"""Repair a frozen RL policy whose observations have changed."""

import os
from typing import TYPE_CHECKING, Any

from tail_dist.errors import InputError, TailDistError

if TYPE_CHECKING:
    from tail_dist.job.result import Result
    from tail_dist.maps import UndoMap

__all__ = ["InputError", "TailDistError", "adapt", "load"]


def adapt(
    policy: Any, source: Any, target: Any, target_steps: int = 5000, seed: int = 0, **settings: Any
) -> "Result":
    """Learn the map that makes `policy` work in `target` as it does in `source`.

    Args:
        policy: a path, an object with `predict`, a torch module, a function from a batch of
            observations to a batch of actions, a list of these, or None to learn one from the
            source's recorded demonstrations.
        source: a Gymnasium id, a function that returns an environment, or the path of a robot's
            YAML or of a recording.
        target: likewise. Only its spaces, `reset`, `step` and `close` are used.
        target_steps: a hard cap on the steps taken in the target.
        seed: fixes every random choice.
        settings: any other top-level key of a config file, such as `method`, `out` or `workers`.

    Raises:
        InputError: if an argument, or something that it names, is at fault.
    """
    from tail_dist.config import make_config
    from tail_dist.job.adaptation import run_adaptation

    given = {"policy": policy, "source": source, "target": target}
    return run_adaptation(
        make_config(given | settings | {"target_steps": target_steps, "seed": seed})
    )


def load(path: str | os.PathLike[str]) -> "UndoMap":
    """A saved map, or the one in a run folder. It needs neither Ray, MLflow nor torch."""
    from tail_dist.maps.storage import load_map
    from tail_dist.store.remote import readable

    with readable(path) as folder:
        return load_map(folder)
