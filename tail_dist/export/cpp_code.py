"""A map for vectors as one C++ header. undo.hpp.in holds the parts that every map shares."""

from collections.abc import Iterable, Sequence
from functools import singledispatchmethod
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from tail_dist.episodes import ActionSpec
from tail_dist.errors import InputError
from tail_dist.export.labels import row_comments
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, Clip, NeuralMap, UndoMap, Wrap
from tail_dist.maps.program import Step, Tap

ACTION = "void action(const float* in, float* out)"
NO_ACTIONS = [
    "// Send actions as they are. This map does not know how many there are, so it cannot copy",
    "// them unless it is exported with --source.",
    f"{ACTION} = delete;",
]


def cpp_code(undo: UndoMap, actions: ActionSpec | None = None) -> str:
    """Defines `tail_dist::Undo`. A map that leaves actions alone needs `actions` to copy them."""
    program, steps = undo.program, _CppSteps(undo)
    observing = steps.through(program.observing, undo.target.size)
    actions = undo.action_space if undo.takes_actions else actions
    size, acting = 0, NO_ACTIONS
    if actions is not None:
        size = 1 if actions.is_discrete else actions.size
        lines = steps.through(program.acting, size)
        if program.noting is not None:
            kept = [f"float chosen[{size}];", f"std::copy_n(in, {size}, chosen);"]
            lines = [*kept, *lines, *steps.noting(program.noting, actions)]
        acting = [f"{ACTION} {{", *(f"  {line}" for line in lines), "}"]
    template = files("tail_dist.export").joinpath("undo.hpp.in").read_text(encoding="utf-8")
    return Template(template).substitute(
        tables="\n".join(steps.tables),
        observing="\n".join(f"    {line}" for line in observing),
        acting="\n".join(f"  {line}" for line in acting),
        target_size=undo.target.size,
        source_size=undo.source.size,
        action_size=size,
        memory_size=max(program.size, 1),
        width=steps.widest,
    )


class _CppSteps:
    """Each step as statements. They read one of two buffers, and most write the other."""

    def __init__(self, undo: UndoMap) -> None:
        self.tables: list[str] = []
        self.widest = self._width = 0
        self._undo, self._x, self._spare = undo, "x_[0]", "x_[1]"

    def through(self, steps: Sequence[Step], width: int) -> list[str]:
        """The statements that take `in` to `out`."""
        lines = [f"std::copy_n(in, {width}, {self._next(width)});"]
        lines += [line for step in steps for line in self._lines(step)]
        return [*lines, self._each(f"out[i] = static_cast<float>({self._x}[i])")]

    def noting(self, tap: Tap, actions: ActionSpec) -> list[str]:
        feature = (
            f"chosen[0] - ({actions.start}) == static_cast<float>(i)"
            if actions.is_discrete
            else "chosen[i]"
        )
        features = self._next(actions.size)
        return [self._each(f"{features}[i] = {feature}"), *self._lines(tap)]

    def _next(self, width: int) -> str:
        """The other buffer, which from now on holds x."""
        self._x, self._spare = self._spare, self._x
        self._width, self.widest = width, max(self.widest, width)
        return self._x

    def _each(self, statement: str) -> str:
        return f"for (std::size_t i = 0; i < {self._width}; ++i) {statement};"

    def _table(
        self, kind: str, rows: Iterable[Iterable[Any]], comments: Sequence[str] = (), axis: str = ""
    ) -> str:
        name = f"table_{len(self.tables) + 1}"
        lines = [f"  {{{', '.join(map(_number, row))}}}," for row in rows]
        if comments:
            lines = [f"{line}  // {comment}" for line, comment in zip(lines, comments, strict=True)]
        self.tables.append(
            "\n".join([f"inline constexpr {kind} {name}[]{axis} = {{", *lines, "};"])
        )
        return f"detail::{name}"

    def _channels(self, step: ChannelMap, comments: Sequence[str] = ()) -> list[str]:
        table = self._table(
            "Channel", zip(step.index, step.scale, step.offset, strict=True), comments
        )
        return [f"detail::channels({table}, {self._x}, {self._next(step.outputs)});"]

    def _weights(self, step: AffineMap) -> str:
        return self._table("double", [*step.weight.T, step.bias], axis=f"[{step.outputs}]")

    @singledispatchmethod
    def _lines(self, step: object) -> list[str]:
        raise InputError(f"A map that holds a {type(step).__name__} cannot be written as C++.")

    @_lines.register
    def _(self, step: ChannelMap) -> list[str]:
        return self._channels(step, row_comments(step, self._undo))

    @_lines.register
    def _(self, step: AffineMap) -> list[str]:
        return [f"detail::affine({self._weights(step)}, {self._x}, {self._next(step.outputs)});"]

    @_lines.register
    def _(self, step: NeuralMap) -> list[str]:
        lines = [
            f"double skip[{step.outputs}];",
            f"detail::affine({self._weights(step.skip)}, {self._x}, skip);",
        ]
        for layer in step.layers[:-1]:
            lines += self._lines(layer)
            lines.append(self._each(f"{self._x}[i] = std::tanh({self._x}[i])"))
        lines += self._lines(step.layers[-1])
        lines.append(self._each(f"{self._x}[i] += skip[i]"))
        return ["{", *(f"  {line}" for line in lines), "}"]

    @_lines.register
    def _(self, step: Wrap) -> list[str]:
        rows = list(zip(step.channels, step.low, step.period, strict=True))
        return [f"detail::wrap({self._table('Angle', rows)}, {self._x});"] if rows else []

    @_lines.register
    def _(self, step: Clip) -> list[str]:
        table = self._table("Bounds", zip(step.low, step.high, strict=True))
        return [f"detail::clip({table}, {self._x});"]

    @_lines.register
    def _(self, step: ActionMap) -> list[str]:
        if step.sign is not None and step.offset is not None:
            return self._channels(ChannelMap(step.index, step.sign, step.offset, step.outputs))
        table, x = self._table("double", [step.index], axis=f"[{step.outputs}]"), f"{self._x}[0]"
        position = f"std::clamp(std::lround({x}) - ({step.start}), 0L, {step.outputs - 1}L)"
        return [f"{x} = {table}[0][{position}];"]

    @_lines.register
    def _(self, step: Tap) -> list[str]:
        table = self._table("Pick", zip(step.index, step.first, strict=True))
        reads = f"{table}, {step.flag}, {self._width}, {self._x}, memory_"
        picked = self._next(len(step.index))
        self._width, stored = step.outputs, step.stop - step.start
        return [
            f"detail::tap({reads}, {picked});",
            *[f"std::copy_n({picked} + {step.outputs}, {stored}, memory_ + {step.start});"]
            * bool(stored),
        ]


def _number(value: Any) -> str:
    return repr(np.asarray(value).item()).replace("inf", "HUGE_VAL")
