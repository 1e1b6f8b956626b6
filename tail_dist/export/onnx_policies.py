"""A map and its policy together as ONNX: from the target's observations to its actions."""

import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tail_dist.errors import InputError
from tail_dist.export.graph import Graph
from tail_dist.export.onnx_maps import MapGraph, input_name, precision
from tail_dist.maps import UndoMap
from tail_dist.maps.echoes import restores_echoes
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.blame import blamed
from tail_dist.policies.filters import Filter, Reorder
from tail_dist.policies.heads import Bounded, Chosen, Gaussian, Head, MultiGreedy
from tail_dist.policies.matching import spans
from tail_dist.policies.mlp import Dense, Mlp, StateDependentNoise
from tail_dist.policies.network import CopyPerEpisode, NetworkPolicy, RowByRow
from tail_dist.policies.onnx_network import Input, OnnxNetwork, open_session
from tail_dist.policies.probing import mild_trial
from tail_dist.policies.protocol import Policy

_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "leaky_relu": "LeakyRelu", "elu": "Elu"}
_TRIAL_STEPS = 16


def adapted_onnx(undo: UndoMap, policy: Policy) -> bytes:
    """The graph takes the deterministic action. It is run against the policy before it is given.

    A map with memory and a recurrent policy have further inputs `state_0`…, zero at an episode's
    start, and outputs `next_state_0`….
    """
    network: Any = getattr(policy, "network", None)
    if _undoes_sent_echoes(undo):
        undo = replace(undo, echoes=())
    batch = 1 if isinstance(network, RowByRow) or undo.program.size else "batch"
    network = network.network if isinstance(network, RowByRow) else network
    if isinstance(network, CopyPerEpisode) and hasattr(network.network, "step"):
        from tail_dist.policies.torch_state import with_state_outside

        network = with_state_outside(network.network)
    is_graph = isinstance(network, Mlp | OnnxNetwork) or hasattr(network, "step")
    if not isinstance(policy, NetworkPolicy) or not is_graph:
        raise InputError("The policy runs Python code, which an ONNX graph cannot hold.")

    graph, dtype = Graph(), precision(undo)
    parts = MapGraph(graph, undo, batch)
    channels = parts.undone()
    for step in policy.filters:
        channels = _filtered(graph, channels, step, dtype)
    width = network(mild_trial(undo.source.size, 1), None, None)[0].shape[1]
    states: list[tuple[str, np.ndarray]] = []
    with blamed("The policy cannot be written as ONNX"):
        if isinstance(network, Mlp):
            outputs = _mlp(graph, graph.cast(channels, "float32"), network)
        elif isinstance(network, OnnxNetwork):
            outputs, states = _inlined(graph, channels, network, width)
        else:
            converted = _from_torch(network, undo.source.size, batch)
            outputs, states = _inlined(graph, channels, converted, width)
        action, action_dtype, shape = _action(graph, outputs, policy.head)
        sent = parts.sent(action)
        if shape and action_dtype == "int64" and undo.takes_actions:
            sent = graph.cast(graph("Round", sent), "int64")
        graph.output("action", sent, action_dtype, (batch, *shape))
        parts.give_memory()
        start = [np.zeros((1, undo.program.size), dtype)] if undo.program.size else []
        for value, zeros in states:
            graph.output(f"next_state_{len(start)}", value, zeros.dtype, zeros.shape)
            start.append(zeros)
        _check(graph.content(), AdaptedPolicy(policy, undo), start, batch)
    return graph.content()


def _undoes_sent_echoes(undo: UndoMap) -> bool:
    """Whether the transform alone turns the sent action, fed back, into the chosen one.

    A loop round this graph has no other action to feed back, so it then needs no state.
    """
    if undo.has_memory or not undo.writes_echoes:
        return False
    space = undo.action_space
    actions = space.sample(np.random.default_rng(0), _TRIAL_STEPS)
    if not space.is_discrete:
        # A range such as ±100 says nothing of what a policy does.
        actions = space.centre + (actions - space.centre) / np.maximum(space.radius, 1)
    # The last row is an episode's start.
    chosen, sent = (
        np.pad(undo.action_features(own), ((0, 1), (0, 0)))
        for own in (actions, undo.start().action(actions))
    )
    return restores_echoes(undo.transform, undo.target.size, undo.echoes, chosen, sent)


def _filtered(graph: Graph, channels: str, step: Filter, dtype: str) -> str:
    if isinstance(step, Reorder):
        return graph.columns(channels, step.index)
    mean, deviation, limit = (one.astype(dtype) for one in (step.mean, step.deviation, step.limit))
    return graph.clip(graph("Div", graph("Sub", channels, mean), deviation), -limit, limit)


def _mlp(graph: Graph, values: str, network: Mlp) -> str:
    for layer in network.layers:
        if isinstance(layer, StateDependentNoise):
            limit = np.array(layer.mean_limit, np.float32)
            values = graph.clip(_dense(graph, values, layer.mean), -limit, limit)
        else:
            values = _dense(graph, values, layer)
    return values


def _dense(graph: Graph, inputs: str, layer: Dense) -> str:
    values = graph("Gemm", inputs, layer.weight, layer.bias[0])
    if layer.activation == "silu":
        return graph("Mul", values, graph("Sigmoid", values))
    return graph(_ACTIVATIONS[layer.activation], values) if layer.activation else values


def _inlined(
    graph: Graph, channels: str, network: OnnxNetwork, width: int
) -> tuple[str, list[tuple[str, np.ndarray]]]:
    """The outputs (N, width), and each part of the next state with its value at the start."""
    fed = {}
    for own in network.inputs:
        values = graph.columns(channels, range(own.channels.start, own.channels.stop))
        fed[own.name] = graph.reshape(graph.cast(values, own.dtype), own.shape)
    for name, zeros in network.start.items():
        fed[name] = graph.state(zeros.dtype, zeros.shape)
    given = graph.inline(onnx.load_model_from_string(network.content), fed)
    outputs, *after = (given[name] for name in network.outputs)
    outputs = graph.reshape(graph.cast(outputs, "float32"), (-1, width))
    return outputs, list(zip(after, network.start.values(), strict=True))


def _from_torch(network: Any, channels: int, batch: int | str) -> OnnxNetwork:
    import torch

    from tail_dist.policies.torch_network import nested_like, state_tensors

    _, template = network(mild_trial(channels, 1), None, None)
    zeros = [torch.zeros_like(tensor) for tensor in state_tensors(template)]

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = network.fresh().module

        def forward(self, flat: torch.Tensor, *state: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs, after = network.step(self.module, flat, nested_like(template or (), [*state]))
            return outputs, *state_tensors(after)

    example = (torch.zeros(1, channels), *zeros)
    states = [f"state_{number}" for number in range(len(zeros))]
    outputs = ("outputs", *(f"next_{name}" for name in states))
    with io.BytesIO() as file, warnings.catch_warnings(action="ignore"), torch.no_grad():
        flat = Flat()
        flat.training = False
        # Only the tracing exporter reads TorchScript.
        torch.onnx.export(
            torch.jit.trace(flat, example, check_trace=False),
            example,
            file,  # type: ignore[arg-type]
            input_names=["channels", *states],
            output_names=list(outputs),
            dynamic_axes=None if batch == 1 else {"channels": {0: "batch"}},
            opset_version=17,
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,
        )
        content = file.getvalue()
    inputs = (Input("channels", "float32", (-1, channels), slice(0, channels)),)
    start = {name: tensor.numpy() for name, tensor in zip(states, zeros, strict=True)}
    return OnnxNetwork(content, network.feed.layout, inputs, outputs, start)


def _action(graph: Graph, outputs: str, head: Head) -> tuple[str, str, tuple[int, ...]]:
    """The deterministic action, its dtype, and its shape without the batch."""
    if isinstance(head, Chosen):
        shape = (head.actions.size,) if head.actions.whole else ()
        return graph.reshape(graph.cast(outputs, "int64"), (-1, *shape)), "int64", shape
    if isinstance(head, MultiGreedy):
        index, weight, bias = head.table
        values = graph("Add", graph("Mul", graph.columns(outputs, index), weight), bias)
        best = graph("ArgMax", values, axis=2, keepdims=0)
        return graph("Add", best, np.array(head.actions.low, np.int64)), "int64", (len(index),)
    if not isinstance(head, Bounded):
        best = graph("ArgMax", outputs, axis=1, keepdims=0)
        return graph("Add", best, np.array(head.start, np.int64)), "int64", ()
    if isinstance(head, Gaussian):
        outputs, head = graph.columns(outputs, range(head.actions.size)), head.most_likely
    if head.squash:
        outputs = graph("Tanh", outputs)
    if head.scaling is not None:
        outputs = graph("Add", graph("Mul", outputs, head.scaling[1]), head.scaling[0])
    outputs = graph.clip(outputs, *head.bounds)
    if head.actions.whole:
        return graph.cast(graph("Round", outputs), "int64"), "int64", (head.actions.size,)
    return outputs, "float32", (head.actions.size,)


def _check(
    content: bytes, adapted: AdaptedPolicy, start: list[np.ndarray], batch: int | str
) -> None:
    """Tracing freezes whatever a module decides in Python, and says nothing about it."""
    session, layout = open_session(content), adapted.undo.target
    rng, graph_state, same = np.random.default_rng(0), start, []
    state: Any = [None] if adapted.undo.program.size else None
    for size in np.geomspace(0.1, 10, _TRIAL_STEPS):
        channels = rng.normal(0, size, (1 if batch == 1 else 3, layout.size))
        channels = layout.flatten(layout.unflatten(channels))
        fed = {f"state_{number}": part for number, part in enumerate(graph_state)}
        for field, span in spans(layout):
            fed[input_name(field)] = channels[:, span].reshape(-1, *field.shape).astype(field.dtype)
        action, *graph_state = session.run(None, fed)
        expected, state = adapted.predict(layout.unflatten(channels), state, deterministic=True)
        same.append(np.allclose(action, expected, rtol=1e-2, atol=1e-2))
    # One miss may be a near tie, or rounding on observations far from any real one.
    if sum(same) < _TRIAL_STEPS - 1:
        raise InputError(
            "As ONNX, the policy gives other actions. Its module may branch in Python."
        )
