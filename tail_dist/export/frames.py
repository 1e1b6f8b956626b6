"""A map for images as ONNX: `maps.frames.restore`, line for line."""

import numpy as np

from tail_dist.export.graph import Graph
from tail_dist.maps import FrameMap


def restored_frames(graph: Graph, channels: str, transform: FrameMap) -> str:
    """(N, target size) -> (N, source size), in float32."""
    plan = transform.plan
    zero, one = np.float32(0), np.float32(1)

    def affine(values: str, weight: np.ndarray, bias: np.ndarray) -> str:
        return graph("Add", graph("MatMul", values, weight), bias)

    def scaled(values: str, factor: str, offset: str) -> str:
        return graph("Add", graph("Mul", values, plan[factor]), plan[offset])

    def clipped(values: str) -> str:
        return graph.clip(values, np.array(zero), np.array(one))

    pixels = scaled(graph.cast(graph.columns(channels, plan["read"]), "float32"), "gain", "offset")
    if "to_grey" in plan:
        pixels = graph("MatMul", pixels, plan["to_grey"])
    pixels = graph("Pow", clipped(pixels), plan["exponent"])
    taps = [
        graph("Mul", graph("Gather", pixels, index, axis=2), weight)
        for index, weight in zip(plan["taps"], plan["weights"], strict=True)
    ]
    change = affine(graph("Sum", *taps), plan["unmix"], plan["base"])
    if "context" in plan:
        hidden = graph.reshape(graph("Gather", change, plan["windows"], axis=2), (0, 0, 0, -1))
        own_bias = plan["context"] @ plan["context_weight"] + plan["first_bias"]
        hidden = graph("Relu", affine(hidden, plan["window_weight"], own_bias))
        hidden = graph("Relu", affine(hidden, plan["second_weight"], plan["second_bias"]))
        change = graph("Add", change, affine(hidden, plan["last_weight"], plan["last_bias"]))
    levels = clipped(graph("Add", change, plan["background"]))
    if "palette" in plan:
        nearness = affine(levels, plan["palette"].T, plan["palette_bias"])
        levels = graph("Gather", plan["palette"], graph("ArgMax", nearness, axis=3, keepdims=0))
    levels = graph.reshape(levels, (0, -1))
    values = scaled(graph.columns(levels, plan["order"]), "span", "black")
    return values if transform.source.is_float else graph("Round", values)
