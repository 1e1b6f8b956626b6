"""What a map does to each of the policy's joints, as a driver would have to do it."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.maps import ActionMap, AffineMap, Chain, ChannelMap, UndoMap, operations_of
from tail_dist.maps.explain.wording import measured, printable


@dataclass(frozen=True)
class Link:
    """Where the target keeps a joint's value, and the formula that converts it."""

    place: int
    formula: str
    is_moved: bool
    is_converted: bool


@dataclass(frozen=True)
class JointRow:
    name: str
    motor: Link
    angle: Link | None
    """Known where the source's channels have a term q."""


def joint_rows(undo: UndoMap, actions: ActionSpec) -> list[JointRow]:
    """Empty where the actions have no names and the map leaves them alone."""
    if actions.is_discrete or not (actions.names or undo.action_map):
        return []
    rewiring = [each for each in operations_of(undo.action_map) if isinstance(each, ActionMap)]
    sent = _as_affine(Chain(rewiring), actions.size)
    plain = takewhile(
        lambda each: isinstance(each, ChannelMap | AffineMap), operations_of(undo.transform)
    )
    angles = [at for at, name in enumerate(undo.source.names or ()) if name.startswith("q.")]
    read = _as_affine(Chain(list(plain)), undo.target.size) if len(angles) == actions.size else None

    rows = []
    for joint in range(actions.size):
        slot = int(np.abs(sent.weight[:, joint]).argmax())
        motor = _link(slot, joint, "action", sent.weight[slot, joint], sent.bias[slot])
        angle = None
        if read is not None and read.outputs == undo.source.size:
            weights, bias = read.weight[angles[joint]], read.bias[angles[joint]]
            channel, *others = np.argsort(-np.abs(weights)).tolist()
            if weights[channel] and np.allclose(weights[others], 0, atol=1e-9):
                angle = _link(channel, angles[joint], "reading", weights[channel], bias)
        name = actions.names[joint] if actions.names else f"action {joint}"
        rows.append(JointRow(printable(name), motor, angle))
    return rows


def _as_affine(chain: Chain, inputs: int) -> AffineMap:
    outputs = chain(np.eye(inputs + 1, inputs))
    return AffineMap((outputs[:-1] - outputs[-1]).T, outputs[-1])


def _link(place: int, usual: int, value: str, factor: float, offset: float) -> Link:
    times, plus = measured(factor), measured(abs(round(offset, 9)))
    formula = {"1": "", "-1": "-"}.get(times, f"{times} × ") + value
    if plus != "0":
        formula += f" {'+' if offset > 0 else '-'} {plus}"
    return Link(place, formula.replace("-", "−"), place != usual, formula != value)
