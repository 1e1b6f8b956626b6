"""Each step of a map as ONNX operations on a batch (N, channels)."""

from collections.abc import Sequence
from functools import singledispatchmethod

import numpy as np

from tail_dist.errors import InputError
from tail_dist.export.frames import restored_frames
from tail_dist.export.graph import Graph
from tail_dist.maps import (
    ActionMap,
    AffineMap,
    ChannelMap,
    Clip,
    FieldMaps,
    FrameMap,
    NeuralMap,
    Wrap,
)
from tail_dist.maps.program import Step, Tap


class OnnxSteps:
    def __init__(self, graph: Graph, dtype: str, memory_size: int) -> None:
        self.graph, self.dtype, self._memory_size = graph, dtype, memory_size
        self.memory = ""
        """The value that holds the memory after the steps so far."""

    def run(self, steps: Sequence[Step], x: str) -> str:
        for step in steps:
            x = self._applied(step, x)
        return x

    def _scaled(self, x: str, index: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> str:
        scaled = self.graph("Mul", self.graph.columns(x, index), scale.astype(self.dtype))
        return self.graph("Add", scaled, offset.astype(self.dtype))

    @singledispatchmethod
    def _applied(self, step: object, x: str) -> str:
        raise InputError(f"A map that holds a {type(step).__name__} cannot be exported.")

    @_applied.register
    def _(self, step: ChannelMap, x: str) -> str:
        return self._scaled(x, step.index, step.scale, step.offset)

    @_applied.register
    def _(self, step: AffineMap, x: str) -> str:
        mixed = self.graph("MatMul", x, step.weight.T.astype(self.dtype))
        return self.graph("Add", mixed, step.bias.astype(self.dtype))

    @_applied.register
    def _(self, step: NeuralMap, x: str) -> str:
        hidden = x
        for layer in step.layers[:-1]:
            hidden = self.graph("Tanh", self._applied(layer, hidden))
        return self.graph(
            "Add", self._applied(step.skip, x), self._applied(step.layers[-1], hidden)
        )

    @_applied.register
    def _(self, step: FrameMap, x: str) -> str:
        return self.graph.cast(restored_frames(self.graph, x, step), self.dtype)

    @_applied.register
    def _(self, step: FieldMaps, x: str) -> str:
        parts = [
            self.run([frames] if frames else [], self.graph.columns(x, range(start, stop)))
            for start, stop, frames in step.parts
        ]
        return self.graph("Concat", *parts, axis=1)

    @_applied.register
    def _(self, step: Wrap, x: str) -> str:
        graph, low, period = self.graph, step.low.astype(self.dtype), step.period.astype(self.dtype)
        angles = graph.columns(x, step.channels)
        # ONNX's remainder of floats has the dividend's sign.
        rest = graph("Mod", graph("Sub", angles, low), period, fmod=1)
        is_negative = graph.cast(graph("Less", rest, np.zeros((), self.dtype)), self.dtype)
        wrapped = graph("Add", graph("Add", rest, graph("Mul", is_negative, period)), low)
        places = graph("Expand", step.channels.astype(np.int64), graph("Shape", angles))
        return graph("ScatterElements", x, places, wrapped, axis=1)

    @_applied.register
    def _(self, step: Clip, x: str) -> str:
        return self.graph.clip(x, step.low.astype(self.dtype), step.high.astype(self.dtype))

    @_applied.register
    def _(self, step: ActionMap, x: str) -> str:
        if step.sign is None or step.offset is None:
            position = self.graph("Sub", x, np.array(step.start, np.int64))
            return self.graph("Gather", step.index.astype(np.int64), position)
        return self._scaled(x, step.index, step.sign, step.offset)

    @_applied.register
    def _(self, step: Tap, x: str) -> str:
        graph, size = self.graph, self._memory_size
        one = np.array([0, 1, 0, 0], np.int64), np.ones((), self.dtype)
        joined = graph("Pad", graph("Concat", x, self.memory, axis=1), *one)
        picked = graph.columns(joined, step.index)
        if step.flag:
            is_set = graph.cast(graph.columns(joined, [step.flag]), "bool")
            picked = graph("Where", is_set, picked, graph.columns(joined, step.first))
        kept = np.arange(size)
        kept[step.start : step.stop] = size + np.arange(step.outputs, len(step.index))
        self.memory = graph.columns(graph("Concat", self.memory, picked, axis=1), kept)
        return graph.columns(picked, range(step.outputs))
