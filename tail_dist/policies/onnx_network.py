"""ONNX policies, run by onnxruntime."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.conventions import Signs, interpreted
from tail_dist.policies.matching import describe
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.probing import batched_if_possible, failure, first_that_runs
from tail_dist.policies.stated import Outputs

_ACTIONS = ("action", "actions")
_RESHAPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ENDINGS: dict[str, Any] = {"Tanh": "tanh", "Gemm": "linear"}


@dataclass(frozen=True)
class Input:
    """One of the graph's inputs, and the channels that feed it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """-1 marks a free batch axis."""
    channels: slice


@dataclass(frozen=True, eq=False)
class OnnxNetwork:
    content: bytes
    layout: ObservationLayout
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    """The actions or logits, then the successor of each part of the state."""
    start: dict[str, np.ndarray]
    """The state's inputs at an episode's start."""

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return open_session(self.content)

    def __call__(self, channels: np.ndarray, state: Any, rng: Any) -> tuple[np.ndarray, Any]:
        try:
            fed = {
                own.name: channels[:, own.channels].astype(own.dtype).reshape(own.shape)
                for own in self.inputs
            }
            outputs, *after = self._session.run(self.outputs, fed | (state or self.start))
            state = dict(zip(self.start, after, strict=True))
            return outputs.reshape(len(channels), -1), state or None
        except Exception as error:
            raise failure(self.layout, error) from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # More threads only spin on a network this small, and take the simulator's core.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def from_onnx(
    path: Path, layout: ObservationLayout, actions: ActionSpec, meaning: Outputs | None
) -> NetworkPolicy:
    import onnx

    # This also takes in weights that were saved beside the graph.
    model = onnx.load(path, format="protobuf")
    content = model.SerializeToString()
    session = open_session(content)
    dtypes = {
        own.name: onnx.helper.tensor_dtype_to_np_dtype(own.type.tensor_type.elem_type).name
        for own in model.graph.input
    }
    shapes = {own.name: own.shape for own in session.get_inputs()}
    inputs = _observation_inputs(shapes, dtypes, layout)
    start = {
        name: np.zeros([size if isinstance(size, int) else 1 for size in shape], dtypes[name])
        for name, shape in shapes.items()
        if name not in {own.name for own in inputs}
    }
    fed = {own.name: np.zeros(np.abs(own.shape), own.dtype) for own in inputs} | start
    names = [own.name for own in session.get_outputs()]
    given = dict(zip(names, session.run(names, fed), strict=True))
    outputs = _outputs(given, start)
    network = OnnxNetwork(content, layout, inputs, outputs, start)
    _, head = first_that_runs([network], layout.size, actions, meaning)
    signs = partial(_signs, model.graph, given, outputs)
    return interpreted([], batched_if_possible(network, layout.size), head, meaning, signs)


def _signs(graph: Any, given: dict[str, np.ndarray], used: tuple[str, ...]) -> Signs:
    names = [f"outputs: {' '.join(given)}", *(weight.name for weight in graph.initializer)]
    for node in graph.node:
        names += [node.name, *(entry.value for entry in node.metadata_props)]
    makers = {value: node for node in graph.node for value in node.output}
    last = makers.get(used[0])
    while last is not None and last.op_type in _RESHAPING:
        last = makers.get(last.input[0])
    others = [value for name, value in given.items() if name not in used]
    paired = bool(others) and others[0].shape == given[used[0]].shape
    ending = None if last is None else _ENDINGS.get(last.op_type)
    return Signs("\n".join(names), ending, paired and used[0].lower() not in _ACTIONS)


def _observation_inputs(
    shapes: dict[str, list[Any]], dtypes: dict[str, str], layout: ObservationLayout
) -> tuple[Input, ...]:
    """An input named after each key of a Dict, or else the first input for all the channels."""
    names = [".".join(field.path) for field in layout.fields]
    if layout.is_dict and set(names) <= set(shapes):
        parts = [(name, field.shape) for name, field in zip(names, layout.fields, strict=True)]
    else:
        whole = (layout.size,) if layout.is_dict else layout.fields[0].shape
        parts = [(next(iter(shapes)), whole)]
    inputs, start = [], 0
    for name, shape in parts:
        declared, size = shapes[name], math.prod(shape)
        fixed = [length if isinstance(length, int) else 1 for length in declared]
        axes, own_axes = ([n for n in lengths if n != 1] for lengths in (fixed, shape))
        if math.prod(fixed) != size or (len(axes) > 1 and len(own_axes) > 1 and axes != own_axes):
            keys = " A Dict needs an input named after each key." if layout.is_dict else ""
            raise InputError(
                f"The ONNX policy's input {name!r} has shape {declared}, but the source's "
                f"observations have {describe(layout)}, in a batch of one or a free one.{keys}"
            )
        if declared and not isinstance(declared[0], int):
            fixed[0] = -1
        inputs.append(Input(name, dtypes[name], tuple(fixed), slice(start, start + size)))
        start += size
    return tuple(inputs)


def _outputs(given: dict[str, np.ndarray], start: dict[str, np.ndarray]) -> tuple[str, ...]:
    """Each part of the state is paired with an output of its shape, in order, from the last."""
    named = [name for name in given if name.lower() in _ACTIONS]
    actions = (named or list(given))[0]
    left = [name for name in given if name != actions]
    successors: list[str] = []
    for name, zeros in reversed(start.items()):
        fitting = [
            other
            for other in left
            if (given[other].shape, given[other].dtype) == (zeros.shape, zeros.dtype)
        ]
        if not fitting:
            raise InputError(
                f"The ONNX policy's input {name!r} is neither the source's observation nor a "
                "recurrent state, for which the graph would have an output of the same shape."
            )
        # h_in goes with h_out, even where the outputs come in another order.
        stem = _stem(name)
        successors.insert(0, next((o for o in fitting if _stem(o) == stem), fitting[-1]))
        left.remove(successors[0])
    return (actions, *successors)


def _stem(name: str) -> set[str]:
    return set(name.lower().split("_")) - {"in", "out", "input", "output", "next", "new", "prev"}
