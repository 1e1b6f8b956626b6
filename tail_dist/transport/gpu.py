"""Launches the Triton kernels. Steps, costs and gradients stay on their device."""

from collections.abc import Iterator

import numpy as np
import torch
import triton

from tail_dist.transport import triton_kernel
from tail_dist.transport.precision import suits_float32
from tail_dist.transport.schedule import Tasks, chosen_pairs, every_pair, longest_first
from tail_dist.transport.trajectories import Trajectories

LANES = triton_kernel.LANES.value
ROWS = triton_kernel.ROWS.value
COLUMNS = triton_kernel.COLUMNS.value
SCRATCH_BYTES = 512 * 2**20  # Tasks are launched in batches that fit in this.
MOST_CHANNELS_AT_ONCE = 32


def align(x: Trajectories, y: Trajectories, band: int | None) -> torch.Tensor:
    """The (N, M) costs."""
    pairs = _Pairs(x, y, band)
    costs = pairs.x.new_empty(len(x), len(y))
    with torch.cuda.device_of(costs):
        for batch in pairs.batches(every_pair(len(x), y.lengths, LANES), extra_bytes=0):
            pairs.fill_tables(batch, costs, tracing=False)
    return costs


def gradients(
    x: Trajectories,
    y: Trajectories,
    band: int | None,
    weights: torch.Tensor,
    wanted: tuple[bool, bool],
) -> list[torch.Tensor | None]:
    """The gradients of `(weights * align(x, y)).sum()` by the wanted sides' steps."""
    pairs = _Pairs(x, y, band)
    results = [
        torch.zeros_like(steps) if want else None
        for steps, want in zip((pairs.x, pairs.y), wanted, strict=True)
    ]
    tasks = chosen_pairs((weights != 0).numpy(force=True), y.lengths, LANES)
    weights = weights.to(pairs.x.dtype).contiguous()
    words = pairs.strips * pairs.width * LANES
    with torch.cuda.device_of(weights):
        for batch in pairs.batches(tasks, extra_bytes=words * torch.int32.itemsize):
            count = len(batch[0])
            turns = weights.new_empty(count * words, dtype=torch.int32)
            pairs.fill_tables(batch, turns, tracing=True)
            triton_kernel.follow_paths[(count,)](
                *batch,
                pairs.x,
                pairs.x_starts,
                pairs.y,
                pairs.y_starts,
                turns,
                weights,
                *results,
                len(y),
                pairs.width,
                pairs.strips,
                DIM=pairs.dim,
                BLOCK=min(triton.next_power_of_2(pairs.dim), MOST_CHANNELS_AT_ONCE),
                enable_fp_fusion=True,
            )
            del turns  # Or the next batch's would be allocated beside it.
    return results


class _Pairs:
    """Both sides, laid out as the kernels read them."""

    def __init__(self, x: Trajectories, y: Trajectories, band: int | None) -> None:
        self.device, self.dim = x.steps.device, x.steps.shape[1]
        height, width = int(x.lengths.max()), int(y.lengths.max())
        self.strips, self.width = triton.cdiv(height, ROWS), triton.cdiv(width, COLUMNS) * COLUMNS
        self.band = None if band is None or band >= max(height, width) else int(band)

        dtype = torch.promote_types(x.steps.dtype, y.steps.dtype)
        magnitude = torch.maximum(x.steps.abs().max(), y.steps.abs().max()).item()
        if not suits_float32(max(height, width), magnitude):
            dtype = torch.float64
        self.x, self.y = (side.steps.detach().to(dtype).contiguous() for side in (x, y))
        self.x_starts, self.y_starts = self._upload(x.starts), self._upload(y.starts)
        self.padded_x = torch.cat([self.x.new_zeros(ROWS, self.dim), self.x])

        # In the order of the groups, so that a warp reads its ys from adjacent addresses.
        self.y_slots = self._upload(np.argsort(longest_first(y.lengths)))
        position = torch.arange(len(self.y), device=self.device)
        owner = torch.bucketize(position, self.y_starts, right=True) - 1
        slot, step = self.y_slots[owner], position - self.y_starts[owner]
        self.packed = self.y.new_zeros(triton.cdiv(len(y), LANES), self.width, self.dim, LANES)
        self.packed[slot // LANES, step, :, slot % LANES] = self.y

    def batches(self, tasks: Tasks, extra_bytes: int) -> Iterator[tuple[torch.Tensor, ...]]:
        """The kernels' first three arguments, for as many tasks at a time as have room."""
        size = max(1, SCRATCH_BYTES // (self.width * LANES * self.x.itemsize + extra_bytes))
        x, group, members = map(self._upload, (tasks.x, tasks.group, tasks.members))
        for start in range(0, len(tasks), size):
            yield x[start : start + size], group[start : start + size], members

    def fill_tables(
        self, batch: tuple[torch.Tensor, ...], output: torch.Tensor, tracing: bool
    ) -> None:
        count = len(batch[0])
        triton_kernel.fill_tables[(count,)](
            *batch,
            self.padded_x,
            self.x_starts,
            self.packed,
            self.y_slots,
            self.y_starts,
            self.x.new_empty(count, self.width, LANES),
            output,
            len(self.y_slots),
            self.width,
            self.strips,
            self.band or 0,
            DIM=self.dim,
            BANDED=self.band is not None,
            TRACING=tracing,
            num_warps=1,
            enable_fp_fusion=True,
        )

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)
