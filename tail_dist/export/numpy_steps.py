"""Each step of a map as NumPy code that replaces `x`."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from functools import singledispatchmethod
from typing import Any

import numpy as np

from tail_dist.errors import InputError
from tail_dist.export.labels import row_comments
from tail_dist.maps import (
    ActionMap,
    AffineMap,
    ChannelMap,
    Clip,
    FieldMaps,
    FrameMap,
    NeuralMap,
    UndoMap,
    Wrap,
)
from tail_dist.maps.frames import restore
from tail_dist.maps.program import Step, Tap, tap


class NumpySteps:
    """Gathers the constants and functions that the lines need."""

    def __init__(self, undo: UndoMap) -> None:
        self.constants: list[str] = []
        self.functions: dict[Callable[..., Any], str] = {}
        self._undo, self._uses = undo, Counter[str]()

    def lines(self, steps: Sequence[Step]) -> list[str]:
        return [line for step in steps for line in self._lines(step)]

    def copied(self, function: Callable[..., Any]) -> str:
        """Take in one of our own functions, and give its name."""
        self.functions[function] = inspect.getsource(function).rstrip()
        return function.__name__

    def constant(self, name: str, values: Any) -> str:
        name += self._suffix(name)
        self.constants.append(f"{name} = {_literal(values)}")
        return name

    def _suffix(self, name: str) -> str:
        self._uses[name] += 1
        return f"_{self._uses[name]}" if self._uses[name] > 1 else ""

    def _product(self, affine: AffineMap, of: str) -> str:
        weight, bias = self.constant("WEIGHT", affine.weight), self.constant("BIAS", affine.bias)
        return f"{of} @ {weight}.T + {bias}"

    @singledispatchmethod
    def _lines(self, step: object) -> list[str]:
        raise InputError(f"A map that holds a {type(step).__name__} cannot be exported.")

    @_lines.register
    def _(self, step: ChannelMap) -> list[str]:
        n = self._suffix("CHANNELS")
        rows = zip(step.index.tolist(), step.scale.tolist(), step.offset.tolist(), strict=True)
        comments = row_comments(step, self._undo)
        self.constants += [
            "# For each channel that comes out: the one that goes in, a scale and an offset.",
            f"CHANNELS{n} = [",
            *(f"    {row},  # {comment}" for row, comment in zip(rows, comments, strict=True)),
            "]",
            f"INDEX{n}, SCALE{n}, OFFSET{n} = map(np.array, zip(*CHANNELS{n}))",
        ]
        return [f"x = x[..., INDEX{n}] * SCALE{n} + OFFSET{n}"]

    @_lines.register
    def _(self, step: AffineMap) -> list[str]:
        return [f"x = {self._product(step, 'x')}"]

    @_lines.register
    def _(self, step: NeuralMap) -> list[str]:
        *hidden, last = step.layers
        return [
            f"skip = {self._product(step.skip, 'x')}",
            *(f"x = np.tanh({self._product(layer, 'x')})" for layer in hidden),
            f"x = skip + {self._product(last, 'x')}",
        ]

    @_lines.register
    def _(self, step: FrameMap) -> list[str]:
        plan = self.constant("PLAN", step.plan)
        call = f"{self.copied(restore)}(x.reshape(-1, x.shape[-1]), {plan})"
        return [f"x = {call}.reshape(*x.shape[:-1], -1)"]

    @_lines.register
    def _(self, step: FieldMaps) -> list[str]:
        lines = ["whole, parts = x, []"]
        for start, stop, frames in step.parts:
            own = self._lines(frames) if frames else []
            lines += [f"x = whole[..., {start}:{stop}]", *own, "parts.append(x)"]
        return [*lines, "x = np.concatenate(parts, axis=-1)"]

    @_lines.register
    def _(self, step: Wrap) -> list[str]:
        at, low = self.constant("WRAPPED", step.channels), self.constant("WRAP_LOW", step.low)
        period = self.constant("PERIOD", step.period)
        return ["x = x.copy()", f"x[..., {at}] = (x[..., {at}] - {low}) % {period} + {low}"]

    @_lines.register
    def _(self, step: Clip) -> list[str]:
        return [f"x = x.clip({self.constant('LOW', step.low)}, {self.constant('HIGH', step.high)})"]

    @_lines.register
    def _(self, step: ActionMap) -> list[str]:
        index = self.constant("ACTION_INDEX", step.index)
        if step.sign is None:
            return [f"x = {index}[x - {step.start}]"]
        scale = self.constant("ACTION_SCALE", step.sign)
        return [f"x = x[..., {index}] * {scale} + {self.constant('ACTION_OFFSET', step.offset)}"]

    @_lines.register
    def _(self, step: Tap) -> list[str]:
        return [f"x = {self.copied(tap)}(x, memory, **{self.constant('TAP', vars(step))})"]


def _literal(values: Any) -> str:
    if isinstance(values, dict):
        entries = (f"    {name!r}: {_literal(own)},\n" for name, own in values.items())
        return f"{{\n{''.join(entries)}}}"
    if isinstance(values, list):
        return f"[{', '.join(map(_literal, values))}]"
    if not isinstance(values, np.ndarray):
        return repr(values)
    is_matrix = values.ndim == 2 and values.dtype == np.float64
    text = (
        "[\n" + "".join(f"    {row},\n" for row in values.tolist()) + "]"
        if is_matrix
        else str(values.tolist())
    )
    dtype = "" if values.dtype == np.float64 else f", {values.dtype.name!r}"
    return f"np.array({text.replace('inf', 'np.inf')}{dtype})"
