"""The widest family: an affine map plus a network, for distortions that bend."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tail_dist.maps import AffineMap, NeuralMap, Transform
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.whitening import moving
from tail_dist.methods.source.training import descend
from tail_dist.methods.tail.trainable import Scaling, TrainableMap, trainable, with_network

MOST_CHANNELS = 32
UPDATES, BATCH, LEARNING_RATE = 500, 192, 0.05


def fit_network(
    objective: Objective, candidate: Candidate, start: AffineMap | NeuralMap
) -> Transform:
    """Lower the same objective, with the Jacobian taken at each observation."""
    model, steps, rng = objective.model, objective.steps, np.random.default_rng(0)
    before, after, firsts = (
        torch.tensor(each) for each in (steps.before, steps.after, steps.firsts)
    )
    actions = objective.mapped(candidate, objective.point(candidate))[1]
    nudges = torch.diag(1e-5 * after.std(dim=0))

    def loss(module: TrainableMap) -> Tensor:
        rows = rng.integers(len(steps), size=BATCH)
        outputs = module(after[rows])
        slopes = (module(after[rows, None] + nudges) - outputs[:, None]) / nudges.diag()[:, None]
        states = [model.states(each) for each in (module(before[rows]), outputs, module(firsts))]
        volume = torch.linalg.slogdet(slopes)[1].mean()
        return objective.data_loss((states[0], actions[rows], *states[1:]), volume=volume)

    outputs = Scaling(model.mean.numpy(), model.deviation.numpy())
    return trained(start, steps.observations, outputs, loss)


def may_be_bent(objective: Objective, candidate: Candidate) -> bool:
    """Whether errors persist, in few enough channels that are all smooth and all there."""
    model, seen = objective.model, objective.steps.observations
    sizes = {len(model.smooth), len(model.mean), moving(seen).sum(), seen.shape[1]}
    is_plain = len(sizes) == 1 and seen.shape[1] <= MOST_CHANNELS
    return is_plain and bool(objective.persistence(candidate).max() > 0.4)


def trained(
    start: AffineMap | NeuralMap,
    shown: np.ndarray,
    outputs: Scaling,
    loss: Callable[[TrainableMap], Tensor],
) -> Transform:
    inputs = Scaling(shown.mean(axis=0), np.where(moving(shown), shown.std(axis=0), 1))
    if isinstance(start, AffineMap):
        start = with_network(start, inputs, np.random.default_rng(0))
    module = trainable(start, inputs, outputs)
    descend(lambda: loss(module), list(module.parameters()), UPDATES, LEARNING_RATE)
    return module.freeze()
