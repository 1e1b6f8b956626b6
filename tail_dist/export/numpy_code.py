"""A map as a Python file that needs only NumPy."""

from collections.abc import Iterable

import numpy as np

from tail_dist.episodes import Field, ObservationLayout
from tail_dist.export.numpy_steps import NumpySteps
from tail_dist.maps import UndoMap, operations_of
from tail_dist.maps.echoes import recognise_echoes
from tail_dist.policies.matching import nested, spans

OBSERVING = '"""One observation of the target, or a batch -> the same as the source shows it."""'
ACTING = '"""The policy\'s action, or a batch -> what to send to the target."""'


def numpy_code(undo: UndoMap) -> str:
    """Defines `undo(observation)` and, if the map has an action map, `action(chosen)`.

    A map with memory defines `start()` instead, which gives one episode's running map.
    """
    steps = NumpySteps(undo)
    definitions = _with_memory(undo, steps) if undo.has_memory else _without_memory(undo, steps)
    imports = ["from collections import deque", ""] * (recognise_echoes in steps.functions)
    head = ['"""An undo map, exported by tail-dist."""', "", *imports, "import numpy as np", ""]
    blocks = [[*head, *steps.constants], *([own] for own in steps.functions.values()), *definitions]
    return "\n\n\n".join("\n".join(block) for block in blocks) + "\n"


def _without_memory(undo: UndoMap, steps: NumpySteps) -> list[list[str]]:
    observing, acting = (
        steps.lines(operations_of(own)) for own in (undo.transform, undo.action_map)
    )
    noting = []
    if undo.writes_echoes:
        echoes = steps.constant("ECHOES", undo.echo_tables)
        steps.constants.append(f"latest = deque(maxlen={len(undo.echo_tables)})")
        call = f"{steps.copied(recognise_echoes)}(shown, x, {echoes}, latest)"
        observing = ["shown = x", *observing, f"x = {call}"]
        noting = [f"latest.appendleft(({_features(undo, 'chosen')}, {_features(undo, 'sent')}))"]
    body = [OBSERVING, *_flatten(undo.target), *observing, *_unflatten(undo.source)]
    definitions = [_block("def undo(observation):", body)]
    if undo.action_map is not None:
        body = [ACTING, *_sending(undo, acting, "-1"), *noting, "return sent"]
        definitions.append(_block("def action(chosen):", body))
    return definitions


def _with_memory(undo: UndoMap, steps: NumpySteps) -> list[list[str]]:
    program = undo.program
    in_turn = 'raise RuntimeError("Call action(chosen) after each observation, or start() anew.")'
    observing = [
        OBSERVING,
        *_flatten(undo.target),
        *(_block("if self.awaits_action:", [in_turn]) if undo.takes_actions else []),
        *_block(
            "if self.memory is None:", [f"self.memory = np.zeros((*x.shape[:-1], {program.size}))"]
        ),
        "memory, self.awaits_action = self.memory, True",
        *steps.lines(program.observing),
        *_unflatten(undo.source),
    ]
    acting = [ACTING, "return chosen"]
    if undo.takes_actions:
        acting[1:] = ["memory, self.awaits_action = self.memory, False"]
        acting += _sending(undo, steps.lines(program.acting), "*memory.shape[:-1]")
        if program.noting is not None:
            features = f"x = {_features(undo, 'chosen')}.reshape(*memory.shape[:-1], -1)"
            acting += [features, *steps.lines([program.noting])]
        acting.append("return sent")
    members = [
        '"""One episode, or one a row of a batch. Give it each observation and action, in turn."""',
        "",
        "memory, awaits_action = None, False",
        "",
        *_block("def __call__(self, observation):", observing),
        "",
        *_block("def action(self, chosen):", acting),
    ]
    refusal = (
        'raise RuntimeError("This map has memory. Take `episode = start()` for each episode.")'
    )
    return [
        _block("class RunningMap:", members),
        _block("def start():", ['"""The map for one episode."""', "return RunningMap()"]),
        _block("def undo(observation):", [refusal]),
    ]


def _sending(undo: UndoMap, lines: list[str], batch: str) -> list[str]:
    """The lines that take `chosen` to `sent`."""
    if undo.action_space.is_discrete:
        return ["x = chosen = np.asarray(chosen)", *lines, "sent = x"]
    return [
        "chosen = np.asarray(chosen)",
        f"x = chosen.reshape({batch}, {undo.action_space.size})",
        *lines,
        'dtype = chosen.dtype if chosen.dtype.kind == "f" else float',
        "sent = x.reshape(chosen.shape).astype(dtype)",
    ]


def _features(undo: UndoMap, actions: str) -> str:
    space = undo.action_space
    if space.is_discrete:
        return f"np.eye({space.size})[{actions} - {space.start}]"
    return f"{actions}.reshape(-1, {space.size}).astype(float)"


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [head, *(f"    {line}" if line else "" for line in lines)]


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
        values = f"x[..., {span.start}:{span.stop}]" if layout.is_dict else "x"
        if len(field.shape) != 1:
            values += f".reshape(x.shape[:-1] + {field.shape})"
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
