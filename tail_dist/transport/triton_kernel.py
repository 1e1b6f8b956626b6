"""The GPU kernels: one program is one warp, with one pair in each of its threads.

As on the CPU, a program aligns one x with a group of ys. Each thread keeps a tile of
ROWS × COLUMNS cells in registers, as tuples that unroll when the kernel is compiled, so it
loads ROWS + COLUMNS values of a channel for ROWS × COLUMNS differences. Threads share nothing.

Strips are counted back from a series' last step, so the first strip may begin above the table.
Its spare rows are infinitely far from everything.
"""

# Tuples grow as loops unroll, and Triton would read an annotation on one as a constant.
# mypy: disable-error-code="assignment, misc, has-type, var-annotated"

import triton
import triton.language as tl

LANES = tl.constexpr(32)
ROWS = tl.constexpr(16)  # Two bits of an int32 for each, in `turns`.
COLUMNS = tl.constexpr(4)
INFINITY = tl.constexpr(float("inf"))
DIAGONAL, UP, LEFT = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit(do_not_specialize=["task_x", "task_group", "y_count", "width", "strips", "band"])
def fill_tables(
    task_x: tl.tensor,  # (tasks,)
    task_group: tl.tensor,  # (tasks,)
    members: tl.tensor,  # (groups, LANES)
    x: tl.tensor,  # (ROWS + total length, DIM), after ROWS steps of padding
    x_starts: tl.tensor,  # (N + 1,)
    packed: tl.tensor,  # (blocks, width, DIM, LANES), the ys
    y_slots: tl.tensor,  # (M,) each y's place in `packed`, as block * LANES + lane
    y_starts: tl.tensor,  # (M + 1,)
    rows: tl.tensor,  # (tasks, width, LANES), scratch space
    output: tl.tensor,  # (N, M) costs, or if TRACING (tasks, strips, width, LANES) turns
    y_count: int,
    width: int,
    strips: int,
    band: int,
    DIM: tl.constexpr,
    BANDED: tl.constexpr,
    TRACING: tl.constexpr,
) -> None:
    task, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    index, member, active, height, length = _read_task(
        task_x, task_group, members, x_starts, y_starts
    )
    x += (tl.load(x_starts + index) + ROWS) * DIM
    slot = tl.load(y_slots + member)
    y = packed + slot // LANES * width * (DIM * LANES) + slot % LANES
    row = rows + task * width * LANES + lane  # The row above the strip.
    infinity = tl.full([LANES], INFINITY, packed.dtype.element_ty)
    longest = tl.max(length)
    for column in range(tl.cdiv(longest, COLUMNS) * COLUMNS):
        tl.store(row + column * LANES, infinity)
    ahead = band + tl.maximum(length - height, 0)
    behind = band + tl.maximum(height - length, 0)

    for strip in range(tl.cdiv(height, ROWS)):
        tl.debug_barrier()
        top = strip * ROWS - _spare_rows(height)
        first, stop = 0, longest
        if BANDED:
            first = tl.maximum(top - tl.max(behind), 0) // COLUMNS * COLUMNS
            stop = tl.minimum(top + ROWS + tl.max(ahead), longest)
        corner = tl.where(first > 0, tl.load(row + tl.maximum(first - 1, 0) * LANES), infinity)
        # The previous column, from the row above the strip down. Paths start at cell (-1, -1).
        previous = (tl.where(top == 0, 0.0, corner),)
        for offset in tl.static_range(ROWS):
            previous += (tl.where(top + offset == -1, 0.0, infinity),)

        for start in range(first, stop, COLUMNS):
            above = ()  # Asked for first, so that it arrives while the distances are summed.
            for across in tl.static_range(COLUMNS):
                above += (tl.load(row + (start + across) * LANES),)
            squares = _squared_distances(x + top * DIM, y + start * (DIM * LANES), top, DIM)
            for across in tl.static_range(COLUMNS):
                column = start + across
                cells, turns = (above[across],), tl.zeros([LANES], tl.int32)
                for down in tl.static_range(ROWS):
                    diagonal, left, up = previous[down], previous[down + 1], cells[down]
                    best = tl.minimum(tl.minimum(diagonal, left), up)
                    cell = best + tl.sqrt(squares[down * COLUMNS + across])
                    if BANDED:
                        lead = column - (top + down)
                        cell = tl.where((lead <= ahead) & (-lead <= behind), cell, infinity)
                    if TRACING:
                        turn = tl.where(diagonal == best, DIAGONAL, tl.where(up == best, UP, LEFT))
                        turns |= turn << (2 * down)
                    cells += (cell,)
                previous = cells
                tl.store(row + column * LANES, cells[ROWS])
                if TRACING:
                    place = ((task * strips + strip) * width + column) * LANES
                    tl.store(output + place + lane, turns)

    if not TRACING:
        tl.debug_barrier()
        cost = tl.load(row + (length - 1) * LANES)
        tl.store(output + index * y_count + member, cost, mask=active)


@triton.jit(do_not_specialize=["task_x", "task_group", "y_count", "width", "strips"])
def follow_paths(
    task_x: tl.tensor,
    task_group: tl.tensor,
    members: tl.tensor,
    x: tl.tensor,  # (total length, DIM)
    x_starts: tl.tensor,
    y: tl.tensor,  # (total length, DIM)
    y_starts: tl.tensor,
    turns: tl.tensor,  # as `fill_tables` left them
    weights: tl.tensor,  # (N, M)
    x_gradient: tl.tensor,  # like x, or None where it is not wanted
    y_gradient: tl.tensor,  # like y, or None
    y_count: int,
    width: int,
    strips: int,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,  # The channels handled at once, a power of two.
) -> None:
    """Walks each best path backwards, adding the gradient of each distance on it."""
    task, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    index, member, active, height, length = _read_task(
        task_x, task_group, members, x_starts, y_starts
    )
    x_start, y_start = tl.load(x_starts + index), tl.load(y_starts + member)
    weight = tl.load(weights + index * y_count + member)
    i, j = tl.full([LANES], -1, tl.int32) + height, length - 1
    while tl.max(active.to(tl.int32)) > 0:
        at_x, at_y = ((x_start + i) * DIM)[:, None], ((y_start + j) * DIM)[:, None]
        squared = tl.zeros([LANES], x.dtype.element_ty)
        for start in range(0, DIM, BLOCK):
            difference = _difference(x + at_x, y + at_y, active, start, DIM, BLOCK)[0]
            squared += tl.sum(difference * difference, axis=1)
        # Where two steps meet, the difference is zero and so is the gradient.
        factor = weight / tl.sqrt(tl.where(squared > 0, squared, 1.0))
        for start in range(0, DIM, BLOCK):
            difference, channel, inside = _difference(x + at_x, y + at_y, active, start, DIM, BLOCK)
            pull = factor[:, None] * difference
            if x_gradient is not None:
                tl.atomic_add(x_gradient + at_x + channel, pull, mask=inside, sem="relaxed")
            if y_gradient is not None:
                tl.atomic_add(y_gradient + at_y + channel, -pull, mask=inside, sem="relaxed")

        row = i + _spare_rows(height)
        place = ((task * strips + row // ROWS) * width + j) * LANES
        turn = (tl.load(turns + place + lane, mask=active, other=0) >> (2 * (row % ROWS))) & 3
        i -= (active & (turn != LEFT)).to(tl.int32)
        j -= (active & (turn != UP)).to(tl.int32)
        active &= (i >= 0) & (j >= 0)


@triton.jit
def _read_task(
    task_x: tl.tensor,
    task_group: tl.tensor,
    members: tl.tensor,
    x_starts: tl.tensor,
    y_starts: tl.tensor,
) -> tuple:
    """This program's x, its ys, which lanes are in use, and the lengths of the x and the ys."""
    index = tl.load(task_x + tl.program_id(0))
    group = members + tl.load(task_group + tl.program_id(0)) * LANES
    member = tl.load(group + tl.arange(0, LANES))
    active = member >= 0
    member = tl.where(active, member, tl.load(group))  # Idle lanes shadow the first.
    height = tl.load(x_starts + index + 1) - tl.load(x_starts + index)
    length = tl.load(y_starts + member + 1) - tl.load(y_starts + member)
    return index, member, active, height.to(tl.int32), length.to(tl.int32)


@triton.jit
def _spare_rows(height: tl.tensor) -> tl.tensor:
    return tl.cdiv(height, ROWS) * ROWS - height


@triton.jit
def _squared_distances(x: tl.tensor, y: tl.tensor, top: tl.tensor, DIM: tl.constexpr) -> tuple:
    """One tile, row by row."""
    zero = tl.zeros([LANES], y.dtype.element_ty)
    sums = ()
    for down in tl.static_range(ROWS):
        initial = tl.where(top + down < 0, INFINITY, zero)
        for _ in tl.static_range(COLUMNS):
            sums += (initial,)
    for channel in range(DIM):
        ys = ()
        for across in tl.static_range(COLUMNS):
            ys += (tl.load(y + channel * LANES + across * DIM * LANES),)
        updated = ()
        for down in tl.static_range(ROWS):
            value = tl.load(x + channel + down * DIM)
            for across in tl.static_range(COLUMNS):
                difference = ys[across] - value
                updated += (tl.fma(difference, difference, sums[down * COLUMNS + across]),)
        sums = updated
    return sums


@triton.jit
def _difference(
    x: tl.tensor,
    y: tl.tensor,
    active: tl.tensor,
    start: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple:
    """x - y over one block of channels, with those channels and the mask of the real ones."""
    channel = start + tl.arange(0, BLOCK)[None, :]
    inside = active[:, None] & (channel < DIM)
    difference = tl.load(x + channel, inside, 0.0) - tl.load(y + channel, inside, 0.0)
    return difference, channel, inside
