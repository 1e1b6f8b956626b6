"""Writing an ONNX graph one operation at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

OPSET = 13
"""Old enough for the runtimes that robots have."""


class Graph:
    """Values are names. An operand may also be an array, which becomes a constant."""

    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "tail-dist", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="tail-dist",
            ir_version=7,
        )
        self._graph = self._model.graph
        self._states = 0

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _element(dtype), shape))
        return name

    def state(self, dtype: Any, shape: Sequence[int | str]) -> str:
        """The next of the inputs `state_0`, `state_1`…, each of which has an output `next_…`."""
        self._states += 1
        return self.input(f"state_{self._states - 1}", dtype, shape)

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int | str]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _element(dtype), shape))

    def __call__(self, operation: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = [own if isinstance(own, str) else self._constant(own) for own in operands]
        result = f"/{operation}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operation, names, [result], **attributes))
        return result

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_element(dtype))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self("Reshape", value, np.array(shape, np.int64))

    def columns(self, value: str, index: Any) -> str:
        return self("Gather", value, np.asarray(index, np.int64), axis=1)

    def clip(self, value: str, low: np.ndarray, high: np.ndarray) -> str:
        """ONNX's own Clip takes only one pair of bounds for all channels."""
        return self("Max", self("Min", value, high), low)

    def inline(self, model: onnx.ModelProto, fed: Mapping[str, str]) -> dict[str, str]:
        """Take in another model, and give the value of each of its outputs."""
        version = next(own.version for own in model.opset_import if own.domain in ("", "ai.onnx"))
        if version < OPSET:
            model = version_converter.convert_version(model, OPSET)
        prefix = "/policy/"
        outputs = {own.name: prefix + own.name for own in model.graph.output}
        model = compose.add_prefix(model, prefix, rename_functions=False)
        for name, value in fed.items():
            self._graph.node.append(helper.make_node("Identity", [value], [prefix + name]))
        self._graph.node.extend(model.graph.node)
        self._graph.initializer.extend(model.graph.initializer)
        self._model.functions.extend(model.functions)
        # Our own operations mean the same in every later set.
        del self._model.opset_import[:]
        self._model.opset_import.extend(model.opset_import)
        self._model.ir_version = max(self._model.ir_version, model.ir_version)
        return outputs

    def content(self) -> bytes:
        return self._model.SerializeToString()

    def _constant(self, array: np.ndarray) -> str:
        name = f"/constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name


def signature(content: bytes) -> str:
    """The names, dtypes and shapes of a model's inputs and outputs."""

    def described(value: onnx.ValueInfoProto) -> str:
        tensor = value.type.tensor_type
        shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        return f"{value.name!r} {helper.tensor_dtype_to_np_dtype(tensor.elem_type)}[{shape}]"

    graph = onnx.load_model_from_string(content).graph
    return " -> ".join(", ".join(map(described, side)) for side in (graph.input, graph.output))


def _element(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
