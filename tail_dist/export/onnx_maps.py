"""A map as ONNX."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes import Field
from tail_dist.export.graph import Graph
from tail_dist.export.onnx_steps import OnnxSteps
from tail_dist.maps import UndoMap
from tail_dist.policies.matching import spans
from tail_dist.policies.probing import as_dtype


class MapGraph:
    """A map's parts in a graph. Its memory, if it has any, is the graph's first state."""

    def __init__(self, graph: Graph, undo: UndoMap, batch: int | str) -> None:
        self._graph, self._undo, self._batch = graph, undo, batch
        self._steps = OnnxSteps(graph, precision(undo), undo.program.size)

    def undone(self) -> str:
        """Declare the target's observation as inputs, and give the source's channels (N, size)."""
        graph, parts = self._graph, []
        for field in self._undo.target.fields:
            values = graph.input(input_name(field), field.dtype, (self._batch, *field.shape))
            parts.append(graph.reshape(graph.cast(values, self._steps.dtype), (-1, field.size)))
        self.take_memory()
        return self._steps.run(self._undo.program.observing, graph("Concat", *parts, axis=1))

    def sent(self, chosen: str) -> str:
        """(N, size) float32 or (N,) int64 -> the same."""
        graph, steps, program = self._graph, self._steps, self._undo.program
        if not self._undo.takes_actions:
            return chosen
        space = self._undo.action_space
        if space.is_discrete:
            position = graph("Sub", chosen, np.array(space.start, np.int64))
            features = graph("Gather", np.eye(space.size, dtype=steps.dtype), position)
            sent = steps.run(program.acting, chosen)
        else:
            features = graph.cast(chosen, steps.dtype)
            sent = graph.cast(steps.run(program.acting, features), "float32")
        if program.noting is not None:
            steps.run([program.noting], features)
        return sent

    def take_memory(self) -> None:
        if size := self._undo.program.size:
            self._steps.memory = self._graph.state(self._steps.dtype, (self._batch, size))

    def give_memory(self) -> None:
        if size := self._undo.program.size:
            steps = self._steps
            self._graph.output("next_state_0", steps.memory, steps.dtype, (self._batch, size))


def map_onnx(undo: UndoMap) -> bytes:
    """A batch of the target's observations -> the source's, each in its space's shape and dtype."""
    graph = Graph()
    parts = MapGraph(graph, undo, "batch")
    channels = parts.undone()
    for field, span in spans(undo.source):
        values = graph.columns(channels, range(span.start, span.stop)) if field.path else channels
        values = graph.reshape(
            cast(graph, values, field.dtype, precision(undo)), (-1, *field.shape)
        )
        name = ".".join(("undone", *field.path))
        graph.output(name, values, field.dtype, ("batch", *field.shape))
    parts.give_memory()
    return graph.content()


def action_map_onnx(undo: UndoMap) -> bytes:
    """A batch of the policy's actions -> those to send to the target."""
    graph, space = Graph(), undo.action_space
    parts = MapGraph(graph, undo, "batch")
    dtype, shape = ("int64", ()) if space.is_discrete else ("float32", (space.size,))
    action = graph.input("action", dtype, ("batch", *shape))
    parts.take_memory()
    graph.output("sent", parts.sent(action), dtype, ("batch", *shape))
    parts.give_memory()
    return graph.content()


def in_float32(undo: UndoMap) -> UndoMap:
    """For runtimes that have no float64."""
    source, target = (as_dtype(side, "float32") for side in (undo.source, undo.target))
    return replace(undo, source=source, target=target)


def precision(undo: UndoMap) -> str:
    """The dtype in which the graph applies the map: float32 wherever that holds the target's."""
    return np.result_type("float32", *(field.dtype for field in undo.target.fields)).name


def input_name(field: Field) -> str:
    return ".".join(("observation", *field.path))


def cast(graph: Graph, values: str, dtype: str, current: str) -> str:
    """As `ObservationLayout.unflatten` casts: integers are rounded and kept in their range."""
    if np.dtype(dtype).kind != "f":
        limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = graph.clip(graph("Round", values), *(np.array(one, current) for one in limits))
    return graph.cast(values, dtype)
