"""The CPU kernel: one x against `LANES` ys at once, one pair in each vector lane.

The table is filled in strips of several rows. A strip's cells stay in registers as it moves
along the columns, so each value of y is loaded once for all its rows. numba's auto-vectoriser
does not find this, so the table is written in LLVM's vector types, which LLVM lowers to whatever
the machine has (AVX-512, AVX2, SSE2 or NEON).

All compiled code lives in this one file, because numba renews its cache only when the file of
the cached function changes.
"""

import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable

LANES = 16  # One bit of a uint16 for each, in `turns`.
# Nothing here allocates, and threads would contend for the reference counts of shared arrays.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


@functools.cache
def compiled(function: Callable[..., None], variant: str) -> Callable[..., None]:
    """`function`, compiled on its first call and kept on disk. A variant has one signature."""
    # Processes that add different signatures to one cache entry at once can get each other's
    # code, so each variant has an entry of its own.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{variant}"
    jit = functools.partial(numba.njit, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
    try:
        return jit(cache=True)(named)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return jit()(named)


def fill_costs(
    task_x: np.ndarray,
    task_group: np.ndarray,
    members: np.ndarray,
    x: np.ndarray,
    x_starts: np.ndarray,
    y: np.ndarray,
    y_starts: np.ndarray,
    band: int | None,
    packed: np.ndarray,
    lengths: np.ndarray,
    row: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Writes the tasks' entries of `costs`. `packed`, `lengths` and `row` are scratch space."""
    for task in range(len(task_x)):
        index, group = task_x[task], task_group[task]
        if task == 0 or group != task_group[task - 1]:
            _pack(y, y_starts, members[group], packed, lengths)
        series = x[x_starts[index] : x_starts[index + 1]]
        _fill_table(series, packed, lengths, band, row, None, False)
        for lane in range(LANES):
            if members[group, lane] >= 0:
                costs[index, members[group, lane]] = row[lengths[lane], lane]


def add_gradient(
    task_x: np.ndarray,
    task_group: np.ndarray,
    members: np.ndarray,
    x: np.ndarray,
    x_starts: np.ndarray,
    y: np.ndarray,
    y_starts: np.ndarray,
    band: int | None,
    packed: np.ndarray,
    lengths: np.ndarray,
    row: np.ndarray,
    turns: np.ndarray,
    mirrored: bool,
    weights: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Adds the gradient by `x` of the tasks' weighted costs, walking each best path backwards.

    Between equal paths the diagonal wins, then a step back in x, as in tslearn. `mirrored` says
    that x and y have changed places, so that both sides' gradients follow the same path.
    """
    for task in range(len(task_x)):
        index, group = task_x[task], task_group[task]
        _pack(y, y_starts, members[group], packed, lengths)
        series = x[x_starts[index] : x_starts[index + 1]]
        _fill_table(series, packed, lengths, band, row, turns, mirrored)
        for lane in range(LANES):
            member = members[group, lane]
            if member < 0:
                break
            i, j = len(series) - 1, lengths[lane] - 1
            while i >= 0 and j >= 0:
                at_x, at_y = x_starts[index] + i, y_starts[member] + j
                _pull(x[at_x], y[at_y], weights[index, member], gradient[at_x])
                cell = 2 * (i * lengths[0] + j)
                diagonal, preferred = (turns[cell] >> lane) & 1, (turns[cell + 1] >> lane) & 1
                upward = preferred ^ mirrored
                i -= diagonal | upward
                j -= diagonal | (1 - upward)


@register_jitable(**OPTIONS)
def _pack(
    y: np.ndarray, starts: np.ndarray, members: np.ndarray, packed: np.ndarray, lengths: np.ndarray
) -> None:
    """Interleaves a group's series as (step, channel, lane).

    What lies beyond a series' end is left over from earlier groups, and no result depends on it.
    """
    for lane in range(LANES):
        member = members[lane]
        if member < 0:
            lengths[lane] = lengths[lane - 1]
            continue
        series = y[starts[member] : starts[member + 1]]
        lengths[lane] = len(series)
        for step in range(len(series)):
            for channel in range(series.shape[1]):
                packed[step, channel, lane] = series[step, channel]


@register_jitable(fastmath={"reassoc", "contract"}, **OPTIONS)
def _pull(x: np.ndarray, y: np.ndarray, weight: float, gradient: np.ndarray) -> None:
    """Adds the gradient of `weight * |x - y|` by x, which is taken as zero where they meet."""
    squared = 0.0
    for channel in range(len(x)):
        difference = x[channel] - y[channel]
        squared += difference * difference
    if squared > 0:
        factor = weight / math.sqrt(squared)
        for channel in range(len(x)):
            gradient[channel] += factor * (x[channel] - y[channel])


def _type_fill_table(
    _typing: Any, x: Any, packed: Any, lengths: Any, band: Any, row: Any, turns: Any, mirrored: Any
) -> Any:
    """Leaves the table's last row in `row[1:]` and, if asked, every cell's choice in `turns`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        _TableWriter(context, builder, signature.args, arguments).write()
        return context.get_dummy_value()

    return types.void(x, packed, lengths, band, row, turns, types.boolean), generate


_fill_table: Callable[..., None] = intrinsic(_type_fill_table)


class _TableWriter:
    """Writes the instructions of `_fill_table`. Python loops here are unrolled in the result."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kinds: Any, arguments: Any) -> None:
        def array(position: int) -> Any:
            return context.make_array(kinds[position])(context, builder, arguments[position])

        self.builder = builder
        self.index = context.get_value_type(types.intp)
        self.bits = kinds[0].dtype.bitwidth
        self.vector = ir.VectorType(context.get_value_type(kinds[0].dtype), LANES)
        self.infinity = ir.Constant(self.vector, [math.inf] * LANES)
        self.zero = ir.Constant(self.vector, [0.0] * LANES)

        self.x = array(0).data
        self.height, self.dim = cgutils.unpack_tuple(builder, array(0).shape)
        self.packed = builder.bitcast(array(1).data, self.vector.as_pointer())
        self.lengths = array(2).data
        self.width = builder.sext(builder.load(self.lengths), self.index)
        self.band = None if kinds[3] == types.none else arguments[3]
        self.row = builder.bitcast(array(4).data, self.vector.as_pointer())
        self.turns = None if kinds[5] == types.none else array(5).data
        self.mirrored = arguments[6]

        # The tallest strip whose sums fit in the registers.
        has_avx512 = "+avx512f" in context.codegen().magic_tuple()[2]
        self.tallest = (256 if has_avx512 else 128) // self.bits

    def write(self) -> None:
        """row[j + 1] holds the cell of column j in the row above the strip; row[0] is the edge."""
        build = self.builder
        with cgutils.for_range(build, self.width) as column:
            build.store(self.infinity, self._at(self.row, column.index, 1))
        build.store(self.zero, self.row)
        if self.band is not None:
            self._measure_band()
        top, rows = self.index(0), self.tallest
        while rows:
            strips = build.udiv(build.sub(self.height, top), self.index(rows))
            with cgutils.for_range(build, strips) as strip:
                self._strip(build.add(top, build.mul(strip.index, self.index(rows))), rows)
            top = build.add(top, build.mul(strips, self.index(rows)))
            rows //= 2

    def _strip(self, top: ir.Value, rows: int) -> None:
        build = self.builder
        first, stop = self.index(0), self.width
        if self.band is not None:
            first = self._larger(first, build.sub(top, self.most_behind))
            reach = build.add(build.add(top, self.index(rows)), self.most_ahead)
            stop = build.select(build.icmp_signed("<", reach, stop), reach, stop)
        # The previous column: the cell above the strip, then one cell for each of its rows.
        previous = [self._variable(build.load(self._at(self.row, first)))]
        previous += [self._variable(self.infinity) for _ in range(rows)]
        with cgutils.for_range(build, stop, start=first) as loop:
            column = loop.index
            distances = self._distances(top, rows, column)
            before = [build.load(variable) for variable in previous]
            cells = [build.load(self._at(self.row, column, 1))]
            for offset, distance in enumerate(distances):
                diagonal, left, up = before[offset], before[offset + 1], cells[-1]
                best = self._smaller(self._smaller(diagonal, left), up)
                cells.append(build.fadd(best, distance))
                if self.turns is not None:
                    preferred = build.select(self.mirrored, left, up)
                    self._record(
                        build.add(top, self.index(offset)), column, best, diagonal, preferred
                    )
            for variable, cell in zip(previous, cells, strict=True):
                build.store(cell, variable)
            build.store(cells[-1], self._at(self.row, column, 1))
        build.store(self.infinity, self.row)

    def _distances(self, top: ir.Value, rows: int, column: ir.Value) -> list[ir.Value]:
        """From each of the strip's steps of x to one step of every y; infinite outside the band."""
        build = self.builder
        steps = [build.add(top, self.index(offset)) for offset in range(rows)]
        sums = [self._variable(self._penalty(step, column)) for step in steps]
        xs = [self._at(self.x, build.mul(step, self.dim)) for step in steps]
        ys = self._at(self.packed, build.mul(column, self.dim))
        with cgutils.for_range(build, self.dim) as channel:
            y = build.load(self._at(ys, channel.index))
            for x, total in zip(xs, sums, strict=True):
                difference = build.fsub(y, self._spread(build.load(self._at(x, channel.index))))
                build.store(self._call("fmuladd", difference, difference, build.load(total)), total)
        return [self._call("sqrt", build.load(total)) for total in sums]

    def _measure_band(self) -> None:
        """How far j may lag or lead i: the radius, widened by the difference in length."""
        build, int32 = self.builder, ir.IntType(32)
        lengths = build.bitcast(self.lengths, ir.VectorType(int32, LANES).as_pointer())
        height, band = (self._spread(build.trunc(one, int32)) for one in (self.height, self.band))
        longer_by = build.sub(build.load(lengths), height)
        self.ahead = self._larger(band, build.add(band, longer_by))
        self.behind = self._larger(band, build.sub(band, longer_by))
        self.most_ahead = build.sext(build.extract_element(self.ahead, int32(0)), self.index)
        shortest = int32(LANES - 1)
        self.most_behind = build.sext(build.extract_element(self.behind, shortest), self.index)

    def _penalty(self, step: ir.Value, column: ir.Value) -> ir.Value:
        if self.band is None:
            return self.zero
        build = self.builder
        lead = self._spread(build.trunc(build.sub(column, step), ir.IntType(32)))
        not_too_early = build.icmp_signed("<=", lead, self.ahead)
        not_too_late = build.icmp_signed("<=", build.sub(lead.type(None), self.behind), lead)
        return build.select(build.and_(not_too_early, not_too_late), self.zero, self.infinity)

    def _record(self, step: ir.Value, column: ir.Value, best: ir.Value, *options: ir.Value) -> None:
        """Stores, for each option, one bit a lane: whether it is the best."""
        build = self.builder
        cell = build.mul(build.add(build.mul(step, self.width), column), self.index(len(options)))
        for offset, option in enumerate(options):
            taken = build.bitcast(build.fcmp_ordered("==", option, best), ir.IntType(LANES))
            build.store(taken, self._at(self.turns, cell, offset))

    def _at(self, pointer: ir.Value, position: ir.Value, offset: int = 0) -> ir.Value:
        return self.builder.gep(pointer, [self.builder.add(position, self.index(offset))])

    def _variable(self, value: ir.Value) -> ir.Value:
        variable = cgutils.alloca_once(self.builder, value.type)
        self.builder.store(value, variable)
        return variable

    def _spread(self, scalar: ir.Value) -> ir.Value:
        blank, int32 = ir.VectorType(scalar.type, LANES)(None), ir.IntType(32)
        first = self.builder.insert_element(blank, scalar, int32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(int32, LANES)(None))

    def _smaller(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered("<", one, other), one, other)

    def _larger(self, one: ir.Value, other: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed(">", one, other), one, other)

    def _call(self, name: str, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(self.vector, [self.vector] * len(arguments))
        full_name = f"llvm.{name}.v{LANES}f{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, full_name)
        return self.builder.call(function, arguments)
