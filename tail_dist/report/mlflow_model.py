"""The map as a model for `mlflow.pyfunc.load_model`. It holds the map's files, and no pickle."""

from pathlib import Path
from typing import Any

from tail_dist.maps import UndoMap
from tail_dist.maps.storage import load_map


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


def _load_pyfunc(path: str) -> _Model:
    """The hook that MLflow calls."""
    return _Model(load_map(path))
