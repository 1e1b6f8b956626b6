"""Differentiable costs between trajectories: our DTW, tslearn's DTW and tslearn's soft-DTW."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tail_dist.errors import InputError
from tail_dist.transport import dtw
from tail_dist.transport.series import Series, check_band, check_finite, check_shapes

COST_NAMES = ("dtw", "dtw-tslearn", "soft-dtw")


@dataclass(frozen=True)
class Trajectories:
    """Trajectories laid end to end on one device."""

    steps: torch.Tensor  # (total length, dim)
    lengths: list[int]

    def to_numpy(self) -> Series:
        steps = self.steps.detach().cpu()
        return Series.of_lengths(steps.numpy(), self.lengths)


class Cost(ABC):
    """A cost between two trajectories, taken for every pair of two lists."""

    def __call__(self, xs: Sequence[torch.Tensor], ys: Sequence[torch.Tensor]) -> torch.Tensor:
        """Two lists of (length, dim) tensors -> (len(xs), len(ys)) costs on their device.

        The backward pass aligns only the pairs whose upstream gradient is not zero.
        """
        check_shapes([x.shape for x in xs], [y.shape for y in ys])
        if not len(xs) or not len(ys):
            like = next(iter([*xs, *ys]), torch.empty(0))
            return torch.zeros(len(xs), len(ys), device=like.device)
        x, y = _join(xs, "xs"), _join(ys, "ys")
        if x.steps.device != y.steps.device:
            raise InputError(f"xs are on {x.steps.device}, but ys are on {y.steps.device}.")
        return _CostMatrix.apply(x.steps, y.steps, x.lengths, y.lengths, self)

    @abstractmethod
    def matrix(self, x: Trajectories, y: Trajectories) -> Any:
        """The (N, M) costs, as an array or a tensor."""

    @abstractmethod
    def gradients(self, x: Trajectories, y: Trajectories, weights: torch.Tensor) -> tuple[Any, Any]:
        """The gradients of `(weights * matrix).sum()` by `x.steps` and by `y.steps`."""


def make_cost(name: str = "dtw", band: int | None = None, gamma: float = 1.0) -> Cost:
    """The cost of that name. `band` is DTW's Sakoe-Chiba radius, `gamma` soft-DTW's smoothing."""
    if name not in COST_NAMES:
        raise InputError(f"Unknown cost {name!r}. The costs are {', '.join(COST_NAMES)}.")
    check_band(band)
    if name == "dtw":
        return Dtw(band)
    if name == "dtw-tslearn":
        return TslearnDtw(band)
    if band is not None:
        raise InputError("soft-dtw has no band. Leave band unset, or use the cost dtw.")
    if not (gamma > 0 and math.isfinite(gamma)):
        raise InputError(f"gamma must be a finite number above 0, not {gamma}.")
    return SoftDtw(gamma)


@dataclass(frozen=True)
class Dtw(Cost):
    """The sum of Euclidean distances along the best warping path, by our own kernels."""

    band: int | None = None

    def matrix(self, x: Trajectories, y: Trajectories) -> Any:
        return dtw.align(x.to_numpy(), y.to_numpy(), self.band)

    def gradients(self, x: Trajectories, y: Trajectories, weights: torch.Tensor) -> tuple[Any, Any]:
        return dtw.align_backward(x.to_numpy(), y.to_numpy(), self.band, weights.cpu().numpy())


class _PairByPair(Cost):
    """A cost that a library computes for one pair at a time, in float64 on the CPU."""

    @abstractmethod
    def pair(self, x: np.ndarray, y: np.ndarray) -> float:
        """The cost of one pair."""

    @abstractmethod
    def stiffness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(len(x), len(y)) numbers `s`: the gradient by x[i] is Σⱼ s[i, j] (x[i] - y[j])."""

    def matrix(self, x: Trajectories, y: Trajectories) -> np.ndarray:
        ys = list(_arrays(y))
        return np.array([[self.pair(one, other) for other in ys] for one in _arrays(x)])

    def gradients(self, x: Trajectories, y: Trajectories, weights: torch.Tensor) -> tuple[Any, Any]:
        xs, ys, factors = list(_arrays(x)), list(_arrays(y)), weights.cpu().numpy()
        by_x, by_y = [np.zeros_like(one) for one in xs], [np.zeros_like(one) for one in ys]
        for i, j in np.argwhere(factors):
            stiffness = factors[i, j] * self.stiffness(xs[i], ys[j])
            by_x[i] += stiffness.sum(1)[:, None] * xs[i] - stiffness @ ys[j]
            by_y[j] += stiffness.sum(0)[:, None] * ys[j] - stiffness.T @ xs[i]
        return np.concatenate(by_x), np.concatenate(by_y)


@dataclass(frozen=True)
class TslearnDtw(_PairByPair):
    """The same cost as `Dtw`, by tslearn: the slow reference."""

    band: int | None = None

    def pair(self, x: np.ndarray, y: np.ndarray) -> float:
        return self._path(np.sqrt(_squared_distances(x, y)))[1]

    def stiffness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        distances = np.sqrt(_squared_distances(x, y))
        on_path = np.zeros(distances.shape, bool)
        on_path[tuple(np.transpose(self._path(distances)[0]))] = True
        return np.divide(
            1, distances, out=np.zeros_like(distances), where=on_path & (distances > 0)
        )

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

        return SoftDTW(_squared_distances(x, y), gamma=self.gamma)


class _CostMatrix(torch.autograd.Function):
    """Keeps only the steps between the passes: the backward pass aligns its pairs again."""

    @staticmethod
    def forward(
        context: Any,
        x_steps: torch.Tensor,
        y_steps: torch.Tensor,
        x_lengths: list[int],
        y_lengths: list[int],
        cost: Cost,
    ) -> torch.Tensor:
        context.save_for_backward(x_steps, y_steps)
        context.problem = x_lengths, y_lengths, cost
        costs = cost.matrix(Trajectories(x_steps, x_lengths), Trajectories(y_steps, y_lengths))
        return torch.as_tensor(costs).to(x_steps.device, torch.result_type(x_steps, y_steps))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x_steps, y_steps = context.saved_tensors
        x_lengths, y_lengths, cost = context.problem
        by_x, by_y = cost.gradients(
            Trajectories(x_steps, x_lengths), Trajectories(y_steps, y_lengths), weights
        )
        return (
            torch.as_tensor(by_x).to(x_steps),
            torch.as_tensor(by_y).to(y_steps),
            None,
            None,
            None,
        )


def _join(side: Sequence[torch.Tensor], name: str) -> Trajectories:
    steps = torch.cat(list(side))
    if steps.dtype != torch.float64:
        steps = steps.float()
    joined = Trajectories(steps, [len(one) for one in side])
    if not steps.isfinite().all():
        check_finite(joined.to_numpy(), name)
    return joined


def _arrays(side: Trajectories) -> Iterator[np.ndarray]:
    series = side.to_numpy()
    yield from np.split(series.steps.astype(np.float64), series.starts[1:-1])


def _squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # tslearn's own distances come from a matrix product, which loses small differences.
    from scipy.spatial.distance import cdist

    return cdist(x, y, "sqeuclidean")
