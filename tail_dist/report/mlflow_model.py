"""The map as a model for `mlflow.pyfunc.load_model`. It holds the map's files, and no pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tail_dist.errors import InputError
from tail_dist.maps import RunningMap, UndoMap
from tail_dist.maps.storage import load_map

WITH_STATE = (
    'This map has memory. At each step, give it {"observation": …, "state": …}, and then '
    '{"action": …, "state": …}. The state is the last one that it gave, or None at a reset.'
)


def save_model(map_folder: Path, folder: Path) -> None:
    import mlflow.pyfunc

    # tail-dist is not listed: it is on no package index, where its name could be a stranger's.
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=__name__,
        data_path=str(map_folder),
        pip_requirements=["numpy", "safetensors"],
    )


class _Model:
    def __init__(self, undo: UndoMap) -> None:
        self.undo = undo

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Target observations, as an array, a data frame or a Dict -> the source's."""
        return self.undo(model_input)


class _ModelWithMemory(_Model):
    """It keeps nothing between calls, so one model serves any number of episodes."""

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> dict[str, Any]:
        """A state is the map's memory, and then whether an action is due."""
        keys = set(model_input) if isinstance(model_input, Mapping) else None
        if keys not in ({"observation", "state"}, {"action", "state"}):
            raise InputError(WITH_STATE)
        running = RunningMap(self.undo)
        if model_input["state"] is not None:
            state = np.array(model_input["state"], dtype=np.float64, ndmin=1)
            if state.shape[-1] != self.undo.program.size + 1:
                raise InputError(WITH_STATE)
            running = RunningMap(
                self.undo, state[..., :-1], awaits_action=bool(state[..., -1].any())
            )
        elif "action" in model_input:
            raise InputError(WITH_STATE)
        if "observation" in model_input:
            output = {"undone": running(model_input["observation"])}
        else:
            output = {"sent": running.action(model_input["action"])}
        assert running.memory is not None
        state = np.insert(running.memory, self.undo.program.size, running.awaits_action, axis=-1)
        return output | {"state": state}


def _load_pyfunc(path: str) -> _Model:
    """The hook that MLflow calls."""
    undo = load_map(path)
    return _ModelWithMemory(undo) if undo.has_memory else _Model(undo)
