"""The ladder's last rung: a network, for distortions that bend."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tail_dist.maps import AffineMap, NeuralMap, Transform
from tail_dist.methods.learned.frames import moving
from tail_dist.methods.learned.paired import Pairs
from tail_dist.methods.source.dynamics import Dynamics, Steps
from tail_dist.methods.source.likelihood import start_errors, step_errors
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.tail.trainable import Scaling, TrainableMap, trainable, with_network

MOST_CHANNELS = 32
CLEARLY_BETTER = 0.25
"""The fall in held-out surprise that a network must bring."""


def regress_network(pairs: Pairs) -> Transform | None:
    """A network through the pairs, if it also holds on the steps that it was not fitted to."""
    cut = len(pairs.shown) * 3 // 4
    module = _network(pairs.regression(), pairs.shown, pairs.states.mean(0), pairs.deviation)

    def learn(rows: slice) -> Transform:
        table = np.unique(np.hstack([pairs.shown[rows], pairs.states[rows]]), axis=0)
        table = np.random.default_rng(0).permutation(table)[:1000]
        shown, states = map(torch.tensor, np.hsplit(table, [pairs.shown.shape[1]]))
        deviation = torch.tensor(pairs.deviation)
        _descend(module, lambda: ((module(shown) - states) / deviation).square().mean(), 700, 0.03)
        return module.freeze()

    misses = pairs.misses(learn(slice(cut)))[cut:]
    return learn(slice(None)) if np.median(misses.max(axis=1)) < 0.15 else None


def fit_network(
    model: Dynamics, train: Transitions, held_out: Transitions, start: AffineMap | NeuralMap
) -> NeuralMap | None:
    """The network that makes the steps most likely, if it clearly beats its affine part's start."""
    size, seen = len(model.mean), train.observations
    if not (len(model.smooth) == size == moving(seen).sum() == seen.shape[1] <= MOST_CHANNELS):
        return None
    module = _network(start, seen, model.mean.numpy(), model.deviation.numpy())
    bar = float(_surprise(model, module, held_out).detach())
    rng = np.random.default_rng(0)

    def loss() -> Tensor:
        return _surprise(model, module, train.take(rng.integers(len(train), size=192)))

    _descend(module, loss, 600, 0.01)
    network = module.freeze()
    assert isinstance(network, NeuralMap)
    margin = 0 if isinstance(start, NeuralMap) else CLEARLY_BETTER
    return network if _surprise(model, module, held_out).detach() < bar - margin else None


def _surprise(model: Dynamics, module: TrainableMap, steps: Transitions) -> Tensor:
    """As `likelihood.surprise`, with the volume change taken at each observation."""

    def states(observations: Tensor) -> Tensor:
        return (module(observations) - model.mean) / model.deviation

    after = torch.tensor(steps.after)
    nudges = torch.diag(1e-5 * after.std(dim=0))
    slopes = (states(after[:, None] + nudges) - states(after)[:, None]) / nudges.diag()[:, None]
    before, firsts = (states(torch.tensor(part)).float() for part in (steps.before, steps.firsts))
    actions = torch.tensor(steps.actions).float()
    errors = step_errors(model, Steps(before, actions, states(after).float(), actions[:, :0]))
    loss = errors.loss.mean() + 0.05 * start_errors(model, firsts).loss.mean()
    return loss - 1.05 * torch.linalg.slogdet(slopes)[1].mean() / len(nudges)


def _network(
    start: AffineMap | NeuralMap, shown: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> TrainableMap:
    inputs = Scaling(shown.mean(axis=0), np.where(moving(shown), shown.std(axis=0), 1))
    if isinstance(start, AffineMap):
        start = with_network(start, inputs, np.random.default_rng(0))
    return trainable(start, inputs, Scaling(mean, deviation))


def _descend(module: TrainableMap, loss: Callable[[], Tensor], updates: int, rate: float) -> None:
    optimiser = torch.optim.Adam(module.parameters(), betas=(0.9, 0.99), fused=True)
    with torch.enable_grad():
        for update in range(updates):
            progress = (update + 1) / updates
            optimiser.param_groups[0]["lr"] = rate * min(20 * progress, 1.001 - progress)
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()
