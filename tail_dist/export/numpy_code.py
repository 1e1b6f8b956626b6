"""A map as a Python file that needs only NumPy."""

import inspect

import numpy as np

from tail_dist.episodes import Field, ObservationLayout
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, FrameMap, Transform, UndoMap
from tail_dist.maps.frames import restore
from tail_dist.policies.matching import nested, spans


def numpy_code(undo: UndoMap) -> str:
    """Defines `undo(observation)` and, if the map has an action map, `action(chosen)`."""
    constants, steps = _transform(undo.transform, undo)
    lines = [
        '"""An undo map, exported by tail-dist."""',
        "",
        "import numpy as np",
        "",
        *constants,
        "",
        "",
        "def undo(observation):",
        '    """One observation of the target, or a batch -> the same as the source shows it."""',
        *(f"    {line}" for line in [*_flatten(undo.target), *steps, *_unflatten(undo.source)]),
    ]
    if undo.action_map is not None:
        lines += ["", "", *_action(undo.action_map)]
    return "\n".join([*lines, ""])


def _transform(transform: Transform, undo: UndoMap) -> tuple[list[str], list[str]]:
    """The constants, and the lines that take x to y."""
    if isinstance(transform, FrameMap):
        steps = ["y = restore(x.reshape(-1, x.shape[-1]), PLAN).reshape(*x.shape[:-1], -1)"]
        return _frame_plan(transform), steps
    if isinstance(transform, ChannelMap):
        return _channel_table(transform, undo), ["y = x[..., INDEX] * SCALE + OFFSET"]
    if isinstance(transform, AffineMap):
        return _affine(transform, ""), ["y = x @ WEIGHT.T + BIAS"]
    constants, steps = _affine(transform.skip, ""), ["y = x @ WEIGHT.T + BIAS"]
    for number, layer in enumerate(transform.layers, start=1):
        constants += _affine(layer, f"_{number}")
        applied = f"x @ WEIGHT_{number}.T + BIAS_{number}"
        is_last = number == len(transform.layers)
        steps.append(f"y = y + {applied}" if is_last else f"x = np.tanh({applied})")
    return constants, steps


def _frame_plan(transform: FrameMap) -> list[str]:
    entries = [
        f"    {name!r}: np.array({values.tolist()}, {values.dtype.name!r}),"
        for name, values in transform.plan.items()
    ]
    return ["PLAN = {", *entries, "}", "", "", inspect.getsource(restore).rstrip()]


def _channel_table(transform: ChannelMap, undo: UndoMap) -> list[str]:
    source_names = undo.source.names
    # Names that both sides share are one side's, and say nothing of where a channel now lies.
    target_names = None if undo.target.names == source_names else undo.target.names

    def label(names: tuple[str, ...] | None, channel: int) -> str:
        # repr keeps a name on its line, whatever it holds.
        return repr(names[channel]) if names else f"channel {channel}"

    rows = zip(
        *(one.tolist() for one in (transform.index, transform.scale, transform.offset)), strict=True
    )
    lines = [
        "# For each of the source's channels: the target's channel, a scale and an offset.",
        "CHANNELS = [",
    ]
    for channel, (index, scale, offset) in enumerate(rows):
        origin = (
            f"from the target's {label(target_names, index)}" if scale else "which the target lacks"
        )
        note = "" if transform.untouched[channel] else f", {origin}"
        lines.append(
            f"    ({index}, {scale!r}, {offset!r}),  # {label(source_names, channel)}{note}"
        )
    return [*lines, "]", "INDEX, SCALE, OFFSET = map(np.array, zip(*CHANNELS))"]


def _affine(affine: AffineMap, suffix: str) -> list[str]:
    rows = [f"    {row}," for row in affine.weight.tolist()]
    return [f"WEIGHT{suffix} = np.array([", *rows, "])", f"BIAS{suffix} = {_array(affine.bias)}"]


def _flatten(layout: ObservationLayout) -> list[str]:
    def flat(field: Field) -> str:
        values = "observation" + "".join(f"[{key!r}]" for key in field.path)
        if len(field.shape) == 1:
            return values
        batch = f"np.shape({values})" + (f"[:-{len(field.shape)}]" if field.shape else "")
        return f"np.reshape({values}, (*{batch}, {field.size}))"

    if not layout.is_dict:
        return [f"x = np.asarray({flat(layout.fields[0])}, dtype=np.float64)"]
    parts = [f"    {flat(field)}," for field in layout.fields]
    return ["x = np.concatenate([", *parts, "], axis=-1, dtype=np.float64)"]


def _unflatten(layout: ObservationLayout) -> list[str]:
    parts = {}
    for field, span in spans(layout):
        values = f"y[..., {span.start}:{span.stop}]" if layout.is_dict else "y"
        if len(field.shape) != 1:
            values += f".reshape(y.shape[:-1] + {field.shape})"
        if np.dtype(field.dtype).kind != "f":
            limits = None if field.dtype == "bool" else np.iinfo(field.dtype)
            values = f"np.rint({values}).clip{(limits.min, limits.max) if limits else (0, 1)}"
        parts[field.path] = f"{values}.astype({field.dtype!r})"
    tree = nested(parts)
    return ["return {", *_entries(tree), "}"] if layout.is_dict else [f"return {tree}"]


def _entries(tree: dict[str, object]) -> list[str]:
    lines = []
    for key, value in tree.items():
        if isinstance(value, dict):
            lines += [f"{key!r}: {{", *_entries(value), "},"]
        else:
            lines.append(f"{key!r}: {value},")
    return [f"    {line}" for line in lines]


def _action(action_map: ActionMap) -> list[str]:
    lines = [
        "def action(chosen):",
        '    """The policy\'s action, or a batch -> what to send to the target."""',
    ]
    if action_map.sign is None or action_map.offset is None:
        position = f"np.asarray(chosen) - {action_map.start}" if action_map.start else "chosen"
        return [*lines, f"    return {_array(action_map.index)}[{position}]"]
    return [
        *lines,
        "    chosen = np.asarray(chosen)",
        f"    sent = chosen.reshape(-1, {len(action_map.index)})[:, {action_map.index.tolist()}]",
        f"    sent = sent * {action_map.sign.tolist()} + {action_map.offset.tolist()}",
        "    return sent.reshape(chosen.shape).astype(chosen.dtype)",
    ]


def _array(values: np.ndarray) -> str:
    return f"np.array({values.tolist()})"
