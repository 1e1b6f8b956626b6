"""Training the small network that restores what a camera blurs, crops or makes grey.

Once the camera is known, the source gives pairs of frames at no cost in target steps.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.optim.adam import adam

from tail_dist.maps.frames import WINDOW, FrameMap, Retouch, windows
from tail_dist.methods.frames.objective import Objective
from tail_dist.methods.frames.source import FrameSource
from tail_dist.transport.potentials import perceptron

PAIR_VALUES = 2**22
HIDDEN, CONTEXT = 64, 8
UPDATES, BATCH, LEARNING_RATE = 2500, 256, 4e-3
MOST_COLOURS = 32
"""A source with no more is taken to draw from a palette."""
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
REAL_SHARE = 0.15
"""The weight of the target's own frames, which hold whatever the camera leaves out."""


def retouched(plain: FrameMap, source: FrameSource, objective: Objective, seed: int) -> FrameMap:
    form, target, shown = plain.source, plain.target, objective.shown
    frames = source.sample(max(PAIR_VALUES // form.index.size, 32))[:, objective.feeds[0].span]
    real = np.broadcast_to(shown[:, None], (len(shown), *target.index.shape))
    given = np.concatenate([plain(plain.shown(frames)), plain(target.channels(real))])
    mosaics = objective.atlas.mosaic(plain.camera, shown)
    mosaics = np.where(plain.camera.view.seen[:, None], mosaics, plain.background)
    inputs = form.levels(form.newest(given)) - plain.background
    wanted = np.concatenate([form.levels(form.newest(frames)), mosaics]) - plain.background

    # Most pixels are background, which is soon learned.
    busy = (np.maximum(np.abs(inputs), np.abs(wanted)) > 0.05).any(axis=2)
    busy = ndimage.maximum_filter(busy.reshape(-1, *form.size), (1, 3, 3)).reshape(busy.shape)
    chance = busy / max(busy.mean(), 1e-6) + 0.5
    chance[len(frames) :] *= REAL_SHARE * len(frames) / len(mosaics)
    rng = np.random.default_rng(seed)
    draws = rng.choice(chance.size, (UPDATES, BATCH), p=chance.ravel() / chance.sum())
    retouch = _trained(plain, inputs, wanted, draws, seed)
    if len(objective.atlas.colours) <= MOST_COLOURS:
        retouch = replace(retouch, palette=objective.atlas.colours)
    return replace(plain, retouch=retouch)


def _trained(
    plain: FrameMap, inputs: np.ndarray, wanted: np.ndarray, draws: np.ndarray, seed: int
) -> Retouch:
    """Each update sees single pixels with their windows, not whole frames."""
    _, pixels, colours = inputs.shape
    around, flat = windows(plain.source.size), inputs.reshape(-1, colours)
    corrections = torch.from_numpy((wanted - inputs).reshape(-1, colours))
    known = np.column_stack([plain.background, ~plain.camera.view.seen]).astype(np.float32)
    context = nn.Parameter(torch.from_numpy(np.pad(known, ((0, 0), (0, CONTEXT - colours - 1)))))
    sizes = [WINDOW**2 * colours + CONTEXT, HIDDEN, HIDDEN, colours]
    network = perceptron(sizes, nn.ReLU, torch.Generator().manual_seed(seed))
    weights: list[torch.Tensor] = [context, *network.parameters()]
    means, squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
    steps = [torch.zeros(()) for _ in weights]
    for update, rows in enumerate(draws):
        pixel = rows % pixels
        window = np.take(flat, (rows - pixel)[:, None] + around[pixel], axis=0)
        own = context.index_select(0, torch.from_numpy(pixel))
        outputs = network(torch.cat([torch.from_numpy(window).flatten(1), own], dim=1))
        loss = nn.functional.smooth_l1_loss(outputs, corrections[rows], beta=0.05)
        gradients = list(torch.autograd.grad(loss, weights))
        rate = LEARNING_RATE * min(1, 2 * (1 - update / UPDATES))
        # The class Adam imports Triton, which crashes a process in which Mesa has drawn a frame.
        with torch.no_grad():
            adam(weights, gradients, means, squares, [], steps, fused=True, lr=rate, **ADAM)
    linear = [layer for layer in network if isinstance(layer, nn.Linear)]
    layers = [
        (each.weight.detach().numpy().T.copy(), each.bias.detach().numpy()) for each in linear
    ]
    return Retouch(context.detach().numpy(), tuple(layers))
