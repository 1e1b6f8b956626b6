"""A map as ONNX."""

from dataclasses import replace

import numpy as np

from tail_dist.episodes import Field
from tail_dist.export.frames import restored_frames
from tail_dist.export.graph import Graph
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, FrameMap, Transform, UndoMap
from tail_dist.policies.matching import spans
from tail_dist.policies.probing import as_dtype


def map_onnx(undo: UndoMap) -> bytes:
    """A batch of the target's observations -> the source's, each in its space's shape and dtype."""
    graph = Graph()
    channels = undone(graph, undo, "batch")
    for field, span in spans(undo.source):
        values = graph.columns(channels, range(span.start, span.stop)) if field.path else channels
        values = graph.reshape(
            cast(graph, values, field.dtype, precision(undo)), (-1, *field.shape)
        )
        name = ".".join(("undone", *field.path))
        graph.output(name, values, field.dtype, ("batch", *field.shape))
    return graph.content()


def action_map_onnx(action_map: ActionMap) -> bytes:
    """A batch of the policy's actions -> those to send to the target."""
    graph = Graph()
    is_discrete = action_map.sign is None
    dtype, shape = ("int64", ()) if is_discrete else ("float32", (len(action_map.index),))
    action = graph.input("action", dtype, ("batch", *shape))
    graph.output("sent", mapped_action(graph, action, action_map), dtype, ("batch", *shape))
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


def undone(graph: Graph, undo: UndoMap, batch: int | str) -> str:
    """Declare the target's observation as inputs, and give the source's channels (N, size)."""
    dtype, parts = precision(undo), []
    for field in undo.target.fields:
        values = graph.input(input_name(field), field.dtype, (batch, *field.shape))
        parts.append(graph.reshape(graph.cast(values, dtype), (-1, field.size)))
    return _transformed(graph, graph("Concat", *parts, axis=1), undo.transform, dtype)


def mapped_action(graph: Graph, action: str, action_map: ActionMap) -> str:
    if action_map.sign is None or action_map.offset is None:
        position = graph("Sub", action, np.array(action_map.start, np.int64))
        return graph("Gather", action_map.index.astype(np.int64), position)
    signed = graph(
        "Mul", graph.columns(action, action_map.index), action_map.sign.astype("float32")
    )
    return graph("Add", signed, action_map.offset.astype("float32"))


def cast(graph: Graph, values: str, dtype: str, current: str) -> str:
    """As `ObservationLayout.unflatten` casts: integers are rounded and kept in their range."""
    if np.dtype(dtype).kind != "f":
        limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = graph.clip(graph("Round", values), *(np.array(one, current) for one in limits))
    return graph.cast(values, dtype)


def _transformed(graph: Graph, channels: str, transform: Transform, dtype: str) -> str:
    if isinstance(transform, FrameMap):
        return graph.cast(restored_frames(graph, channels, transform), dtype)
    if isinstance(transform, ChannelMap):
        scaled = graph(
            "Mul", graph.columns(channels, transform.index), transform.scale.astype(dtype)
        )
        return graph("Add", scaled, transform.offset.astype(dtype))
    if isinstance(transform, AffineMap):
        mixed = graph("MatMul", channels, transform.weight.T.astype(dtype))
        return graph("Add", mixed, transform.bias.astype(dtype))
    hidden = channels
    for layer in transform.layers[:-1]:
        hidden = graph("Tanh", _transformed(graph, hidden, layer, dtype))
    skipped = _transformed(graph, channels, transform.skip, dtype)
    return graph("Add", skipped, _transformed(graph, hidden, transform.layers[-1], dtype))
