"""Differentiable costs between trajectories: our DTW, tslearn's DTW and tslearn's soft-DTW."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from tail_dist.errors import InputError
from tail_dist.transport import dtw
from tail_dist.transport.arguments import check_cost
from tail_dist.transport.series import check_shapes
from tail_dist.transport.trajectories import Trajectories

Array = np.ndarray | torch.Tensor


class Cost(ABC):
    """A cost between two trajectories, taken for every pair of two lists."""

    def __call__(self, xs: Sequence[torch.Tensor], ys: Sequence[torch.Tensor]) -> torch.Tensor:
        """Two lists of (length, dim) tensors -> (len(xs), len(ys)) costs on their device.

        The backward pass aligns only the pairs whose upstream gradient is not zero.
        """
        check_shapes([x.shape for x in xs], [y.shape for y in ys])
        devices = {one.device for one in (*xs, *ys)}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise InputError(f"The trajectories must be on one device, but they are on {names}.")
        if not len(xs) or not len(ys):
            return torch.zeros(len(xs), len(ys), device=next(iter(devices), None))
        x, y = Trajectories.join(xs, "xs"), Trajectories.join(ys, "ys")
        return _CostMatrix.apply(x.steps, y.steps, x.starts, y.starts, self)

    @abstractmethod
    def matrix(self, x: Trajectories, y: Trajectories) -> Array:
        """The (N, M) costs."""

    @abstractmethod
    def gradients(
        self, x: Trajectories, y: Trajectories, weights: torch.Tensor, wanted: tuple[bool, bool]
    ) -> Sequence[Array | None]:
        """The gradients of `(weights * matrix).sum()` by `x.steps` and `y.steps`, where wanted."""


def make_cost(name: str = "dtw", band: int | None = None, gamma: float = 1.0) -> Cost:
    """The cost of that name. `band` is DTW's Sakoe-Chiba radius, `gamma` soft-DTW's smoothing."""
    check_cost(name, band, gamma)
    if name == "soft-dtw":
        return SoftDtw(gamma)
    return Dtw(band) if name == "dtw" else TslearnDtw(band)


@dataclass(frozen=True)
class Dtw(Cost):
    """The sum of Euclidean distances along the best warping path, by our own kernels."""

    band: int | None = None

    def matrix(self, x: Trajectories, y: Trajectories) -> Array:
        if runs_on_gpu(x.steps.device):
            from tail_dist.transport import gpu

            return gpu.align(x, y, self.band)
        return dtw.align(x.to_numpy(), y.to_numpy(), self.band)

    def gradients(
        self, x: Trajectories, y: Trajectories, weights: torch.Tensor, wanted: tuple[bool, bool]
    ) -> Sequence[Array | None]:
        if runs_on_gpu(x.steps.device):
            from tail_dist.transport import gpu

            return gpu.gradients(x, y, self.band, weights, wanted)
        problem = x.to_numpy(), y.to_numpy(), self.band, weights.numpy(force=True)
        return [dtw.gradient(*problem, by_y) if wanted[by_y] else None for by_y in (False, True)]


@cache
def runs_on_gpu(device: torch.device) -> bool:
    """Whether the Triton kernels serve this device. Any other's steps visit the CPU kernel.

    Only a launch tells: Triton needs a recent version and card, a C compiler and Python's headers.
    """
    if device.type != "cuda":
        return False
    try:
        from tail_dist.transport import gpu

        step = Trajectories(torch.zeros(1, 1, device=device), np.arange(2))
        gpu.gradients(step, step, None, torch.ones(1, 1, device=device), (False, True))
        torch.cuda.synchronize(device)
    except Exception as error:
        warnings.warn(f"DTW runs on the CPU, since Triton cannot run: {error!r}", stacklevel=2)
        return False
    return True


class _PairByPair(Cost):
    """A cost that a library computes for one pair at a time, in float64 on the CPU."""

    @abstractmethod
    def pair(self, x: np.ndarray, y: np.ndarray) -> float:
        """The cost of one pair."""

    @abstractmethod
    def stiffness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(len(x), len(y)) numbers `s`: the gradient by x[i] is Σⱼ s[i, j] (x[i] - y[j])."""

    def matrix(self, x: Trajectories, y: Trajectories) -> Array:
        ys = _arrays(y)
        return np.array([[self.pair(one, other) for other in ys] for one in _arrays(x)])

    def gradients(
        self, x: Trajectories, y: Trajectories, weights: torch.Tensor, wanted: tuple[bool, bool]
    ) -> Sequence[Array | None]:
        xs, ys, factors = _arrays(x), _arrays(y), weights.numpy(force=True)
        by_x, by_y = [np.zeros_like(one) for one in xs], [np.zeros_like(one) for one in ys]
        for i, j in np.argwhere(factors):
            stiffness = factors[i, j] * self.stiffness(xs[i], ys[j])
            rows, columns = np.nonzero(stiffness)
            pulls = stiffness[rows, columns, None] * (xs[i][rows] - ys[j][columns])
            np.add.at(by_x[i], rows, pulls)
            np.subtract.at(by_y[j], columns, pulls)
        sides = zip((by_x, by_y), wanted, strict=True)
        return [np.concatenate(side) if want else None for side, want in sides]


@dataclass(frozen=True)
class TslearnDtw(_PairByPair):
    """The same cost as `Dtw`, by tslearn: the slow reference."""

    band: int | None = None

    def pair(self, x: np.ndarray, y: np.ndarray) -> float:
        return self._path(_distances(x, y))[1]

    def stiffness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        distances = _distances(x, y)
        on_path = np.zeros(distances.shape)
        on_path[tuple(np.transpose(self._path(distances)[0]))] = 1
        return np.divide(on_path, distances, out=np.zeros_like(distances), where=distances > 0)

    def _path(self, distances: np.ndarray) -> tuple[list[tuple[int, int]], float]:
        from tslearn.metrics import dtw_path_from_metric

        return dtw_path_from_metric(distances, metric="precomputed", sakoe_chiba_radius=self.band)


@dataclass(frozen=True)
class SoftDtw(_PairByPair):
    """tslearn's soft-DTW: a soft minimum over paths of summed squared distances."""

    gamma: float = 1.0

    def pair(self, x: np.ndarray, y: np.ndarray) -> float:
        return self._solver(x, y).compute()

    def stiffness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        solver = self._solver(x, y)
        solver.compute()
        return 2 * solver.grad()

    def _solver(self, x: np.ndarray, y: np.ndarray) -> Any:
        from tslearn.metrics import SoftDTW

        return SoftDTW(_distances(x, y) ** 2, gamma=self.gamma)


class _CostMatrix(torch.autograd.Function):
    """Keeps only the steps between the passes: the backward pass aligns its pairs again."""

    @staticmethod
    def forward(
        context: Any,
        x_steps: torch.Tensor,
        y_steps: torch.Tensor,
        x_starts: np.ndarray,
        y_starts: np.ndarray,
        cost: Cost,
    ) -> torch.Tensor:
        context.save_for_backward(x_steps, y_steps)
        context.starts, context.cost = (x_starts, y_starts), cost
        costs = cost.matrix(Trajectories(x_steps, x_starts), Trajectories(y_steps, y_starts))
        dtype = torch.result_type(x_steps, y_steps)
        return torch.as_tensor(costs, dtype=dtype, device=x_steps.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, y = map(Trajectories, context.saved_tensors, context.starts)
        found = context.cost.gradients(x, y, weights, context.needs_input_grad[:2])
        by_x, by_y = (
            None if gradient is None else torch.as_tensor(gradient).to(side.steps)
            for gradient, side in zip(found, (x, y), strict=True)
        )
        return by_x, by_y, None, None, None


def _arrays(side: Trajectories) -> list[np.ndarray]:
    return side.to_numpy().astype(np.float64).split()


def _distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # tslearn's own distances come from a matrix product, which loses small differences.
    from scipy.spatial.distance import cdist

    return cdist(x, y)
