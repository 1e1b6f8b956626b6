"""Reading a pickle as data. Nothing that it names is imported, and none of its code runs."""

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import numpy as np


class Inert:
    """Stands in for a pickled object, with its attributes.

    A pickled class or function becomes a subclass with the same `__module__` and `__name__`.
    """

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        pass

    def __new__(cls, *_arguments: Any, **_keywords: Any) -> "Inert":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _ignore(self, *_arguments: Any) -> None:
        pass

    # What pickle does to containers and to the results of other calls.
    __call__ = __setitem__ = append = extend = _ignore


def read_pickle(content: bytes) -> Any:
    """Built-in containers and numeric arrays come back as they were, and the rest as `Inert`."""
    return _Unpickler(io.BytesIO(content)).load()


def read_state_dict(content: bytes) -> dict[str, Any]:
    """What `torch.save` wrote since torch 1.6, with arrays for its tensors of floats."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return _StateUnpickler(archive).load()


def full_name(kind: type) -> str:
    """The dotted name of a class, real or inert."""
    return f"{kind.__module__}.{kind.__name__}"


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _READERS.get((module.partition(".")[0], name)) or _stand_in(module, name)


class _StateUnpickler(_Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._folder = archive, archive.namelist()[0].partition("/")[0]
        super().__init__(io.BytesIO(archive.read(f"{self._folder}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        known = {"OrderedDict": OrderedDict, "_rebuild_tensor_v2": _tensor}
        return known.get(name) or _stand_in(module, name)

    def persistent_load(self, saved: Any) -> np.ndarray | None:
        _, kind, key, *_ = saved
        dtype = _STORAGES.get(kind.__name__)
        content = self._archive.read(f"{self._folder}/data/{key}")
        return np.frombuffer(content, dtype) if dtype else None


def _tensor(storage: np.ndarray | None, start: int, shape: Any, strides: Any, *_: Any) -> Any:
    if storage is None:
        return None
    size = storage.itemsize
    # Unlike as_strided, this refuses a view that leaves the storage.
    return np.ndarray(shape, storage.dtype, storage, start * size, [n * size for n in strides])


def _stand_in(module: str, name: str) -> type:
    return type(name, (Inert,), {"__module__": module})


def _class_saved_as_code(
    _metaclass: Any, name: str, _bases: Any, attributes: dict[str, Any], *_rest: Any
) -> type:
    return _stand_in(attributes.get("__module__", "__main__"), name)


class _Dtype:
    """NumPy's own would let a pickle pass off raw bytes as pointers to objects."""

    def __init__(self, code: str, *_flags: Any) -> None:
        self._code = code
        self._byte_order: Any = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._code).newbyteorder(self._byte_order)


def _numeric(saved: _Dtype) -> bool:
    return np.dtype(saved.dtype).kind in "biuf"


class _Array(np.ndarray):
    """Stays empty unless it holds numbers."""

    def __setstate__(self, state: Any) -> None:
        version, shape, saved, fortran_order, content = state
        if _numeric(saved):
            super().__setstate__((version, shape, saved.dtype, fortran_order, content))


def _array_from_buffer(content: bytes, saved: _Dtype, shape: Any, order: Any, *axes: Any) -> Any:
    if not _numeric(saved):
        return None
    values = np.frombuffer(content, saved.dtype)
    if order == "K":
        return values.reshape(shape).transpose(*axes)
    return values.reshape(shape, order=order)


_STORAGES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8"}
_READERS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): dict,
    ("collections", "defaultdict"): lambda *_factory: {},
    ("numpy", "dtype"): _Dtype,
    ("numpy", "_reconstruct"): lambda *_: _Array((0,)),
    ("numpy", "_frombuffer"): _array_from_buffer,
    ("numpy", "scalar"): lambda saved, content: (
        np.frombuffer(content, saved.dtype)[0] if _numeric(saved) else None
    ),
    ("cloudpickle", "_make_skeleton_class"): _class_saved_as_code,
    ("ray", "_make_skeleton_class"): _class_saved_as_code,
}
